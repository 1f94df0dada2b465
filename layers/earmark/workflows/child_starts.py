"""Starts of children that have no outbox item, and how one that a dead worker left unmade is found.

Such a start is committed by the child's bookmark, which then has no marker, and the worker makes it next.
If it dies in between, its run is still due. Suspending stores how many of these starts are known to be
made, so a replay that finds more such bookmarks looks for their children, and starts the missing ones.
"""

from functools import cached_property

from earmark.core.runtime import Runtime
from earmark.outbox import delivery
from earmark.outbox.commands import Command
from earmark.runs import heads
from earmark.runs.heads import Head
from earmark.runs.operations import BookmarkKind, Operation
from earmark.workflows.journal import Journal


class ChildStarts:
    """Tracks which of a run's starts without an item are made, during one replay."""

    def __init__(self, journal: Journal) -> None:
        self._epoch, self._recorded = journal.head.epoch, journal.head.started_children
        # An item with a marker is an orphan of such a bookmark, and starts nothing.
        self._in_outbox = {item.owner_sk for item in journal.items if item.marker is None}
        self._found = [row for row in journal.operations.values() if _has_no_item(row)]
        self._made: set[str] = set()

    def is_missing(self, row: Operation) -> bool:
        """Whether a bookmark of the journal has a start that nobody has made."""
        return row.sk in self._missing and not row.closed

    def make(self, rt: Runtime, row: Operation, command: Command) -> None:
        """Start a stored bookmark's child. It may be a rival's bookmark, and that rival may be dead."""
        if not row.closed:
            delivery.without_item(rt, row, command)
        self._made.add(row.sk)

    def record(self) -> str | None:
        """What the head stores as the run suspends."""
        return self._label(len(self._made | ({row.sk for row in self._found} - self._missing)))

    @cached_property
    def _missing(self) -> set[str]:
        if self._label(len(self._found)) == self._recorded:
            return set()
        in_doubt = [row for row in self._found if not row.closed and row.sk not in self._in_outbox]
        keys = [(heads.partition_key(row.tenant, row.child_id or ""), heads.HEAD) for row in in_doubt]
        started = {child.id for child in Head.find_many(keys) if child.purged_at is None}
        # The query may have read a bookmark before its start was given up on, and its item after.
        again = Operation.find_many([(row.pk, row.sk) for row in in_doubt if row.child_id not in started])
        return {row.sk for row in again if not row.closed}

    def _label(self, count: int) -> str | None:
        return f"{self._epoch} {count}" if count else None


def _has_no_item(row: Operation) -> bool:
    return row.kind == BookmarkKind.CHILD and row.marker is None
