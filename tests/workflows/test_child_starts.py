"""A child starts once, wherever its parent's worker dies."""

import random
from contextlib import contextmanager

import pytest
from pydantic import BaseModel, Field

from earmark import App, Context
from earmark.testing import Killed, aws_error

app = App()
gate = app.task("gate")


class Ticket(BaseModel):
    number: int
    salt: float = Field(default_factory=random.random)


@app.workflow
def square(ctx: Context, ticket: Ticket) -> int:
    return ticket.number**2


@app.workflow
def held(ctx: Context) -> None:
    ctx.task(gate).result()


@app.workflow
def squares(ctx: Context, count: int) -> int:
    return sum(ctx.all(*(ctx.child(square, Ticket(number=n)) for n in range(count))))


@app.workflow
def laps(ctx: Context, lap: int) -> int:
    result = ctx.child(square, Ticket(number=lap)).result()
    return result if lap == 3 else ctx.restart(lap + 1)


@app.workflow
def watches(ctx: Context) -> None:
    child = ctx.child(held)
    ctx.event("poke").result()
    child.result()


@contextmanager
def killed_before_start(system, number, attribute="ppk"):
    """Kill the worker just before it stores the head of its `number`th child, or another such row."""
    starts = []

    def hook(call, proceed):
        if call.operation == "PutItem" and attribute in call.params["Item"]:
            starts.append(call)
            if len(starts) == number:
                raise Killed
        return proceed()

    with system.intercepting(hook):
        yield
    assert len(starts) >= number


@pytest.mark.parametrize("number", [1, 3, 6])
def test_each_child_starts_once_whichever_start_the_worker_dies_before(system, number):
    with killed_before_start(system, number):
        run = system.start(squares, 6)
    system.advance(minutes=15)
    assert system.output(run) == sum(n * n for n in range(6))
    assert len(system.instances(square)) == 6


def test_a_start_from_before_a_restart_does_not_stand_for_one_after_it(system):
    with killed_before_start(system, 2):
        run = system.start(laps, 2)
    system.advance(minutes=15)
    assert system.output(run) == 9


@pytest.mark.parametrize("force", [True, False])
def test_a_child_whose_start_was_left_unmade_is_cancelled_with_its_parent(system, force):
    with killed_before_start(system, 1):
        run = system.start(watches)
    system.cancel(run, force=force)
    system.advance(minutes=15)
    assert [instance.sub_status for instance in system.instances()] == ["Cancelled"] * 2


@pytest.mark.parametrize("attribute", ["owner", "child"], ids=["its item", "its bookmark"])
def test_a_child_whose_opening_is_committed_is_started_by_the_next_replay(system, attribute):
    with killed_before_start(system, 1, attribute):
        run = system.start(squares, 2)
    system.advance(minutes=15)
    assert (system.output(run), len(system.instances(square))) == (1, 2)


@pytest.mark.earmark(outbox_max_attempts=2)
def test_a_start_that_is_given_up_on_fails_the_parent(system):
    def hook(call, proceed):
        if "ppk" in call.params.get("Item", {}):
            raise aws_error()
        return proceed()

    with system.intercepting(hook):
        run = system.start(squares, 1)
        system.advance(minutes=20)
    assert (system.instance(run).error["cause"]["type"], system.instances(square)) == ("NotStarted", [])
