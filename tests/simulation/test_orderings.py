"""Forces the interleavings that test an ordering rule but are too rare for a short set of seeds."""

from datetime import timedelta

import pytest

from earmark import App, Context, TimedOut, Webhook
from earmark.testing import Killed, aws_error

app = App(webhooks=[Webhook("https://hooks.test/", secret="whsec_c2VjcmV0")], retention=timedelta(0))
question = app.task("question")
lock = app.limit("lock", concurrency=1)


@app.workflow
def asks(ctx: Context):
    try:
        return ctx.task(question, timeout=timedelta(seconds=10)).result()
    except TimedOut:
        return "expired"


@app.workflow
def listens(ctx: Context):
    return ctx.event("news").result()


@app.step
def pay() -> None:
    pass


@app.workflow
def pays(ctx: Context) -> None:
    ctx.step(pay)


@app.workflow
def delegates(ctx: Context) -> None:
    ctx.child(pays).result()
    ctx.event("never").result()


def test_a_caller_who_is_told_expired_has_timed_the_task_out_for_everyone(system):
    task = system.start_and_wait_for_task(asks)
    overtaken, late = [], []

    def overtake(call, proceed):
        if call.operation == "UpdateItem" and not overtaken:
            overtaken.append(call)
            system.clock.skip(seconds=11)
            late.append(system.complete(task, "late", settle=False))
        return proceed()

    with system.intercepting(overtake):
        slow = system.complete(task, "in time, but slow")
    assert [late[0].outcome, slow.outcome, system.output(task.instance_id)] == ["expired"] * 3


def test_a_slow_workers_command_does_not_pass_for_the_one_that_its_rival_committed(
    system, before_write, rival_worker
):
    def overtake():
        rival_worker("slow")
        system.deliver("delivery")

    with before_write(overtake, type="outbox-item"):
        system.start(asks, instance_id="slow")
    assert len(system.webhooks) == 1


@pytest.mark.earmark(outbox_max_attempts=1)
def test_an_item_outlives_a_kill_just_before_its_dead_letter(system):
    def kill(call, proceed):
        if call.params.get("Item", {}).get("type") == {"S": "dead-letter"}:
            raise Killed
        return proceed()

    system.receiver = lambda post: 503
    with system.intercepting(kill):
        system.start(asks)
    assert system.dead_letters() == []
    system.advance(minutes=1)
    assert [letter["reason"] for letter in system.dead_letters()] == ["Refused"]


def test_a_kept_event_is_spent_by_the_very_write_that_closes_its_wait(system):
    def kill(call, proceed):
        reply = proceed()
        if call.operation == "TransactWriteItems":
            raise Killed
        return reply

    system.send_event("news", "once")
    with system.intercepting(kill):
        system.start(listens)
    assert system.instance(system.start(listens)).sub_status == "Suspended"


def test_an_event_that_comes_while_a_wait_is_being_entered_is_not_missed(system, before_write):
    with before_write(lambda: system.send_event("news", "just now", settle=False), type="waiter"):
        run = system.start(listens)
    assert system.output(run) == "just now"


def test_a_purge_leaves_the_rows_that_tell_a_slow_worker_it_has_lost(system, before_write, rival_worker):
    def finish_and_purge():
        rival_worker("slow")
        system.deliver("delivery")
        system.complete(system.task("slow"), settle=False)
        rival_worker("slow")
        system.tick(settle=False)

    with before_write(finish_and_purge, k="task"):
        system.start(asks, instance_id="slow")
    system.advance(hours=1)
    assert [row for row in system.rows("state") if "/run/" in row["pk"]] == []


def test_a_purge_that_is_killed_halfway_is_taken_up_again(system):
    killed = []

    def kill(call, proceed):
        if call.operation == "BatchWriteItem" and not killed:
            killed.append(call)
            raise Killed
        return proceed()

    system.complete(system.start_and_wait_for_task(asks))
    with system.intercepting(kill):
        system.advance(hours=1)
    assert killed and [row for row in system.rows("state") if "/run/" in row["pk"]] == []


def test_a_start_that_is_delivered_again_after_the_purge_starts_nothing(system):
    def keep_the_item(call, proceed):
        first_try = call.function == "worker" and "ppk" in call.params.get("Item", {})
        if first_try or (call.operation == "DeleteItem" and call.params["Key"]["sk"]["S"].startswith("out/")):
            raise aws_error()
        return proceed()

    payments = []
    system.replace_step(pay, lambda: payments.append("paid"))
    with system.intercepting(keep_the_item):
        system.start(delegates)
        system.advance(minutes=15)
        assert (system.instances(pays), system.stats()["outboxItems"]) == ([], 1)
    system.advance(minutes=10)
    assert (payments, system.instances(pays), system.stats()["outboxItems"]) == (["paid"], [], 0)


@app.workflow
def pays_often(ctx: Context) -> None:
    for _ in range(40):
        ctx.step(pay)


def test_a_run_that_has_pages_and_no_other_rows_is_purged_whole(system):
    system.start(pays_often)
    assert "page" in [row["type"] for row in system.rows("state")]

    system.advance(hours=1)

    assert [row["sk"] for row in system.rows("state") if "/run/" in row["pk"]] == []


@app.workflow
def listens_briefly(ctx: Context):
    return ctx.event("news", timeout=timedelta(seconds=10)).result()


def test_an_event_that_was_stored_in_time_and_not_matched_beats_the_deadline(system):
    def fail_queries(call, proceed):
        if call.operation == "Query" and "/mailbox/" in str(call.params):
            raise aws_error()
        return proceed()

    run = system.start(listens_briefly)
    with system.intercepting(fail_queries), system.dropping_messages():
        system.send_event("news", "in time", settle=False)
    system.advance(seconds=11, ticks=False)

    assert system.output(run) == "in time"


def test_a_cancellation_that_overtakes_a_childs_start_stops_it(system):
    def fail_the_start(call, proceed):
        item = call.params.get("Item", {})
        if "ppk" in item and "cancel" not in item:
            raise aws_error()
        return proceed()

    payments = []
    system.replace_step(pay, lambda: payments.append("paid"))
    with system.intercepting(fail_the_start):
        system.cancel(system.start(delegates), force=True)
    system.advance(minutes=15)

    assert payments == []


deployed: list[bool] = []


@app.workflow
def races(ctx: Context) -> None:
    def runner(ctx: Context) -> None:
        ctx.task(question, "runner").result()
        if deployed:
            ctx.sleep(timedelta(hours=1))

    handles = ctx.branch("runner", runner), ctx.task(question, "loser")
    ctx.task(question, handles.index(ctx.first(*handles))).result()


def answer(system, payload):
    system.complete(next(task for task in system.tasks() if task.payload == payload))


def test_the_losers_of_a_race_are_cancelled_though_its_worker_dies_after_the_decision(system):
    def die_before_cancelling(call, proceed):
        if {"S": "cancelled"} in call.params.get("ExpressionAttributeValues", {}).values():
            raise Killed
        return proceed()

    deployed.clear()
    system.start(races)
    with system.intercepting(die_before_cancelling):
        answer(system, "runner")
    system.advance(minutes=10)

    assert [task.payload for task in system.tasks()] == [0]


def test_a_wait_that_a_deploy_puts_into_a_winner_does_not_flip_the_race(system):
    deployed.clear()
    run = system.start(races)
    answer(system, "runner")

    deployed.append(True)
    answer(system, 0)

    assert system.instance(run).sub_status == "Suspended"


@app.workflow
def holds_and_goes_on(ctx: Context) -> None:
    with ctx.hold(lock):
        ctx.step(pay)
    ctx.task(question).result()


@app.workflow
def leaves_a_step_behind(ctx: Context) -> None:
    ctx.start(pay)


def test_a_run_ends_only_after_the_step_that_it_started(system):
    run = system.start(leaves_a_step_behind)

    assert "completed" in str(system.journal(run))


def test_a_place_is_free_once_its_block_is_left(system):
    system.start(holds_and_goes_on)
    system.start(holds_and_goes_on)

    assert len(system.tasks()) == 2
