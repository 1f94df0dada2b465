"""A child's start has no outbox item, so a replay must make the one that a dead worker left."""

import random
from contextlib import contextmanager

import pytest
from pydantic import BaseModel, Field

from earmark import App, Context, Fatal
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


@app.step
def work() -> int:
    raise Fatal("It fails until it is replaced.")


@app.workflow
def worker(ctx: Context) -> int:
    return ctx.step(work)


@app.workflow
def delegates(ctx: Context) -> int:
    return ctx.child(worker).result()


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


def test_an_item_that_was_never_committed_does_not_stand_for_the_start(system):
    run = system.start(delegates)
    (child,) = system.instances(worker)
    system.replace_step(work, lambda: 1)
    with killed_before_start(system, 1, attribute="child"):  # It has staged the command to resume the child.
        system.retry(run)
    system.request("DELETE", f"/workflow-instances/{child.id}").checked()
    with killed_before_start(system, 1):
        system.advance(minutes=7)
    system.advance(minutes=15)
    assert system.output(run) == 1


@pytest.mark.earmark(outbox_max_attempts=2)
def test_a_start_that_is_given_up_on_during_a_replays_query_is_not_made(system):
    bookmark, killed, torn = {}, [], []

    def hook(call, proceed):
        item = call.params.get("Item", {})
        if "ppk" in item and not torn:
            raise aws_error()
        if "child" in item:
            bookmark.update(item)
        if call.function == "worker" and call.params.get("Key", {}).get("sk") == {"S": "head"} and not killed:
            killed.append(call)
            raise Killed
        reply = proceed()
        if killed and not torn and call.function == "worker" and call.operation == "Query":
            rows = reply["Items"]
            torn.extend(row for row in rows if row["sk"] == bookmark["sk"])
            reply["Items"] = [bookmark if row in torn else row for row in rows]
        return reply

    with system.intercepting(hook):
        run = system.start(squares, 1)
        system.advance(minutes=20)
    assert [row["s"] for row in torn] == [{"S": "failed"}]
    assert (system.instance(run).sub_status, system.instances(square)) == ("Faulted", [])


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
