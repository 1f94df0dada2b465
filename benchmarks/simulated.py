"""A deployment on the simulation's virtual clock, where invocations overlap and each AWS call takes 10 ms.

Its times do not depend on the machine. A handler's own CPU takes no virtual time, so it is counted apart.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import greenlet

from earmark import App
from earmark.authoring.app import catalog_of
from earmark.core import resources
from earmark.core.clock import HOUR, SECOND
from simulation import logs
from simulation.chance import Chance
from simulation.faults import Faults
from simulation.plan import START_MS, Plan
from simulation.world import World

CALL_MS = 10
_FUNCTIONS = {function.name for function in resources.FUNCTIONS}


class Simulated:
    """Has no faults. The simulation's ledger checks every write, so a step must return {"label": unique}."""

    def __init__(self, world: World) -> None:
        self.world = world
        self.cpu_seconds: Counter[str] = Counter()
        """By function, without the emulators' or botocore's."""
        self.calls: Counter[tuple[str, str]] = Counter()
        """By function and AWS operation."""
        self._counted_until = time.process_time()
        self._spending: str | None = None
        self._call, world.cloud.call = world.cloud.call, self._counted_call

    @property
    def seconds(self) -> float:
        """Since the start."""
        return (self.world.loop.now - START_MS) / SECOND

    def run_until(self, done: Callable[[], object], *, step_ms: int = 50, longest_ms: int = HOUR) -> None:
        loop = self.world.loop
        ends_ms = loop.now + longest_ms
        while not done():
            assert loop.now < ends_ms, f"Not done after {longest_ms // SECOND} virtual seconds."
            loop.run(loop.now + step_ms)
            assert not loop.stopped, self.world.recorder.first_violation

    def resources_used(self) -> str:
        """Each function's concurrency and CPU, for a finding."""
        return "; ".join(
            f"{name} {at_once} at once, {self.cpu_seconds[name]:.1f} s of CPU"
            for name, at_once in sorted(self.world.lambdas.most_at_once.items())
        )

    def on_switch(self, *_: object) -> None:
        name = self.world.loop.process.name
        in_call = getattr(greenlet.getcurrent(), "in_aws_call", False)
        now = time.process_time()
        if self._spending:
            self.cpu_seconds[self._spending] += now - self._counted_until
        self._counted_until, self._spending = now, name if name in _FUNCTIONS and not in_call else None

    def _counted_call(self, service: str, operation: str, params: dict[str, Any]) -> dict[str, Any]:
        self.calls[self.world.loop.process.name, operation] += 1
        greenlet.getcurrent().in_aws_call = True
        self.on_switch()
        try:
            return self._call(service, operation, params)
        finally:
            greenlet.getcurrent().in_aws_call = False
            self.on_switch()


@contextmanager
def deployed(app: App, **plan: Any) -> Iterator[Simulated]:
    """The keywords are fields of the simulation's `Plan`, such as `worker_concurrency` and `settings`."""
    chance = Chance(0)
    world = World(chance, Faults(chance), replace(Plan(call_ms=CALL_MS), **plan), catalog_of(app))
    simulated = Simulated(world)
    tracer = greenlet.settrace(simulated.on_switch)
    try:
        with logs.checking(world), closing(world):
            yield simulated
    finally:
        greenlet.settrace(tracer)
