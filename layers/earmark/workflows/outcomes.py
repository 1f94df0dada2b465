"""The ways in which one replay of a workflow can end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from earmark.core.codec.encoded import Encoded
from earmark.core.errors import Abort
from earmark.core.failures import Failure
from earmark.runs.operations import Operation


class Suspended:
    """Every branch waits for a bookmark."""


class Yielded:
    """The invocation's time is used up, or another worker is ahead. Go on in a new invocation."""


class Interrupted(NamedTuple):
    """The code no longer fits the journal, or keeps killing the worker."""

    message: str
    operation: str | None = None
    raised: Failure | None = None
    """What the code now raises, if that is the reason."""


class Restarted(NamedTuple):
    input: Encoded
    busy_restarts: int
    read: frozenset[str]
    """The sort keys of the bookmarks whose answer the workflow has seen."""


class Finished(NamedTuple):
    output: Encoded


class Faulted(NamedTuple):
    error: Failure
    to_redo: Sequence[Operation] = ()
    """The failed operations that a retry must do again."""
    compensated: bool = False
    reopens: Callable[[Operation], bool] = lambda row: True
    """Whether a retry opens anew a wait that the fault cancels."""


class WasCancelled:
    pass


class Aborted(NamedTuple):
    """Storage failed, which is no fault of the run's. The wake fails, and is delivered again."""

    error: Exception


ReplayOutcome = Suspended | Yielded | Interrupted | Restarted | Finished | Faulted | WasCancelled | Aborted


class Halt(Abort):
    """Unwinds the workflow function. Not an Exception, so it passes through `except Exception`."""

    def __init__(self, outcome: ReplayOutcome) -> None:
        self.outcome = outcome
