"""The write that ends a wake may be refused, fail, or land and lose its reply."""

from datetime import timedelta
from types import SimpleNamespace

import pytest

from earmark import App, Context
from earmark.testing import aws_error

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
def changes(ctx: Context) -> None:
    if now.is_changed:
        ctx.step(act, 1)
    ctx.publish("began", now.is_changed)
    ctx.sleep(timedelta(seconds=30))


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
