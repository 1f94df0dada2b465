"""Failure handlers and `Earmark.RunEnded`."""

from datetime import timedelta

import pytest
from pydantic import BaseModel, SecretStr

from earmark import App, ChildFailed, ConfigurationError, Context, Fatal, RunEnded, Webhook
from earmark.testing import Killed
from tests.observing.kills import at_every_call

SECRET = "whsec_c2VjcmV0"
STATES = ["Finished", "Faulted", "Cancelled", "Interrupted"]
app = App(
    webhooks=[
        Webhook("https://tasks.test/", secret=SECRET),
        Webhook("https://all.test/", secret=SECRET, runs=STATES),
        Webhook("https://faults.test/", secret=SECRET, runs=["Faulted"], tenant="acme", task="another"),
    ]
)
ask = app.task("ask", payload=str)


class Code:
    """What a test has the workflows do."""

    broken = True
    question = "first"
    handling = None
    before_asking = None


@pytest.fixture(autouse=True)
def code():
    Code.broken, Code.question, Code.handling, Code.before_asking = True, "first", None, None


class Receipt(BaseModel):
    card: SecretStr
    lines: list[int]


@app.step
def charge() -> None:
    if Code.broken:
        raise Fatal("no funds")


@app.workflow(on_event="pay")
def pay(ctx: Context, lines: int | None = None) -> Receipt:
    ctx.step(charge)
    return Receipt(card="4242", lines=list(range(lines or 0)))


@app.workflow
def asking(ctx: Context) -> None:
    if Code.before_asking:
        Code.before_asking()
    ctx.task(ask, Code.question).result()


@app.workflow
def parent(ctx: Context, style: str) -> None:
    child = ctx.child(pay, None, detached=style == "detaches")
    try:
        ctx.sleep(timedelta(hours=1)) if style in ("detaches", "ignores") else child.result()
    except ChildFailed:
        if style == "raises":
            raise


@app.workflow(on_failure=True)
def page(ctx: Context, ended: RunEnded) -> list[str]:
    if Code.handling:
        Code.handling(ctx)
    return [ended.instance_id, ended.workflow, ended.sub_status, ended.error.message]


def told(system, **options):
    return [run.output for run in reversed(system.instances(page, **options))]


def posted(system, host):
    return [post for post in system.webhooks if host in post.url and post.json["eventType"] != "Elsa.RunTask"]


def test_each_fault_starts_a_handler_and_the_run_stays_retryable(system):
    run = system.start(pay)
    system.retry(run)
    message = system.instance(run).error["message"]
    assert told(system) == [[run, "pay", "Faulted", message]] * 2
    Code.broken = False
    system.retry(run)
    assert (system.output(run)["lines"], len(told(system)), told(system, tenant="globex")) == ([], 2, [])


def test_each_interruption_starts_a_handler(system):
    task = system.start_and_wait_for_task(asking)
    Code.question = "second"
    system.complete(task)
    system.advance(minutes=10)
    system.cancel(task.instance_id)
    assert [each[:3] for each in told(system)] == [[task.instance_id, "asking", "Interrupted"]]
    system.retry(task.instance_id)
    assert [post.payload["subStatus"] for post in posted(system, "all") if post.payload["error"]] == [
        "Interrupted"
    ] * 2
    assert len(told(system)) == 2


def test_a_run_that_keeps_killing_its_worker_is_told_of_once(system):
    def die():
        raise Killed

    Code.before_asking = die
    run = system.start(asking)
    for _ in range(6):
        system.clock.skip(minutes=40)
        system.tick()
    assert [each[:3] for each in told(system)] == [[run, "asking", "Interrupted"]]


def test_a_keyed_handler_takes_each_fault_in_turn_and_starts_none_by_its_own(system):
    other = App()
    other.include(app)

    @other.workflow(on_failure=True, key=lambda ended: ended.workflow)
    def triage(ctx: Context, ended: RunEnded) -> None:
        ctx.task(ask, ended.instance_id).result()

    system.redeploy(other)
    runs = [system.start(pay), system.start(pay)]
    for run in runs:
        (task,) = system.tasks()
        assert task.payload == run
        system.fail(task, "Nobody is on call.")
    assert [run.sub_status for run in system.instances(triage)] == ["Faulted"] * 2
    assert [each[0] for each in told(system)] == runs


@pytest.mark.parametrize(
    ("style", "failed"), [("catches", []), ("ignores", []), ("raises", ["parent"]), ("detaches", ["pay"])]
)
def test_a_childs_fault_is_its_parents_to_deal_with(system, style, failed):
    system.start(parent, style)
    assert [each[1] for each in told(system)] == failed


def test_a_child_that_is_retried_alone_has_no_parent_waiting(system):
    (child,) = system.instances(parent=system.start(parent, "catches"))
    system.retry(child.id)
    assert [each[0] for each in told(system)] == [child.id]


def test_nothing_that_descends_from_a_handler_starts_one(system):
    def handling(ctx):
        ctx.publish("pay")
        ctx.child(parent, "detaches", detached=True)
        raise RuntimeError("The pager is down too.")

    Code.handling = handling
    system.start(pay)
    assert [run.sub_status for run in system.instances(pay)] == ["Faulted"] * 3
    (handler,) = system.instances(page)
    system.start(page, handler.input)
    assert [run.sub_status for run in system.instances(page)] == ["Faulted"] * 2


def test_a_kill_at_any_call_tells_of_a_fault_once(system):
    runs = list(at_every_call(system, "worker", lambda: system.start(pay)))
    faulted = [run["id"] for run in system.items("/workflow-instances", subStatus="Faulted")]
    assert len(faulted) == len(runs) + 1
    assert sorted(each[0] for each in told(system)) == sorted(faulted)
    ids = {
        post.headers["webhook-id"]: post.payload["workflowInstanceId"] for post in posted(system, "faults")
    }
    assert sorted(ids.values()) == sorted(faulted)


def test_two_faults_are_both_told_though_the_run_is_deleted_before_either_is_delivered(system):
    system.receiver = lambda post: 503
    run = system.start(pay)
    system.retry(run)
    system.request("DELETE", f"/workflow-instances/{run}").checked()
    system.webhooks.clear()
    system.receiver = None
    system.advance(hours=1)
    assert len({post.headers["webhook-id"] for post in posted(system, "faults")}) == 2
    assert not [row for row in system.rows("state") if row["pk"] == f"acme/run/{run}"]


def test_a_webhook_gets_only_the_ends_that_it_asked_for(system):
    faulted = system.start(pay, tenant="globex")
    Code.broken = False
    finished, cancelled = system.start(pay, 20_000), system.start(asking)
    system.cancel(cancelled)
    assert posted(system, "tasks") == posted(system, "faults") == []
    assert {post.json["eventType"] for post in posted(system, "all")} == {"Earmark.RunEnded"}
    ends = {post.payload["workflowInstanceId"]: post.payload for post in posted(system, "all")}
    assert ends[finished] == {
        "workflowInstanceId": finished,
        "workflowName": "pay",
        "tenantId": "acme",
        "subStatus": "Finished",
        "output": {"card": "**********", "lines": list(range(20_000))},
        "error": None,
    }
    assert ends[faulted]["error"] == system.instance(faulted, tenant="globex").error
    assert ends[cancelled]["subStatus"] == "Cancelled"


def test_an_end_that_no_receiver_takes_is_a_dead_letter_of_its_run(system):
    system.redeploy(app, outbox_max_attempts=1)
    system.receiver, Code.broken = lambda post: 500, False
    run = system.start(pay)
    (letter,) = system.dead_letters()
    assert letter["workflowInstanceId"] == run
    system.receiver = None
    system.request("POST", f"/dead-letters/{letter['id']}/replay").checked()
    system.settle()
    assert [post.payload["subStatus"] for post in posted(system, "all")] == ["Finished"] * 2


def test_an_app_that_asks_for_neither_ends_a_run_in_one_plain_write(rig):
    rig.run(lambda ctx: 1 / 0)
    assert [call.operation for call in rig.calls if call.writes and call.function == "worker"] == [
        "UpdateItem"
    ]


def test_a_handler_without_annotations_gets_the_same_input(system):
    other = App()
    other.include(app)
    other.workflow("plain", on_failure=True)(lambda ctx, ended: ended.error.type)
    system.redeploy(other)
    system.start(pay)
    assert ([run.output for run in system.instances("plain")], len(told(system))) == (["StepFailed"], 1)
    listed = system.items("/workflow-definitions")
    assert [each["name"] for each in listed if each["onFailure"]] == ["page", "plain"]


def test_a_wrong_declaration_is_refused():
    def handler(ctx, ended: int): ...

    with pytest.raises(ConfigurationError, match="RunEnded"):
        App().workflow(on_failure=True)(handler)
    for runs in ("Faulted", ["Failed"]):
        with pytest.raises(ConfigurationError, match="list of some of"):
            Webhook("https://a.test/", secret=SECRET, runs=runs)
