"""The bookmark queue processor: resumes, deadlines and events whose messages did not get through.

A resume leaves the queue when the run's worker has dealt with it, and at no other time. One that
could not be applied yet is resent, for as long as it takes.
"""

from typing import cast

from earmark.background import timers
from earmark.bookmarks.bookmark import Bookmark
from earmark.core.clock import MINUTE
from earmark.events import matching
from earmark.events.batch_rows import BatchRow, Cut, Member, Tally
from earmark.events.queued_events import QueuedEvent
from earmark.limits import sweep as limits
from earmark.messaging import backlogs, queues, room
from earmark.messaging.sweeps import Outcome, Sweep, Tick
from earmark.runs import heads, pauses
from earmark.runs.heads import Head
from earmark.runs.pauses import Pause
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.due import Lane
from earmark.storage.rows import Row
from earmark.upgrade import events as earlier_events

_GRACE_FOR_EACH_WAKE_MS = 100
_LONGEST_GRACE_MS = 5 * MINUTE


def run(rt: Runtime) -> dict[str, float]:
    """One tick. Each job gets a share of the time left, so that the last runs however busy the first is."""
    tick, size = Tick("bookmarks"), rt.settings.bookmark_batch_size
    woken: set[str] = set()
    grace_ms = _grace_ms(rt)

    def share(fraction: float) -> Runtime:
        return rt.until(rt.deadline.share(fraction))

    def resume(rt: Runtime, row: Row) -> Outcome:
        return _resend(rt, row, woken, grace_ms)

    resumes = Sweep(Lane.RESUME, (Head, Bookmark), "bookmarks", resume, _waiting_since, spreads=False)
    tick.sweep(share(1 / 3), resumes, batch_size=size, grace_ms=grace_ms, select=backlogs.not_set_aside(rt))
    tick.sweep(share(1 / 3), TIMERS, batch_size=size)
    with tick.containing():
        timers.look_ahead(share(1 / 2))
    with tick.containing():
        if limits.is_needed(rt):
            tick.sweep(share(1 / 3), limits.LIMITS, batch_size=size)
    tick.sweep(rt, EVENTS, batch_size=size)
    return tick.end(rt)


def process(rt: Runtime, row: Row) -> Outcome:
    rt = rt.serving(row.tenant)
    if isinstance(row, Pause):
        return pauses.wake_runs(rt, row)
    if isinstance(row, BatchRow):
        from earmark.events import cutting  # Here, so that an app without batches does not load it.

        return cutting.process(rt, row)
    if not isinstance(row, QueuedEvent):
        return timers.fire(rt, row)
    with room.taken_for(rt, row.payload) as fits:
        if fits:
            return earlier_events.convert(rt, row) or matching.match(rt, row)
    queues.notify(rt, row.pk, row.sk)
    return Outcome.DEFERRED


TIMERS = Sweep(Lane.TIMER, (Head, Bookmark, Pause, Tally), "bookmarks", process)
EVENTS = Sweep(Lane.EVENT, (QueuedEvent, Member, Cut), "bookmarks", process)


def _grace_ms(rt: Runtime) -> int:
    """How much longer to wait before resending a wake, given the queue's backlog.

    Behind one a wake is more likely late than lost, and resending would double it. The bound keeps
    a queue that never empties from putting off a lost wake for ever.
    """
    return min(queues.waiting_wakes(rt) * _GRACE_FOR_EACH_WAKE_MS, _LONGEST_GRACE_MS)


def _resend(rt: Runtime, row: Row, woken: set[str], grace_ms: int) -> Outcome:
    """Wake the run again, once a tick: a replay sees all of its rows."""
    if row.pk not in woken and heads.find(row.tenant, heads.instance_id_of(row.pk)) is None:
        due.clear(row)
        return Outcome.ORPHANED
    # The sweep adds the grace again, and the alarm needs to hear of a stuck resume every five minutes.
    still_due = due.back_off(row, rt.now() - grace_ms, max(rt.settings.resend_after_ms, grace_ms))
    if still_due and row.pk not in woken:
        if not queues.wake(rt, row, resent=True):
            return Outcome.FAILED
        woken.add(row.pk)
    return Outcome.DELIVERED


def _waiting_since(row: Row) -> int:
    """When the need arose. The due time does not tell, since resending moves it."""
    if isinstance(row, Head):
        return row.updated_at
    bookmark = cast(Bookmark, row)
    return bookmark.closed_at or bookmark.deadline or bookmark.due_at or 0
