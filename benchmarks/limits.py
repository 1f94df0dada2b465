"""What limits and keys cost, and how well a rate is used, on the simulation's virtual clock."""

from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import simulated
from benchmarks.report import Finding, at_most
from earmark import App, Context, current_step
from earmark.core import resources
from earmark.core.clock import SECOND
from earmark.lifecycle import requests
from simulation.loop import Process

app = App()
one_at_a_time = app.limit("one", concurrency=1)
ten_a_second = app.limit("ten", rate=10)
_began_ms: list[int] = []
_deployments: list[simulated.Simulated] = []


def _call_the_api(number: int) -> dict[str, str]:
    """Stands for an API that counts its callers, and answers in 100 ms."""
    loop = _deployments[-1].world.loop
    _began_ms.append(loop.now)
    loop.pause(100)
    return {"label": f"{current_step().instance_id}/{number}"}


app.step("single", limits=[one_at_a_time])(partial(_call_the_api))
app.step("paced", limits=[ten_a_second])(partial(_call_the_api))


@app.workflow
def calls(ctx: Context, job: dict[str, Any]) -> None:
    for number in range(job["count"]):
        ctx.step(job["step"], number)


for _overlap in ("queue", "skip", "latest", "replace"):
    app.workflow(_overlap, key=lambda job: 0, overlap=_overlap)(partial(calls))


def waiters(count: int) -> int:
    """The AWS calls of that many runs that come at once to a limit of one."""
    with simulated.deployed(app) as deployment:
        _run_all(deployment, "calls", {"step": "single", "count": 1}, count)
        assert len(_began_ms) == count
        return deployment.calls.total()


def rate(runs: int, each: int) -> tuple[int, float]:
    """The most that began in any second, and how many a second began on average."""
    with simulated.deployed(app) as deployment:
        _run_all(deployment, "calls", {"step": "paced", "count": each}, runs)
    assert len(_began_ms) == runs * each
    most = max(sum(start <= at < start + SECOND for at in _began_ms) for start in _began_ms)
    return most, (len(_began_ms) - 1) * SECOND / (_began_ms[-1] - _began_ms[0])


def burst(overlap: str, count: int) -> tuple[Counter[str], float]:
    """The outcomes of that many starts of one key from 16 threads, and the seconds that they took."""
    with simulated.deployed(app) as deployment:
        return _run_all(deployment, overlap, {"step": "single", "count": 1}, count, threads=16)


def flow_control(shrink: int) -> Iterator[Finding]:
    few, many = waiters(100 // shrink), waiters(1000 // shrink)
    measure = f"Calls for {1000 // shrink:,} waiters on one limit, against {100 // shrink}"
    yield at_most(measure, many / few, 12, f"times ({many:,} against {few:,})")
    most, mean = rate(50, 10 // min(shrink, 5))
    yield at_most("Most attempts in any second, of 50 runs under a rate of ten", most, 10)
    yield Finding("Attempts a second of those runs", f"{mean:.1f}", "at least 8", mean >= 8)
    for overlap in ("queue", "skip", "latest", "replace"):
        outcomes, seconds = burst(overlap, 500 // shrink)
        measure = f"{500 // shrink} starts of one key from 16 threads, {overlap}"
        yield Finding(
            measure, f"{dict(outcomes)} in {seconds:.1f} s", "none fails", outcomes.total() == 500 // shrink
        )


def _run_all(
    deployment: simulated.Simulated,
    workflow: str,
    job: dict[str, Any],
    count: int,
    threads: int | None = None,
) -> tuple[Counter[str], float]:
    _began_ms.clear()
    _deployments[:] = [deployment]
    world, numbers, outcomes, answered_at = deployment.world, iter(range(count)), Counter[str](), []

    def dispatch() -> None:
        for number in numbers:
            started = requests.dispatch(world.runtime, "acme", workflow, job, instance_id=f"{number:06}")
            outcomes[started.outcome] += 1
            answered_at.append(deployment.seconds)

    for _ in range(threads or count):
        world.loop.spawn(Process(resources.API.name, world.loop.now), dispatch)
    runs = world.ledger.runs
    deployment.run_until(lambda: outcomes.total() == count and all(run.ended for run in reversed(runs)))
    return outcomes, answered_at[-1]
