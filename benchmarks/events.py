"""Events at size: many waits in one run, and many runs on one event. tests/budgets runs the first small."""

from collections.abc import Iterator
from datetime import timedelta
from functools import partial
from typing import Any

from benchmarks import counts, simulated
from benchmarks.report import Finding, at_most
from earmark import App, Context, TimedOut
from earmark.core.clock import HOUR
from earmark.local.meter import Meter, Usage
from earmark.runs.heads import RunState
from earmark.testing import System
from simulation.clients import Client
from simulation.world import World

app = App()

_TIMEOUT = timedelta(minutes=30)


@app.workflow
def fan_in(ctx: Context, job: tuple[int, bool]) -> int:
    count, typed = job
    returns: Any = int if typed else Any
    return sum(ctx.all(*(ctx.event("part", returns=returns) for _ in range(count))))


@app.workflow
def waits(ctx: Context, job: tuple[bool, bool]) -> int | None:
    typed, with_timeout = job
    returns: Any = int if typed else Any
    try:
        return int(ctx.event("part", returns=returns, timeout=_TIMEOUT if with_timeout else None).result())
    except TimedOut:
        return None


def gathered(count: int, typed: bool) -> tuple[float, float]:
    """The read units and the CPU of a fan-in from dispatch to its end. Each event finds the run at rest."""
    with simulated.deployed(app) as deployment:
        world, meter = deployment.world, Meter(writes=False)
        send = world.storage.call
        world.storage.call = lambda service, *call: meter.call(service, *call, partial(send, service))

        def settle() -> None:
            wakes = world.lambdas.queues.at(world.settings.wake_queue_url)
            deployment.run_until(lambda: not (world.lambdas.running or wakes.messages))

        _post(world, "/workflow-definitions/fan_in/dispatch", {"input": [count, typed]})
        for number in range(count):
            settle()
            _post(world, "/events/part/trigger", {"input": number})
        settle()
    assert world.ledger.runs[0].output == sum(range(count))
    return meter.take()["read_units"], deployment.cpu_seconds.total()


def one_event(system: System, typed: bool, with_timeout: bool) -> Usage:
    """From sending an event to the end of the one run that waits for it."""
    run = system.start(waits, [typed, with_timeout])
    with counts.metering(system) as meter:
        system.send_event("part", 1)
        usage = meter.take()
    assert system.output(run) == 1
    return usage


def events(shrink: int) -> Iterator[Finding]:
    for typed in (False, True):
        narrow, wide = gathered(100 // shrink, typed), gathered(1000 // shrink, typed)
        case = f"{1000 // shrink} waits on one name against {100 // shrink}, {'with' if typed else 'no'} type"
        for label, small, large in zip(("read units", "CPU"), narrow, wide, strict=True):
            yield at_most(f"{case}, {label}", large / small, 20, f"times ({large:.1f} against {small:.1f})")
    # The emulator reads a whole mailbox for each query, so its time grows with the square of the waiters.
    yield from _misfit(520 // shrink)


def _post(world: World, path: str, body: Any) -> None:
    """Begin a request. It goes on when the clock does."""
    Client(world, "acme", "bench").spawn(lambda client: client.call("POST", path, body))
    world.loop.run(world.loop.now + simulated.CALL_MS)


def _misfit(count: int) -> Iterator[Finding]:
    """An event that fits none of its waiters, on the simulation's clock."""
    with simulated.deployed(app, worker_concurrency=50) as deployment:
        ledger = deployment.world.ledger
        for number in range(count):
            body = {"input": [True, True], "instanceId": f"run-{number}"}
            _post(deployment.world, "/workflow-definitions/waits/dispatch", body)
        deployment.run_until(
            lambda: sum(run.head.state is RunState.SUSPENDED for run in ledger.runs) == count, step_ms=1000
        )
        began = deployment.seconds
        deployment.cpu_seconds.clear()
        deployment.world.lambdas.most_at_once.clear()
        _post(deployment.world, "/events/part/trigger", {"input": "many"})
        deployment.run_until(lambda: ledger.letters, step_ms=1000)
        took = f"after {deployment.seconds - began:.0f} s ({deployment.resources_used()})"
        deployment.run_until(lambda: all(run.ended for run in ledger.runs), step_ms=5000, longest_ms=HOUR)
    reasons = [letter.reason for letter in ledger.letters.values()]
    case = f"An event that fits none of {count} waiters"
    yield Finding(f"{case}, dead letters", f"{reasons} {took}", "one, Invalid", reasons == ["Invalid"])
    fired = sum(run.head.state is RunState.FINISHED and run.output is None for run in ledger.runs)
    yield Finding(f"{case}, timeouts that fired", str(fired), "all", fired == count)
