"""One module for each kind of operation: its `Kind`, and the function behind its method of `Context`.

`kinds.load` imports those in `__all__`, and they are attributes of this package from then on.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from earmark.workflows.operations import (
        all_of,
        branch,
        child,
        event,
        hold,
        mapping,
        race,
        restart,
        send,
        step,
        task,
        timer,
        value,
    )

__all__ = [
    "all_of",
    "branch",
    "child",
    "event",
    "hold",
    "mapping",
    "race",
    "restart",
    "send",
    "step",
    "task",
    "timer",
    "value",
]
