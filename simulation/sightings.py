"""Checks that every replay sees the same values, in the same order (G2, G12).

A worker may see a value that it never commits, such as a step's result just before it is killed. A value
*counts* from when that worker appends to the journal, or lets something leave that may depend on it.
"""

from contextvars import ContextVar
from typing import Any, NamedTuple

from simulation.loop import Loop, Process
from simulation.recorder import Recorder


class Sighting(NamedTuple):
    label: str
    value: Any
    guarantee: str


_of_this_branch: ContextVar[tuple[Sighting, ...]] = ContextVar("simulation_sightings", default=())


class Sightings:
    def __init__(self, loop: Loop, recorder: Recorder) -> None:
        self._loop, self._recorder = loop, recorder
        self._counting: dict[str, tuple[Any, int]] = {}
        """By label: the value, and since when it counts."""
        self._tentative: dict[Process, list[Sighting]] = {}

    def see(self, sighting: Sighting) -> None:
        """A worker that began before a value counted may see another. It must then lose the fence."""
        process, first = self._loop.process, self._counting.get(sighting.label)
        _of_this_branch.set((*_of_this_branch.get(), sighting))
        if first and first[1] < process.started_ms:
            self._count(sighting)
        else:
            self._tentative.setdefault(process, []).append(sighting)

    def count_all(self) -> list[Sighting]:
        """The running worker has acted on all that it has seen. Returns what it had not acted on before."""
        for sighting in (seen := self._tentative.pop(self._loop.process, [])):
            self._count(sighting)
        return seen

    def count_for_step(self) -> tuple[Sighting, ...]:
        """A step has begun. Returns what its branch had seen when it called the step."""
        for sighting in _of_this_branch.get():
            self._count(sighting)
        return _of_this_branch.get()

    def forget(self) -> None:
        """The running worker has discarded what it had not committed."""
        self._tentative.pop(self._loop.process, None)

    def _count(self, sighting: Sighting) -> None:
        label, value, guarantee = sighting
        first, _ = self._counting.setdefault(label, (value, self._loop.now))
        self._recorder.expect(
            first == value, guarantee, f"{label} was {first!r:.200}, and is now {value!r:.200}."
        )
