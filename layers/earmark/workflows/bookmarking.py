"""Opening a bookmark: what tasks, event waits, timers and children have in common."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from earmark.bookmarks import tasks, timers
from earmark.core.clock import milliseconds, to_ms
from earmark.core.errors import Invalid
from earmark.core.telemetry import log_outcome
from earmark.outbox.commands import Command
from earmark.runs.operations import Operation, State
from earmark.storage import due
from earmark.storage.due import Lane
from earmark.workflows.replay import Replay, Site

# Past this many open bookmarks it is a fan-out, and the rest wake the run only if it asks them to.
_QUIET_FROM = 4


def draft(replay: Replay, site: Site, until: timedelta | datetime | None, **fields: Any) -> Operation:
    """The row for a new bookmark that expires at or after `until`, not yet stored."""
    if isinstance(until, datetime) and until.utcoffset() is None:
        raise Invalid("The datetime needs a time zone. ctx.now() has one.")
    row = replay.draft(site, State.OPEN, quiet=site.branch.open_bookmarks >= _QUIET_FROM or None, **fields)
    if isinstance(until, datetime):
        row.expires_at = to_ms(until)
    elif until is not None:
        row.expires_at = row.created_at + span_ms("A timeout or delay", until)
    return row


def commit(replay: Replay, site: Site, row: Operation, commands: Sequence[Command] = ()) -> Operation:
    """Store a new bookmark, send its commands, and arrange for its deadline."""
    deadline = tasks.deadline_of(row, row.created_at)
    if deadline is not None and not row.closed:
        row.deadline = deadline
        due.mark(row, Lane.TIMER, deadline)
    replay.commit(site, row, commands)
    timers.notify_at_deadline(replay.rt, row)
    opened = {"operation": row.name, "operation_id": row.child_id or row.id}
    log_outcome(f"{row.kind} opened", routine=bool(row.child_id), **opened)  # A child logs its own start.
    return row


def span_ms(what: str, span: object) -> int:
    if not isinstance(span, timedelta):
        raise Invalid(f"{what} must be a timedelta, not {type(span).__name__}.")
    return max(0, milliseconds(span))
