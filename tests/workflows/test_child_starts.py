"""A child's start has no outbox item, so a replay must make the one that a dead worker left."""

import random
from contextlib import contextmanager

import pytest
from pydantic import BaseModel, Field

from earmark import App, Context
from earmark.testing import Killed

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
def killed_before_start(system, number):
    """Kill the worker just before it stores the head of its `number`th child."""
    starts = []

    def hook(call, proceed):
        if call.operation == "PutItem" and "ppk" in call.params["Item"]:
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


def test_a_parent_that_has_suspended_does_not_look_for_its_children_again(system):
    system.start(watches)
    reads = []

    def note_reads(call, proceed):
        if call.function == "worker" and call.operation == "BatchGetItem":
            reads.extend(
                key["sk"]["S"] for asked in call.params["RequestItems"].values() for key in asked["Keys"]
            )
        return proceed()

    with system.intercepting(note_reads):
        system.send_event("poke")
    assert "head" not in reads
