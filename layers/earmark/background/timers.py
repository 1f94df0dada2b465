"""Deadlines: a bookmark's, and a suspended run's. A delayed notice or the due index brings them here."""

from itertools import takewhile

from earmark.bookmarks import closing
from earmark.bookmarks.bookmark import Bookmark
from earmark.core.clock import SECOND
from earmark.events import deadlines
from earmark.messaging import queues
from earmark.messaging.sweeps import Outcome
from earmark.runs import transitions
from earmark.runs.heads import Head
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.due import Lane
from earmark.storage.rows import Row

_CLOCK_SKEW_MS = 10 * SECOND


def fire(rt: Runtime, row: Row) -> Outcome:
    """Act on a deadline that has passed. If a heartbeat has moved it, or this clock is behind, come back."""
    if isinstance(row, Head) and row.wake_at is not None and due.lane_of(row) == Lane.TIMER:
        if row.wake_at <= rt.now():
            return Outcome.DELIVERED if transitions.wake_for_timer(rt, row) else Outcome.DEFERRED
        if row.wake_at - rt.now() <= _CLOCK_SKEW_MS:  # A later time has a notice of its own.
            queues.notify(rt, row.pk, row.sk, at_ms=row.wake_at)
    elif isinstance(row, Bookmark):
        if row.overdue(rt.now()) and deadlines.expire(rt, row):
            return Outcome.DELIVERED
        if not row.vanished:
            closing.notify_at_deadline(rt, row)
    return Outcome.DEFERRED


def look_ahead(rt: Runtime) -> None:
    """Send the messages for deadlines that were too far off for SQS when they were set.

    It looks two ticks ahead, so that one late tick makes no timer late.
    """
    now = rt.now()
    horizon_ms = min(queues.MAX_DELAY_MS, int(2 * rt.settings.tick_seconds * SECOND))
    coming = due.scan(Lane.TIMER, now + horizon_ms, after_ms=now)
    queues.hand_over(rt, Lane.TIMER, takewhile(lambda _: not rt.deadline.near, coming))
