"""The delivery queue's consumer. A message names rows, and they say what is to be done."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from earmark import received, telemetry
from earmark.background import bookmark_queue as bookmarks
from earmark.messaging import batches
from earmark.messaging.messages import Notice, Page
from earmark.messaging.sweeps import Outcome, Sweep, Tick
from earmark.outbox import delivery
from earmark.outbox.items import Item
from earmark.runs import heads
from earmark.runtime import Runtime
from earmark.storage.rows import Row
from earmark.tenants import closed_ids


def handle_batch(rt: Runtime, event: Mapping[str, Any], sweeps: Sequence[Sweep]) -> dict[str, Any]:
    """`sweeps` are those whose pages may come. A later version's lanes are left due, for that version."""
    handle = partial(_handle, {sweep.lane: sweep for sweep in sweeps})
    queue_url, concurrency = rt.settings.delivery_queue_url, rt.settings.batch_concurrency
    return batches.process(rt, event, handle, queue_url=queue_url, concurrency=concurrency)


def _handle(sweeps: Mapping[str, Sweep], rt: Runtime, record: batches.Record) -> None:
    message = received.message_in(record)
    if closed_ids.is_closed(rt, message.tenant):
        return
    with telemetry.bound(tenant_id=message.tenant):
        if isinstance(message, Notice):
            _process_row(rt, message)
        elif isinstance(message, Page) and (sweep := sweeps.get(message.lane)):
            Tick(sweep.component).process_page(rt, sweep, message)


def _process_row(rt: Runtime, notice: Notice) -> None:
    instance_id = heads.instance_id_of(notice.pk) if "/run/" in notice.pk else None
    with telemetry.bound(instance_id=instance_id, request_id=notice.request_id):
        row = Row.find(notice.pk, notice.sk, Item, *bookmarks.TIMERS.kinds, *bookmarks.EVENTS.kinds)
        if isinstance(row, Item):
            _count(rt, "outbox", delivery.process(rt, row, may_call_out=True))
        elif row is not None:
            _count(rt, "bookmarks", bookmarks.process(rt, row))


def _count(rt: Runtime, component: str, outcome: Outcome) -> None:
    if outcome is not Outcome.DEFERRED:
        telemetry.emit(rt.settings, component, {outcome: 1})
