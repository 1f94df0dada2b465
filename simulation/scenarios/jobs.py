"""Jobs that need several invocations, and whose items are slow, fail or kill their function (G11)."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Any, Literal
from unittest.mock import patch

from earmark import Context, Scheduled
from earmark.core import resources
from earmark.core.clock import MINUTE, SECOND, to_ms
from earmark.declarations.catalog import Catalog, ScheduleSpec
from earmark.messaging import queues, sweeps
from earmark.runs import entries
from earmark.schedules import declared
from earmark.storage.due import Lane
from earmark.storage.rows import SYSTEM
from earmark.testing import aws_error
from simulation.app import Job, app
from simulation.clients import Client
from simulation.loop import MAX_SKEW_MS
from simulation.plan import START_MS, Plan
from simulation.runs import Run
from simulation.world import World

_CROWD = tuple(f"crowd-{number:02}" for number in range(11))
_HERD = 6
# Longer than SQS can delay a message, so that only the bookmark processor fires it.
_NAP_SECONDS = 1000
# Several backoffs of five minutes. A job that has not finished by then is not going to.
_ALLOWED_MS = 20 * MINUTE


@app.workflow
def slotted(ctx: Context, slot: Scheduled) -> str:
    return slot.scheduled_at.isoformat()


@app.workflow
def lingering(ctx: Context, slot: Scheduled) -> None:
    ctx.sleep(timedelta(minutes=4))


@app.workflow
def napper(ctx: Context, job: Job) -> None:
    ctx.sleep(timedelta(seconds=_NAP_SECONDS))


@contextmanager
def small_pages(plan: Plan) -> Iterator[None]:
    """In the seeds with small batches, shrink the pages too, so that a few rows make a large job."""
    if plan.settings.get("bookmark_batch_size") != 2:
        yield
        return
    with (
        patch.object(queues, "PAGE_ROWS", 3),
        patch.object(sweeps, "ROWS_IN_PLACE", 2),
        patch.object(declared, "TARGETS_IN_A_ROW", 8),
    ):
        yield


def with_a_crowd(catalog: Catalog) -> Catalog:
    crowd = ScheduleSpec(slotted.__name__, "1 0 1 1 *", "UTC", _CROWD, None, "skip")
    return replace(catalog, schedules=[*catalog.schedules, crowd])


def slotting(client: Client) -> None:
    """A slot's starts are so slow that an invocation makes only a few, and one always fails or kills."""
    world, bad = client.world, client.chance.choice(_CROWD)
    kills = client.chance.random() < 0.5
    declared.enter(world.runtime, sweeps.Tick("setup"))

    def trouble(operation: str, params: dict[str, Any]) -> None:
        row = params.get("Item", {})
        if row.get("name") == {"S": slotted.__name__} and row["sk"] == {"S": "head"}:
            if row["pk"]["S"].startswith(f"{bad}/"):
                _fail(world, kills=kills)
            world.loop.pause(9 * SECOND)

    def left_out() -> set[str]:
        return set(_CROWD) - {run.head.tenant for run in _slotted(world)}

    with _troubled(world, trouble):
        _expect_soon(client, lambda: left_out() == {bad}, "the slot's other tenants have not all started")
    _expect_soon(client, lambda: not left_out(), "the tenant that was set aside has not started")


def herding(client: Client) -> None:
    """Timers are overdue together, and firing the first of them always kills the function."""
    world = client.world

    def lose_pages_sent_ahead(operation: str, params: dict[str, Any]) -> None:
        for message in params.get("Entries", [params]):
            if message.get("DelaySeconds") and '"sk":"timer"' in message["MessageBody"]:
                _fail(world, kills=False)

    def kill_on_firing(operation: str, params: dict[str, Any]) -> None:
        values = params.get("ExpressionAttributeValues", {}).values()
        wakes = operation == "UpdateItem" and any(v.get("S", "").startswith(Lane.RESUME) for v in values)
        if wakes and params["Key"]["pk"]["S"] == runs[0].head.pk:
            _fail(world, kills=True)

    def fired(run: Run) -> bool:
        return run.opened(entries.Timer)[0].closed

    with _troubled(world, lose_pages_sent_ahead):
        client.sleep_until(world.plan.faults_end_ms - MINUTE)
        runs = [client.start(napper, client.job(f"/{n}"), f"{client.name}-{n}") for n in range(_HERD)]
        # A delayed wake may begin one run only after the others have ended.
        client.wait_until("every timer", lambda: all(run.opened(entries.Timer) for run in runs))
        runs.sort(key=lambda run: (fired(run), run.head.wake_at or 0))
        with _troubled(world, kill_on_firing):
            world.loop.pause(_NAP_SECONDS * SECOND)
            _expect_soon(client, lambda: all(map(fired, runs[1:])), "the killer's neighbours have not fired")
    _expect_soon(client, lambda: fired(runs[0]), "the timer that was set aside has not fired")


def rescheduling(client: Client) -> None:
    """A tenant edits, pauses and replaces its own schedule just as each of its slots is being fired."""
    world, path, pick = client.world, f"/schedules/{client.name}", client.chance.choice

    def put(paused: bool = False) -> None:
        body = {"workflow": slotted.__name__, "cron": pick(("* * * * *", "*/1 * * * ?")), "paused": paused}
        seen = client.call("GET", path).json.get("version")
        only_if = {"If-Match": seen} if seen else {"If-None-Match": "*"}
        reply = client.call("PUT", path, body | {"overlap": pick(("skip", "allow"))}, headers=only_if)
        client.expect(reply.status == 200, "G1", f"A schedule was refused: {reply.text}")

    def fired() -> list[str]:
        mine = (run for run in _slotted(world) if run.head.tenant == client.tenant)
        return [run.input["scheduled_at"] for run in mine if run.head.correlation_id == client.name]

    put()
    for _ in range(4):
        world.loop.pause(MINUTE - (world.loop.now - START_MS) % MINUTE + client.chance.span_ms(300, 20))
        if client.chance.random() < 0.2:
            client.call("DELETE", path)
        put(paused=client.chance.random() < 0.2)
    put(paused=True)
    client.sleep_until(world.plan.faults_end_ms)
    before = len(fired())
    put()
    client.wait_until("a slot of the resumed schedule", lambda: len(fired()) > before)
    client.call("DELETE", path)
    client.expect(len(set(fired())) == len(fired()), "G3", f"A slot fired twice: {fired()}.")


def redeclaring(client: Client) -> None:
    """Deploys edit a declared schedule while its run goes on, then remove it, and put it back."""
    world, loop = client.world, client.world.loop
    catalog = world.runtime.catalog

    def deploy(*crons: str, overlap: Literal["skip", "allow"] = "skip") -> None:
        edits = [
            ScheduleSpec(lingering.__name__, cron, "UTC", (client.tenant,), None, overlap) for cron in crons
        ]
        # An invocation of the old code that outlasts the new code's first slot is not provided for.
        while world.lambdas.running:
            loop.pause(SECOND)
        world.runtime = replace(world.runtime, catalog=replace(catalog, schedules=catalog.schedules + edits))
        world.lambdas.end_warm_processes()

    def runs() -> list[Run]:
        return [run for run in world.ledger.runs if run.head.workflow == lingering.__name__]

    def tick_until(what: str, done: Callable[[], object]) -> None:
        """The world skips idle ticks, and a new schedule has no row to make one necessary."""
        ends_ms = max(loop.now, world.plan.faults_end_ms) + _ALLOWED_MS
        while not done() and loop.now < ends_ms:
            world.lambdas.tick(resources.SCHEDULER)
            loop.pause(MINUTE)
        client.expect(done(), "G1", f"The schedule has not {what}.")

    def retired() -> bool:
        return not any(pk.startswith(f"{SYSTEM}/schedule/") and pk not in others for pk, _ in world.due)

    client.sleep_until(max(loop.now, world.plan.last_slot_ms if world.plan.cron else 0))
    others = {pk for pk, _ in world.due}
    deploy("* * * * *")
    tick_until("started a run", runs)
    deploy("*/2 * * * *")
    tick_until("started a run after its edit", lambda: len(runs()) > 1)
    deploy()
    tick_until("left the index", retired)
    removed_ms, before = loop.now, len(runs())
    deploy("* * * * *", overlap="allow")
    tick_until("started a run after its return", lambda: len(runs()) > before)
    deploy()
    slot_ms = min(to_ms(datetime.fromisoformat(run.input["scheduled_at"])) for run in runs()[before:])
    client.expect(slot_ms > removed_ms - MINUTE, "G3", "A slot fired that passed while it was removed.")
    for earlier, later in pairwise(runs()[:before]):
        ended_ms = (earlier.head.finished_at or loop.now) - 2 * MAX_SKEW_MS
        client.expect(ended_ms <= later.head.created_at, "G3", f"The run {later.head.id} overlaps the last.")


def _slotted(world: World) -> list[Run]:
    return [run for run in world.ledger.runs if run.head.workflow == slotted.__name__]


def _fail(world: World, *, kills: bool) -> None:
    if kills:
        world.loop.kill()
    raise aws_error("InternalServerError")


@contextmanager
def _troubled(world: World, trouble: Callable[[str, dict[str, Any]], None]) -> Iterator[None]:
    world.faultless = False
    world.cloud.troubles.append(trouble)
    yield
    world.cloud.troubles.remove(trouble)


def _expect_soon(client: Client, done: Callable[[], bool], problem: str) -> None:
    loop = client.world.loop
    ends_ms = max(loop.now, client.world.plan.faults_end_ms) + _ALLOWED_MS
    while not done() and loop.now < ends_ms:
        loop.pause(10 * SECOND)
    client.expect(done(), "G11", f"After {_ALLOWED_MS // MINUTE} minutes without faults, {problem}.")
