"""`ctx.timer` and `ctx.sleep`. The time is no argument, so changing a delay interrupts no run."""

from datetime import datetime, timedelta
from typing import cast

from earmark.core.errors import Invalid
from earmark.outbox import cancelling
from earmark.replay.futures import OperationFuture
from earmark.replay.operations import bookmarks
from earmark.replay.replay import Replay, Site
from earmark.runs import entries
from earmark.values.codec import ANY_PAYLOAD


class TimerFuture(OperationFuture):
    def __init__(self, replay: Replay, site: Site, until: timedelta | datetime | None) -> None:
        if site.operation is None:
            now = replay.now()
            replay.open(site, deadline=now + max(0, bookmarks.delay_ms(until, now) or 0))
        super().__init__(replay, site, ANY_PAYLOAD)
        opening = cast(entries.Timer, self.operation.opening)
        self.deadline = opening.deadline
        if not self.operation.closed:
            replay.waits.watch_timer(opening)

    def _cancel(self) -> None:
        self.replay.close(cancelling.cancelled(self.operation, self.replay.now(), stopped=self.stopped))


def start(replay: Replay, until: timedelta | datetime) -> TimerFuture:
    if until is None:
        raise Invalid("A timer needs a timedelta or a datetime.")
    return TimerFuture(replay, replay.site(entries.Timer, "timer"), until)
