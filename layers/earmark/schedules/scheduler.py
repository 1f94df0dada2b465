"""The sweep of the schedules whose slot has come."""

from typing import cast

from earmark.messaging.sweeps import Outcome, Sweep, Tick
from earmark.runtime import Runtime
from earmark.schedules import declared, own
from earmark.schedules.cursors import Cursor
from earmark.storage.due import Lane
from earmark.storage.rows import Row

_BATCH = 50


def run(rt: Runtime) -> None:
    tick = Tick("schedules", reports_when_idle=False)
    with tick.containing():
        declared.enter(rt.until(rt.deadline.share(1 / 2)), tick)
    tick.sweep(rt, SCHEDULES, batch_size=_BATCH)
    tick.end(rt)


def _process(rt: Runtime, row: Row) -> Outcome:
    if isinstance(row, own.Schedule):
        return own.fire(rt, row)
    if isinstance(row, declared.Starts):
        return declared.start_stored(rt, row)
    return declared.fire(rt, cast(Cursor, row))


SCHEDULES = Sweep(Lane.SCHEDULE, (Cursor, own.Schedule, declared.Starts), "schedules", _process)
