"""Regression tests for bugs that the simulation found. Each forces the shortest interleaving."""

import random

import pytest
from botocore.exceptions import ReadTimeoutError

from earmark import App, Context, Fatal
from earmark.testing import Killed, aws_error

app = App()


@app.step
def greet() -> str:
    return "hello"


@app.workflow
def greeter(ctx: Context) -> str:
    return ctx.step(greet)


def test_a_write_that_times_out_does_not_fault_the_run(system):
    def time_out(call, proceed):
        if call.function == "worker" and call.operation == "UpdateItem":
            raise ReadTimeoutError(endpoint_url="dynamodb")
        return proceed()

    with system.intercepting(time_out):
        run = system.start(greeter)
    system.advance(minutes=1)
    assert system.output(run) == "hello"


@app.workflow
def waiter(ctx: Context) -> None:
    ctx.event("never").result()


@app.workflow
def parent(ctx: Context) -> None:
    ctx.child(waiter).result()


@pytest.mark.parametrize("then_dies", [False, True])
def test_a_child_that_a_stale_worker_starts_after_the_end_is_cancelled(
    system, before_write, rival_worker, then_dies
):
    def cancel_it():
        system.cancel("parent", force=True, settle=False)
        rival_worker("parent")

    def die_before_suspending(call, proceed):
        if then_dies and call.operation == "DeleteItem":
            raise Killed
        return proceed()

    with before_write(cancel_it, k="child"), system.intercepting(die_before_suspending):
        system.start(parent, instance_id="parent")
    if then_dies:
        system.request("DELETE", "/workflow-instances/parent")
        system.advance(minutes=1)
    assert [run.sub_status for run in system.instances(waiter)] == ["Cancelled"]


question = app.task("question")


@app.workflow
def asks_and_then(ctx: Context, kind: str) -> None:
    ctx.task(question).result()
    (ctx.child(waiter) if kind == "child" else ctx.task(question)).result()


@pytest.mark.parametrize("kind", ["child", "task"])
def test_what_a_stale_worker_opens_on_a_later_wake_is_cancelled(system, before_write, rival_worker, kind):
    """Its suspension would change nothing, but that write is how it learns that it has lost the fence."""

    def cancel_it():
        with system.dropping_messages():
            system.cancel("run", force=True, settle=False)
        rival_worker("run")

    task = system.start_and_wait_for_task(asks_and_then, kind, instance_id="run")
    with before_write(cancel_it, k=kind):
        system.complete(task)
    system.advance(minutes=5)
    assert {run.sub_status for run in system.instances()} == {"Cancelled"}
    assert system.tasks() == []


@app.workflow
def twice(ctx: Context, again: bool) -> None:
    ctx.task(question, again).result()
    if again:
        ctx.restart(False)


def test_a_stale_worker_cannot_reopen_a_task_from_before_a_restart(system, before_write, rival_worker):
    def get_past_the_restart():
        rival_worker("twice")
        system.complete(system.task("twice"), settle=False)
        rival_worker("twice")
        rival_worker("twice")

    with before_write(get_past_the_restart, k="task"):
        system.start(twice, True, instance_id="twice", settle=False)
        system.deliver("worker")
    assert [task.payload for task in system.tasks()] == [False]


@app.workflow
def delegator(ctx: Context) -> str:
    return ctx.child(greeter).result()


def test_a_retry_of_the_parent_redoes_a_child_that_died_while_it_was_faulting(system):
    def broken():
        raise Fatal("broken")

    def kill_the_child_at_its_end(call, proceed):
        is_child = call.params.get("Key", {}).get("pk") != {"S": "acme/run/delegator"}
        values = call.params.get("ExpressionAttributeValues", {}).values()
        if is_child and {"S": "Faulted"} in values:
            raise Killed
        return proceed()

    system.replace_step(greet, broken)
    with system.intercepting(kill_the_child_at_its_end):
        system.start(delegator, instance_id="delegator")
    system.redeploy(app)
    system.retry("delegator")
    system.advance(hours=3)
    assert system.output("delegator") == "hello"


@app.workflow
def listener(ctx: Context) -> str:
    ctx.event("poke").result()
    return ctx.step(greet)


def test_a_wait_that_a_stale_worker_fills_just_before_it_dies_wakes_the_run(
    system, before_write, rival_worker
):
    def suspend_and_signal():
        rival_worker("listener")
        with system.intercepting(lambda call, go: go() if call.operation != "Query" else fail(call)):
            system.send_event("poke", instance_id="listener", settle=False)

    def fail(call):
        raise aws_error()

    def die_after_filling(call, proceed):
        reply = proceed()
        if call.function == "worker" and call.operation == "TransactWriteItems":
            died.append(True)
            raise Killed
        return reply

    died = []
    with before_write(suspend_and_signal, type="waiter"), system.intercepting(die_after_filling):
        system.start(listener, instance_id="listener", settle=False)
        system.deliver("worker")
    system.advance(hours=1)
    assert died and system.output("listener") == "hello"


def test_a_purge_that_overlaps_another_leaves_a_new_run_of_that_id_alone(system):
    system.complete(system.start_and_wait_for_task(twice, False, instance_id="reused"))
    system.request("DELETE", "/workflow-instances/reused")
    system.clock.skip(minutes=10)
    overtaken = []

    def overtake(call, proceed):
        if call.operation == "Query" and "acme/run/reused" in str(call.params) and not overtaken:
            overtaken.append(call)
            system.clock.skip(seconds=system.runtime.settings.resend_after_ms / 1000)  # It was backed off.
            assert system.invoke("scheduler")["Delivered"] == 1
            system.start(twice, False, instance_id="reused")
        return proceed()

    with system.intercepting(overtake):
        system.invoke("scheduler", remaining_seconds=300)
    assert overtaken and system.complete(system.task("reused")).outcome == "accepted"


@app.workflow
def reader(ctx: Context) -> str:
    return ctx.event("report", returns=str).result()


@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "once"}], ids=["plain", "with a key"])
def test_a_transaction_that_was_in_progress_is_not_taken_for_lost(system, headers):
    """The reply is lost, and the SDK's repeat gets "in progress". Only the same token reveals the outcome."""
    report, landed = random.Random(0).randbytes(8000).hex(), {}

    def write_and_lose_the_reply(call, proceed):
        if call.operation != "TransactWriteItems" or call.function != "api":
            return proceed()
        writes, token = str(call.params["TransactItems"]), call.params.get("ClientRequestToken")
        if writes in landed:
            return {} if token and token == landed[writes] else proceed()
        proceed()
        landed[writes] = token
        raise aws_error("TransactionInProgressException")

    with system.intercepting(write_and_lose_the_reply):
        reply = system.request("POST", "/events/report/trigger", json={"input": report}, headers=headers)
    assert reply.status == 200
    assert system.output(system.start(reader)) == report


def test_a_task_that_a_stale_worker_makes_after_the_end_is_purged(system, before_write, rival_worker):
    def cancel_it():
        system.cancel("run", force=True, settle=False)
        rival_worker("run")

    with before_write(cancel_it, k="task"), system.dropping_messages():
        system.start(twice, False, instance_id="run", settle=False)
        rival_worker("run")
    system.advance(system.runtime.catalog.retention, hours=1)

    assert system.tasks() == []


exits: list[bool] = []


@app.workflow
def exits_after_a_step(ctx: Context) -> None:
    ctx.step(greet)
    exits.append(True)
    raise Killed


def test_code_that_exits_right_after_a_step_is_interrupted_after_three_kills(system):
    exits.clear()
    run = system.start(exits_after_a_step)
    system.advance(hours=1)

    assert (system.instance(run).sub_status, len(exits)) == ("Interrupted", 3)


@app.workflow
def hears_two(ctx: Context) -> list[str]:
    first = ctx.event("report")
    ctx.task(question).result()
    return sorted(ctx.all(first, ctx.event("report")))


def test_a_run_stays_a_target_when_another_event_takes_its_oldest_wait(system):
    def overtake_after_assigning(call, proceed):
        reply = proceed()
        if "targets_until" in call.params.get("ExpressionAttributeNames", {}).values() and not overtaken:
            overtaken.append(True)
            system.send_event("report", "second", settle=False)
        return reply

    overtaken = []
    system.complete(system.start_and_wait_for_task(hears_two))
    task = system.start_and_wait_for_task(hears_two)
    system.clock.skip(seconds=1)
    system.complete(task)
    with system.intercepting(overtake_after_assigning):
        system.send_event("report", "first")

    assert system.output(task.instance_id) == ["first", "second"]
