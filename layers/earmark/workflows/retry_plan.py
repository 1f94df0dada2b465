"""Works out, when a branch raises, which operations a retry would redo and whether it may."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from earmark.core import failures
from earmark.core.errors import OperationFailed
from earmark.core.failures import Failure
from earmark.runs.operations import Operation

Redo = Callable[[], list[Operation]]
"""Gives rows for a retry to set aside. It is asked last, when the steps that were under way are recorded."""


@dataclass(frozen=True)
class Cause:
    """What lies behind an error."""

    operation: str | None
    redo: list[Redo]
    recorded: Failure | None = None
    """The failure that the operation stored."""
    compensated: bool = False
    compensating_since: dict[str, int] = field(default_factory=dict)
    """By a branch's path, if it was compensating for another error: since which position."""

    def redoing(self, *more: Redo) -> "Cause":
        return replace(self, redo=[*self.redo, *more])

    def rows(self) -> list[Operation]:
        return [row for redo in self.redo for row in redo()]


class _Raised(NamedTuple):
    error: BaseException
    cause: Cause
    effects_before: int


class RetryPlan:
    """Each branch has its own, since what a sibling does after a failure is no compensation for it."""

    def __init__(self) -> None:
        self.cancelled_at = 0
        """The position at which Cancelled was raised."""
        self._effects = 0
        # Each is keyed by an error's id, and holds the error so that the id is not reused.
        self._raised: dict[int, _Raised] = {}
        self._left: dict[int, tuple[BaseException, list[Operation]]] = {}
        self._handled: dict[int, tuple[BaseException, int]] = {}

    def effect(self, position: int) -> None:
        """The branch acts on the world. Inside `except` or `finally`, that compensates for the error."""
        self._effects += 1
        if (error := sys.exception()) is not None:
            self._handled.setdefault(id(error), (error, position))

    def raising(self, error: BaseException, cause: Cause, path: str) -> None:
        _, since = self._handled.get(id(sys.exception()), (None, 0))
        cause = replace(cause, compensating_since=cause.compensating_since | {path: since})
        self._raised[id(error)] = _Raised(error, cause, self._effects)

    def compensated_rows(self) -> list[Operation]:
        """The operations whose failure the branch has been told of, and has acted after."""
        acted_on = (raised for raised in self._raised.values() if self._effects > raised.effects_before)
        return [row for raised in acted_on for row in raised.cause.rows()]

    def leaving(self, error: BaseException, hold: Operation) -> None:
        """The error has left a hold's block. If it faults the run, a retry takes the place again."""
        self._left.setdefault(id(error), (error, []))[1].append(hold)

    def cause_of(self, error: BaseException, path: str) -> Cause:
        """Follow an error that left the branch back to the operations that failed."""
        compensated, causes, seen, pending = False, [], set(), [error]
        while pending:
            if id(link := pending.pop()) in seen:
                continue
            seen.add(id(link))
            compensated |= id(link) in self._handled
            if raised := self._raised.get(id(link)):
                compensated |= raised.cause.compensated or self._effects > raised.effects_before
                causes.append(raised.cause)
                continue
            if (earlier := failures.cause_of(link, suppressed=True)) is not None:
                pending.append(earlier)
            pending += reversed([member for member in failures.members(link) if member is not link])
        holds = [hold for link in self._left if link in seen for hold in self._left[link][1]]
        since = {path: self.cancelled_at}
        for where, position in (entry for cause in causes for entry in cause.compensating_since.items()):
            since[where] = max(position, since.get(where, 0))
        first = causes[0] if causes else Cause(None, [])
        return Cause(
            first.operation,
            [lambda: holds, *(r for cause in causes for r in cause.redo)],
            first.recorded,
            compensated,
            since,
        )


def describe(error: BaseException, cause: Cause) -> Failure:
    """An error as it is stored. The cause of an operation's error is the failure that it recorded."""

    def recorded(link: BaseException) -> Failure | None:
        is_that_error = isinstance(link, OperationFailed) and link.name == cause.operation
        return cause.recorded if is_that_error else None

    return failures.describe(error, recorded=recorded)
