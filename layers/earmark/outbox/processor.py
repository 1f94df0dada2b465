"""The outbox processor: delivers the items that eager delivery left, a tenant at a time."""

from typing import cast

from earmark.messaging.sweeps import Outcome, Sweep, Tick
from earmark.outbox import delivery
from earmark.outbox.items import Item
from earmark.runtime import Runtime
from earmark.storage import leases
from earmark.storage.due import Lane
from earmark.storage.rows import Row


def run(rt: Runtime) -> dict[str, float]:
    tick = Tick("outbox")
    tick.sweep(
        rt,
        ITEMS,
        batch_size=rt.settings.outbox_batch_size,
        lease=lambda rt, tenant: leases.holding(rt, tenant, "outbox"),
    )
    return tick.end(rt)


def _process(rt: Runtime, row: Row) -> Outcome:
    return delivery.process(rt, cast(Item, row), may_call_out=False)


def _overdue_since(row: Row) -> int:
    item = cast(Item, row)
    return item.retry_at or item.created_at


ITEMS = Sweep(Lane.OUTBOX, (Item,), "outbox", _process, _overdue_since)
