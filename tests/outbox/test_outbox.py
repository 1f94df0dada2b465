import pytest

from earmark import App, ChildFailed, Context, Webhook
from earmark.core.outbound import Reply
from earmark.outbox import items
from earmark.storage import leases
from earmark.testing import Killed, aws_error
from earmark.values.codec.encoded import Encoded

SECRET = "whsec_c2VjcmV0"


def build(*webhooks):
    app = App(webhooks=webhooks or [Webhook("https://hooks.test/a", secret=SECRET)])
    ask = app.task("ask")
    app.workflow("asks")(lambda ctx, count: ctx.all(*(ctx.task(ask) for _ in range(count or 1))))
    app.workflow("leaf")(lambda ctx: "leaf")
    app.workflow("listener", on_event="news")(lambda ctx: None)
    app.workflow("publishes")(lambda ctx: ctx.publish("news"))

    @app.workflow
    def parent(ctx: Context):
        try:
            return ctx.child("leaf").result()
        except ChildFailed as failed:
            return failed.error_type

    @app.workflow
    def detaches(ctx: Context):
        ctx.child("leaf", detached=True)

    return app


app = build()


def outbox(system):
    return [row for row in system.rows("state") if row["type"] == "outbox-item"]


def on(operation, prefix, error):
    def hook(call, proceed):
        key = call.params.get("Item") or call.params.get("Key") or {}
        if call.operation == operation and key["sk"]["S"].startswith(prefix):
            raise error
        return proceed()

    return hook


def stage_orphan(system):
    """A worker dies between staging a webhook and committing it, and the run is then cancelled."""
    run = system.start("asks", settle=False)
    with system.intercepting(on("PutItem", "op/", Killed())):
        system.settle()
    system.cancel(run, force=True)


def replay(system):
    (letter,) = system.dead_letters()
    assert system.request("POST", f"/dead-letters/{letter['id']}/replay").status == 200
    system.settle()


def test_an_uncommitted_command_never_leaves_and_goes_after_the_retention(system):
    stage_orphan(system)
    system.advance(hours=23)
    assert len(outbox(system)) == 1
    system.advance(hours=2)
    assert (outbox(system), system.webhooks) == ([], [])


@pytest.mark.earmark(outbox_orphan_retention_seconds=0)
def test_even_with_no_retention_an_item_outlasts_a_slow_committer(system):
    def dawdle_before_the_commit(call, proceed):
        if call.operation == "PutItem" and call.params["Item"]["sk"]["S"].startswith("op/"):
            system.clock.skip(seconds=280)
            assert system.invoke("outbox_processor")["Orphaned"] == 1
        return proceed()

    with system.intercepting(dawdle_before_the_commit):
        system.start("asks")
    assert len(system.webhooks) == 1


def test_of_two_attempts_to_stage_a_command_only_the_committed_one_leaves(system):
    run = system.start("asks", settle=False)
    with system.intercepting(on("PutItem", "op/", Killed())):
        system.settle()
    system.advance(hours=1)
    assert [post.json["payload"]["taskId"] for post in system.webhooks] == [system.task(run).id]
    assert outbox(system) == []


def test_the_processor_sends_what_eager_delivery_lost(system):
    system.start("asks", settle=False)
    with system.dropping_messages():
        system.settle()
    assert system.webhooks == []
    system.advance(minutes=1)
    assert (len(system.webhooks), outbox(system)) == (1, [])


def test_a_held_lease_skips_that_tenant_alone_and_never_delays_eager_delivery(system):
    assert leases.acquire(system.runtime, "acme", "outbox", system.clock.now_ms() + 300_000)
    system.start("asks")
    assert len(system.webhooks) == 1
    for tenant in ("acme", "globex"):
        system.start("asks", tenant=tenant, settle=False)
    with system.dropping_messages():
        system.settle()
    system.advance(minutes=1)
    assert [post.json["payload"]["tenantId"] for post in system.webhooks] == ["acme", "globex"]
    system.advance(minutes=10)
    assert len(system.webhooks) == 3


def test_a_holder_whose_lease_expired_cannot_release_the_next_ones(system):
    def acquire():
        return leases.acquire(system.runtime, "acme", "outbox", system.clock.now_ms() + 1000)

    stale = acquire()
    system.clock.skip(seconds=2)
    assert acquire().fence > stale.fence
    leases.release(stale)
    assert acquire() is None


def test_the_default_schedule_outlasts_a_receiver_that_is_down_for_a_day(system):
    system.receiver = lambda post: 503
    system.start("asks")
    system.advance(days=1, hours=1)
    system.receiver = None
    system.advance(days=1)
    assert (len(system.webhooks), system.dead_letters(), outbox(system)) == (10, [], [])
    assert len({post.headers["webhook-id"] for post in system.webhooks}) == 1


@pytest.mark.parametrize(("header", "quiet_minutes"), [("7200", 119), ("9" * 400, 1439), ("soon", 0)])
def test_retry_after_is_honoured_up_to_a_day(system, header, quiet_minutes):
    system.receiver = lambda post: Reply(429, {"retry-after": header}, b"")
    system.start("asks")
    system.receiver = None
    system.advance(minutes=quiet_minutes)
    assert len(system.webhooks) == 1
    system.advance(minutes=3)
    assert len(system.webhooks) == 2


@pytest.mark.earmark(outbox_max_attempts=2)
def test_a_dead_letter_holds_no_secret_and_replays_to_a_corrected_url(system):
    system.receiver = lambda post: 404
    system.start("asks")
    system.advance(minutes=1)
    (letter,) = system.dead_letters()
    assert (letter["source"], letter["reason"], letter["attempts"]) == ("outbox", "Refused", 2)
    whole = str(system.request("GET", f"/dead-letters/{letter['id']}").json)
    assert system.webhooks[0].json["payload"]["taskToken"] not in whole and "hooks.test/a" not in whole
    assert letter["receiver"] == "hooks.test"
    system.receiver = None
    system.redeploy(build(Webhook("https://hooks.test/b", secret=SECRET)))
    replay(system)
    first, last = system.webhooks[0], system.webhooks[-1]
    assert (last.url, last.json, last.headers["webhook-id"]) == (
        "https://hooks.test/b",
        first.json,
        first.headers["webhook-id"],
    )


@pytest.mark.earmark(outbox_max_attempts=1)
def test_an_item_stays_until_its_dead_letter_is_written(system):
    system.receiver = lambda post: 500
    with system.intercepting(on("PutItem", "letter", aws_error())):
        system.start("asks")
    assert (len(outbox(system)), system.dead_letters()) == (1, [])
    system.advance(minutes=1)
    assert (outbox(system), len(system.dead_letters()), len(system.webhooks)) == ([], 1, 1)


@pytest.mark.earmark(outbox_max_attempts=2)
def test_a_waiting_parent_is_told_when_its_child_cannot_start(system):
    run = system.start("parent", settle=False)
    with system.intercepting(on("PutItem", "head", aws_error())):
        system.advance(minutes=1)
    assert system.output(run) == "NotStarted"
    replay(system)
    assert [instance.output for instance in system.instances("leaf")] == ["leaf"]


@pytest.mark.parametrize(("workflow", "started"), [("detaches", "leaf"), ("publishes", "listener")])
def test_when_deleting_an_item_fails_its_redelivery_has_no_second_effect(system, workflow, started):
    with system.intercepting(on("DeleteItem", "out/", aws_error())):
        system.start(workflow)
        system.advance(minutes=3)
        assert len(outbox(system)) == 1
    system.advance(minutes=6)
    assert (len(system.instances(started)), outbox(system)) == (1, [])


def test_when_saving_a_failure_fails_the_marker_and_the_count_survive(system):
    system.receiver = lambda post: 503
    system.start("asks")
    (before,) = outbox(system)
    with system.intercepting(on("UpdateItem", "out/", aws_error())):
        system.advance(seconds=10)
    assert (outbox(system), before["at"], len(system.webhooks) > 1) == ([before], 1, True)
    system.receiver = None
    system.advance(minutes=2)
    assert outbox(system) == []


@pytest.mark.earmark(outbox_max_attempts=2)
@pytest.mark.parametrize(
    ("command", "reason"), [({"kind": "teleport"}, "UnknownCommand"), (None, "MissingCommand")]
)
def test_an_item_of_unknown_kind_or_without_its_command_is_a_delivery_failure(system, command, reason):
    item = items.standalone(system.runtime, "acme", Encoded(command))
    item.command = command and item.command
    item.put()
    system.advance(minutes=2)
    assert [(letter["reason"], letter["attempts"]) for letter in system.dead_letters()] == [(reason, 2)]


def test_150_orphans_delay_nobody_else(system):
    for number in range(150):
        orphan = items.standalone(system.runtime, "acme", Encoded({"kind": "webhook"}))
        orphan.owner_sk, orphan.marker = f"op/gone/{number}", "never-committed"
        orphan.put()
    system.start("asks", settle=False)
    with system.dropping_messages():
        system.settle()
    system.clock.skip(minutes=1)
    assert system.invoke("outbox_processor")["Orphaned"] == 150
    system.settle()
    assert len(system.webhooks) == 1


def test_150_refused_webhooks_delay_nobody_else(system):
    system.receiver = lambda post: 503 if post.json["payload"]["tenantId"] == "acme" else 200
    system.start("asks", 150)
    system.start("asks", tenant="globex", settle=False)
    with system.dropping_messages():
        system.settle()
    system.clock.skip(minutes=1)
    system.invoke("outbox_processor")
    assert sum("globex" in body for body in system.messages) == 1
    assert system.output(system.start("parent")) == "leaf"
    assert [system.stats(tenant=tenant)["outboxItems"] for tenant in ("acme", "globex")] == [150, 0]


def test_webhooks_go_only_where_they_are_wanted(system):
    filters = {
        "all": {},
        "acme": {"tenant": "acme"},
        "globex": {"tenant": "globex"},
        "other": {"task": "other"},
    }
    system.redeploy(
        build(*(Webhook(f"https://hooks.test/{k}", secret=SECRET, **v) for k, v in filters.items()))
    )
    system.start("asks")
    assert sorted(post.url.rpartition("/")[2] for post in system.webhooks) == ["acme", "all"]
