"""The ways in which one replay of a workflow can end."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from earmark.core.errors import Abort
from earmark.runs.journal import Operation
from earmark.values.codec.encoded import Encoded
from earmark.values.failures import Failure


class Suspended(NamedTuple):
    """Every branch waits."""

    wake_at: int | None = None
    """When a timer, or the end of a step's pause, lets one go on."""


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


class Finished(NamedTuple):
    output: Encoded


class Faulted(NamedTuple):
    error: Failure
    compensated: bool
    to_redo: Callable[[], Sequence[Operation]]
    """Gives the failed operations that a retry must do again, once all have their outcomes."""
    reopens: Callable[[Operation], bool]
    """Whether a retry opens anew an operation that the fault cancels."""


class WasCancelled:
    pass


class Aborted(NamedTuple):
    """Storage failed, which is no fault of the run's. The wake fails, and is delivered again."""

    error: Exception


Ending = Suspended | Yielded | Interrupted | Restarted | Finished | Faulted | WasCancelled | Aborted


class Halt(Abort):
    """Unwinds the workflow function. Not an Exception, so it passes through `except Exception`."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending
