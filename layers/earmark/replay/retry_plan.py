"""Works out, when a branch raises, which operations a retry would redo and whether it may."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from earmark.core.errors import OperationFailed
from earmark.runs.journal import Operation
from earmark.values import failures
from earmark.values.failures import Failure

Redo = Callable[[], list[Operation]]
"""Gives operations for a retry to supersede. It is asked last, when all have their outcomes."""


@dataclass(frozen=True)
class Cause:
    """What lies behind an error."""

    operation: Operation | None
    redo: list[Redo]
    recorded: Failure | None = None
    """The failure that the operation stored."""
    compensated: bool = False
    compensating_since: dict[str, int] = field(default_factory=dict)
    """By a branch's path, if it was compensating for another error: since which position."""

    def redoing(self, *more: Redo) -> "Cause":
        return replace(self, redo=[*self.redo, *more])

    def to_redo(self) -> list[Operation]:
        return [operation for redo in self.redo for operation in redo()]


class _Raised(NamedTuple):
    error: BaseException
    cause: Cause
    effects_before: int


class RetryPlan:
    """Each branch has its own, since what a sibling does after a failure is no compensation for it."""

    def __init__(self) -> None:
        self.cancelled_at = -1
        """The position at which Cancelled was raised."""
        self._effects = 0
        self._not_acted_on: list[Cause] = []
        # Each is keyed by an error's id, and holds the error so that the id is not reused.
        self._raised: dict[int, _Raised] = {}
        self._handled: dict[int, tuple[BaseException, int]] = {}

    def note_effect(self, position: int) -> list[Cause]:
        """The branch acts on the world. Returns the causes of the errors that this compensates for."""
        self._effects += 1
        if (error := sys.exception()) is not None:
            self._handled.setdefault(id(error), (error, position))
        causes, self._not_acted_on = self._not_acted_on, []
        return causes

    def raising(self, error: BaseException, cause: Cause, path: str) -> None:
        _, since = self._handled.get(id(sys.exception()), (None, -1))
        cause = replace(cause, compensating_since=cause.compensating_since | {path: since})
        self._raised[id(error)] = _Raised(error, cause, self._effects)
        self._not_acted_on.append(cause)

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
        since = {path: self.cancelled_at}
        for where, position in (entry for cause in causes for entry in cause.compensating_since.items()):
            since[where] = max(position, since.get(where, -1))
        first = causes[0] if causes else Cause(None, [])
        redo = [each for cause in causes for each in cause.redo]
        return Cause(first.operation, redo, first.recorded, compensated, since)


def describe(error: BaseException, cause: Cause) -> Failure:
    """An error as it is stored. The cause of an operation's error is the failure that it recorded."""
    name = cause.operation and cause.operation.opening.name

    def recorded(link: BaseException) -> Failure | None:
        return cause.recorded if isinstance(link, OperationFailed) and link.name == name else None

    return failures.describe(error, recorded=recorded)
