"""Which outcome the workflow is given next: the earliest in the journal among the operations that it awaits.

That is all that a replay depends on, so it takes the path that the run took (G12). A step that changed code
inserts must not let later outcomes overtake its branch. So those wait for it, and its outcome names the
one that it follows. A step that is redone has its old outcome's turn, and later ones wait for it likewise.
"""

import heapq
from collections.abc import Callable

from earmark.runs.journal import Journal, Operation


class Order:
    """It knows an operation by its original's key, which a redo does not change."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._expected: dict[str, tuple[Operation, Callable[[], None]]] = {}
        self._turns: list[tuple[int, str]] = []
        """A heap of the expected operations that have one."""
        self.last: Operation | None = None
        """The one whose outcome the workflow was given last."""
        self._next = self._followers("")
        """The inserted steps whose turn has come. The one that was inserted last goes first."""
        self._first_new = journal.seen
        self.is_replaying = journal.seen > 0
        """The last outcome is one that an earlier wake gave the workflow, and went on from."""

    @property
    def is_caught_up(self) -> bool:
        return self._earliest() is None

    def expect(self, operation: Operation, on_outcome: Callable[[], None]) -> None:
        self._expected[operation.original.key] = operation, on_outcome
        self.note_turn(operation)

    def note_turn(self, operation: Operation) -> None:
        key = operation.original.key
        if operation.turn is not None and key in self._expected and self._expected[key][0] is operation:
            heapq.heappush(self._turns, (operation.turn, key))
            if operation.outcome and operation.outcome.after == self._last_key and key not in self._next:
                self._next.append(key)

    def predecessor_of(self, step: Operation) -> str | None:
        """`Closed.after` for a step that closes now. Its branch may have later outcomes to come to."""
        return self._last_key if step.opening.inserted and step.turn is None else None

    def deliver(self, *, held_before: int = 0) -> bool:
        """Give the workflow its next outcome. False if there is none yet, or its opening is held."""
        follower = next((key for key in reversed(self._next) if key in self._expected), None)
        if (key := follower or ((earliest := self._earliest()) and earliest[1])) is None:
            return False
        operation, on_outcome = self._expected[key]
        if operation.outcome is None or (not follower and operation.original.position < held_before):
            return False
        has_more_to_replay = False
        if follower:
            self._next.remove(key)
            has_more_to_replay = (following := self._earliest()) is not None and following[
                0
            ] < self._first_new
        del self._expected[key]
        self.last = operation
        self.is_replaying = has_more_to_replay or (operation.turn or 0) < self._first_new
        self._next += self._followers(key)
        on_outcome()
        return True

    @property
    def _last_key(self) -> str:
        return self.last.original.key if self.last else ""

    def _followers(self, key: str) -> list[str]:
        return [step.original.key for step in self._journal.followers.get(key, ())]

    def _earliest(self) -> tuple[int, str] | None:
        while self._turns and self._turns[0][1] not in self._expected:
            heapq.heappop(self._turns)
        return self._turns[0] if self._turns else None
