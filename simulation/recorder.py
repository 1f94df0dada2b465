"""Records a seed's history, counts its checks, and stops it at the first one that fails."""

import hashlib
from collections import Counter

from simulation.loop import Loop
from simulation.plan import START_MS

GUARANTEES = tuple(f"G{number}" for number in range(1, 13))
"""A seed can also fail as "bug", "IAM", "leftover" or "slow"."""

Entry = tuple[int, str, int, str, str]
"""Milliseconds since the start, the process's name and number, what happened, and its detail."""


class Recorder:
    def __init__(self, loop: Loop) -> None:
        self.history: list[Entry] = []
        self.checked: Counter[str] = Counter()
        self.first_violation: str | None = None
        self._loop = loop

    def note(self, what: str, detail: str) -> None:
        process = self._loop.process
        self.history.append((self._loop.now - START_MS, process.name, process.number, what, detail))

    def digest(self) -> str:
        return hashlib.sha256(repr(self.history).encode()).hexdigest()[:16]

    def expect(self, holds: object, guarantee: str, problem: str) -> None:
        self.checked[guarantee] += 1
        if not holds:
            self.violation(guarantee, problem)

    def violation(self, guarantee: str, problem: str) -> None:
        """Record the first violation and stop the loop. Raising would let the engine catch it."""
        if not self._loop.stopped:
            self.first_violation = f"{guarantee}: {problem}"
            self.note("VIOLATION", problem)
            self._loop.stopped = True
