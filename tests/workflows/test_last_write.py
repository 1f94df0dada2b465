"""The write that ends a wake may be refused, fail, or land and lose its reply."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from earmark import App, Context, RunEnded
from earmark.testing import Killed, aws_error

app = App()
now = SimpleNamespace()


@app.step
def act(number: int) -> int:
    now.acted.append(number)
    now.step()
    return number


@app.workflow
def counts(ctx: Context, number: int) -> int:
    done = ctx.step(act, number)
    return ctx.restart(number + 1) if number < 2 else done


@app.workflow
def listens(ctx: Context, heard: list[int]) -> list[int]:
    return heard or ctx.restart([ctx.event("number", returns=int).result()])


@app.workflow
def takes_one(ctx: Context) -> int:
    return ctx.event("number", returns=int).result()


@app.workflow
def breaks(ctx: Context) -> None:
    ctx.step(act, 1)
    raise ValueError("Broken.")


@app.workflow
def changes(ctx: Context) -> None:
    if now.is_changed:
        ctx.step(act, 1)
    ctx.publish("began", now.is_changed)
    ctx.sleep(timedelta(seconds=30))


@app.workflow(on_failure=True)
def page(ctx: Context, ended: RunEnded) -> str:
    return ended.sub_status


@pytest.fixture(autouse=True)
def harmless():
    now.acted, now.step, now.is_changed = [], lambda: None, False


def at_the_write_that_makes_it(state, instead):
    """A hook for the worker's first write that gives the run this state."""
    seen = []

    def hook(call, proceed):
        values = call.params.get("ExpressionAttributeValues", {})
        is_update = call.function == "worker" and call.operation == "UpdateItem"
        changes = call.params.get("UpdateExpression", "").replace(",", " ").split()
        if is_update and not seen and any(values.get(name) == {"S": state} for name in changes):
            seen.append(call)
            return instead(proceed)
        return proceed()

    return hook


def lose_the_reply(proceed):
    proceed()
    raise aws_error("InternalServerError")


def throttle(proceed):
    raise aws_error()


def kill(proceed):
    raise Killed


def kill_afterwards(proceed):
    proceed()
    raise Killed


def test_a_restart_that_loses_its_reply_leaves_the_new_journal_empty(system):
    with system.intercepting(at_the_write_that_makes_it("Pending", lose_the_reply)):
        run = system.start(counts, 1)
    system.advance(minutes=10)
    assert (system.output(run), now.acted) == (2, [1, 2])


def test_an_interruption_that_loses_its_reply_can_be_retried(system):
    run = system.start(changes)
    now.is_changed, now.step = True, lambda: system.clock.skip(seconds=2)
    with system.intercepting(at_the_write_that_makes_it("Interrupted", lose_the_reply)):
        system.advance(minutes=10)
    now.is_changed = False
    system.retry(run)
    assert system.instance(run).sub_status == "Finished"


def test_an_end_that_is_throttled_is_announced_once(system):
    with system.intercepting(at_the_write_that_makes_it("Faulted", throttle)):
        system.start(breaks)
    system.advance(minutes=10)
    assert ([run.output for run in system.instances(page)], now.acted) == (["Faulted"], [1])


def test_an_end_that_a_cancellation_overtakes_is_not_announced(system):
    run = system.start(breaks, settle=False)
    now.step = lambda: system.cancel(run, force=True, settle=False)
    system.advance(minutes=10)
    assert (system.instance(run).sub_status, system.instances(page)) == ("Cancelled", [])


@pytest.mark.parametrize("mishap", [kill, throttle])
def test_a_run_that_has_accepted_its_event_restarts_after_a_mishap(system, mishap):
    run = system.start(listens, [])
    with system.intercepting(at_the_write_that_makes_it("Pending", mishap)):
        system.send_event("number", 7)
    system.advance(minutes=10)
    assert system.output(run) == [7]


def test_a_kept_event_is_taken_once_though_the_worker_dies_after_the_end(system):
    system.send_event("number", 7)
    with system.intercepting(at_the_write_that_makes_it("Finished", kill_afterwards)):
        first = system.start(takes_one)
    system.advance(minutes=10)
    assert system.output(first) == 7
    system.request("DELETE", f"/workflow-instances/{first}").checked()
    second = system.start(takes_one)
    system.advance(hours=2)
    assert system.instance(second).sub_status == "Suspended"


def test_a_forced_cancellation_is_not_lost_to_an_interruption(system):
    def cancel_and_take_long():
        system.cancel(run, force=True, settle=False)
        system.clock.skip(seconds=2)

    run = system.start(changes)
    now.is_changed, now.step = True, cancel_and_take_long
    system.advance(minutes=10)
    assert system.instance(run).sub_status == "Cancelled"
