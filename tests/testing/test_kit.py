"""The test kit, used as a user would."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from earmark import App, ConfigurationError, Context, Scheduled, TimedOut, Webhook
from earmark.core.errors import Invalid, NotFound
from earmark.testing import Killed, System, aws_error

SECRET = "whsec_" + "c2VjcmV0" * 4
app = App(webhooks=[Webhook("https://tasks.example/hook", secret=SECRET)])
paid: list[int] = []


class Claim(BaseModel):
    cents: int


approval = app.task("approval", payload=Claim, returns=bool)


@app.step
def pay(claim: Claim) -> str:
    paid.append(claim.cents)
    return "paid"


@app.workflow
def expense(ctx: Context, claim: Claim) -> str:
    try:
        approved = ctx.task(approval, claim, timeout=timedelta(days=3)).result()
    except TimedOut:
        return "expired"
    return ctx.step(pay, claim) if approved else "rejected"


@app.workflow
def naps(ctx: Context) -> list[datetime]:
    times = [ctx.now()]
    for span in (timedelta(seconds=30), timedelta(days=2)):
        ctx.sleep(span)
        times.append(ctx.now())
    return times


@app.workflow
def order(ctx: Context) -> int:
    return ctx.event("paid", "order-1", returns=int).result()


@pytest.fixture(autouse=True)
def nothing_paid():
    paid.clear()


def test_a_task_is_found_completed_and_its_run_read(system):
    task = system.start_and_wait_for_task(expense, Claim(cents=5))
    assert task.payload == {"cents": 5}
    outcomes = [system.complete(task, answer).outcome for answer in (True, True, False)]
    assert outcomes == ["accepted", "duplicate", "conflict"]
    assert system.output(task.instance_id) == "paid"
    assert not any(system.stats().values())


def test_three_days_pass_in_a_few_dozen_calls(system):
    run = system.start(expense, Claim(cents=5))
    system.calls.clear()
    system.advance(days=2, hours=23)
    assert system.instance(run).sub_status == "Suspended"
    system.advance(hours=1)
    assert system.output(run) == "expired"
    assert len(system.calls) < 60


def test_each_timer_fires_at_its_own_time_within_one_advance(system):
    run = system.start(naps)
    system.advance(days=9)
    start, first, second = map(datetime.fromisoformat, system.output(run))
    assert timedelta(seconds=30) <= first - start < timedelta(seconds=32)
    assert timedelta(days=2) <= second - first < timedelta(days=2, seconds=2)


def test_an_advance_stops_at_every_cron_slot():
    nightly = App()

    @nightly.workflow
    def report(ctx: Context, slot: Scheduled) -> int:
        return slot.scheduled_at.day

    nightly.schedule(report, "0 3 * * *", tenants=["acme"])
    with System(nightly, now=datetime(2030, 1, 1, 12, tzinfo=UTC)) as system:
        system.advance(days=3)
        assert [run.output for run in system.instances(report)] == [4, 3, 2]


def test_an_event_reaches_only_its_tenant(system):
    ours, theirs = system.start(order), system.start(order, tenant="globex")
    system.send_event("paid", 7, correlation_id="order-1", tenant="globex")
    assert system.output(theirs, tenant="globex") == 7
    with pytest.raises(AssertionError, match="'order' is Suspended"):
        system.output(ours)


def test_a_replaced_step_gets_typed_arguments_and_is_back_in_the_next_system():
    for replaced, expected in ((True, "pretended 5"), (False, "paid")):
        with System(app) as system:
            if replaced:
                system.replace_step(pay, lambda claim: f"pretended {claim.cents}")
            task = system.start_and_wait_for_task(expense, {"cents": 5})
            system.complete(task, True)
            assert [run.output for run in system.instances()] == [expected]
    assert paid == [5]


def test_dropped_messages_wait_for_a_tick(system):
    task = system.start_and_wait_for_task(expense, Claim(cents=5))
    with system.dropping_messages() as dropped:
        system.complete(task, True)
    system.advance(minutes=2, ticks=False)
    assert len(dropped) == 1 and paid == []
    system.advance(minutes=2)
    assert paid == [5]


def test_a_receiver_can_refuse_and_then_call_the_api(system):
    def receive(post):
        if len(system.webhooks) == 1:
            return 503
        system.complete(post.payload["taskId"], True, settle=False)
        return None

    system.receiver = receive
    run = system.start(expense, Claim(cents=5))
    system.advance(minutes=1)
    assert [post.status for post in system.webhooks] == [503, 200]
    assert system.output(run) == "paid"


def test_a_killed_invocation_makes_no_further_call(system):
    def kill_after_first_write(call, proceed):
        reply = proceed()
        if call.writes:
            raise Killed
        return reply

    with system.intercepting(kill_after_first_write):
        assert system.request("POST", "/workflow-definitions/naps/dispatch").status == 500
    assert system.messages == []
    assert [row["phase"] for row in system.rows("state")] == ["Pending"]


def test_a_message_that_keeps_failing_reaches_the_dead_letters(system):
    def fail_the_worker(call, proceed):
        if call.function == "worker" and call.service == "dynamodb":
            raise aws_error()
        return proceed()

    with system.intercepting(fail_the_worker):
        system.start(naps)
        system.advance(minutes=10, ticks=False)
    assert [letter["source"] for letter in system.dead_letters()] == ["queue"]


def test_a_redeploy_keeps_the_data(system):
    task = system.start_and_wait_for_task(expense, Claim(cents=5))
    system.redeploy(App())
    system.complete(task, True)
    assert system.instance(task.instance_id).sub_status == "Interrupted"
    system.redeploy(app)
    system.retry(task.instance_id)
    assert system.output(task.instance_id) == "paid"


def test_requests_may_come_from_threads(system):
    task = system.start_and_wait_for_task(expense, Claim(cents=5))
    with ThreadPoolExecutor(8) as pool:
        receipts = list(pool.map(lambda _: system.complete(task, True, settle=False), range(8)))
    assert sorted(receipt.outcome for receipt in receipts) == ["accepted"] + ["duplicate"] * 7


def test_a_key_has_only_the_permissions_asked_for(system):
    reader = system.key(permissions=["read"])
    assert system.request("GET", "/tasks", key=reader).status == 200
    assert system.request("POST", "/workflow-definitions/naps/dispatch", key=reader).status == 403
    assert system.request("GET", "/tasks", key=None).status == 401


def test_mistakes_are_named(system):
    with pytest.raises(Invalid, match="cents"):
        system.start(expense, {"cents": "many"})
    with pytest.raises(NotFound, match="nonesuch"):
        system.start("nonesuch")
    with pytest.raises(ConfigurationError, match="'len' is not a step"):
        system.replace_step(len, len)
    with pytest.raises(ConfigurationError, match="No setting is named 'shards'"):
        system.redeploy(app, shards=1)
    with pytest.raises(ConfigurationError, match="Another System"), System(app):
        pass
    with pytest.raises(ValueError, match="only goes forward"):
        system.advance(days=-1)


@pytest.mark.earmark(App(), tenant="initech", index_shards=3)
def test_the_marker_chooses_the_app_and_its_settings(system):
    assert (system.tenant, system.runtime.settings.index_shards) == ("initech", 3)
    assert system.items("/workflow-definitions") == []


def test_the_users_own_moto_mock_can_run_beside_it():
    import boto3
    from moto import mock_aws

    with mock_aws(), System(app) as system:
        sqs = boto3.Session(region_name="us-east-1").client("sqs")
        url = sqs.create_queue(QueueName="payments")["QueueUrl"]
        system.replace_step(pay, lambda claim: sqs.send_message(QueueUrl=url, MessageBody="5") and "sent")
        system.complete(system.start_and_wait_for_task(expense, Claim(cents=5)), True)
        assert [message["Body"] for message in sqs.receive_message(QueueUrl=url)["Messages"]] == ["5"]


def test_a_row_is_deleted_once_time_has_passed_its_ttl_with_ticks():
    brief = App(retention=timedelta(days=1))

    @brief.workflow
    def returns(ctx: Context) -> None: ...

    with System(brief) as system:
        system.start(returns)
        system.advance(hours=23)
        system.advance(hours=2, ticks=False)
        assert [row["type"] for row in system.rows("state")] == ["head"]
        system.advance(seconds=1)
        assert system.rows("state") == []
