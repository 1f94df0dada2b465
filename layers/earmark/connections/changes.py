"""Writing a connection. Every change of its state goes through `save`.

The whole row is replaced, on condition that it is unchanged. The same write sets its due time and its
listing, and a change of status is committed in one transaction with the outbox items that announce it.
"""

from collections.abc import Callable
from typing import TypeVar

from earmark.connections import lifetimes
from earmark.connections.records import (
    LANE,
    ConnectionRow,
    EnvironmentName,
    Status,
    active_listing,
    recovery_listing,
)
from earmark.core.clock import SECOND, Deadline
from earmark.outbox import commands, delivery, items, webhooks
from earmark.runtime import Runtime
from earmark.storage import due, listings
from earmark.storage.rows import FAILED_CALL, Contention, Transaction

T = TypeVar("T")

EVENT_TYPE = "Earmark.ConnectionChanged"
TRIES = 12


def revise(rt: Runtime, row: ConnectionRow, change: Callable[[], bool]) -> bool:
    """Apply `change` to the row and save it, starting over whenever another writer was first.

    If it no longer applies, `change` must leave the row alone and return False, and so does this.
    """
    for _ in range(TRIES):
        was = row.status
        if row.vanished or not change():
            return False
        if save(rt, row, was):
            return True
    raise Contention("A connection kept changing.")


def save(rt: Runtime, row: ConnectionRow, was: Status | None, along: Transaction | None = None) -> bool:
    """Save a row whose status was `was`. If another writer was first, reload it and return False."""
    as_read = row.unchanged if row.write_id else None
    if not row.environment_listed:
        EnvironmentName(EnvironmentName.of(row.tenant), row.address.environment).put()
    row.updated_at, row.environment_listed = rt.now(), True
    row.used_at = row.used_at or rt.now()  # Version 0.1.0 recorded no use. Assume one, to be safe.
    _set_index_keys(row)
    if row.status == was and along is None:
        return row.create(or_replace=as_read)

    transaction = (along or Transaction()).create(row, or_replace=as_read)
    announced = _announcements(rt, row, was) if row.status != was else []
    for item in announced:
        transaction.create(item)
    if not transaction.commit():
        row.reload()
        return False
    for item in announced:
        delivery.enqueue(rt, item)
    return True


def retry_until(deadline: Deadline, write: Callable[[], T]) -> T:
    """Retry a write beyond the SDK's own retries. For a provider's answer, which exists only in memory."""
    pause_seconds = 0.1
    while True:
        try:
            return write()
        except FAILED_CALL:
            if deadline.remaining_ms <= (pause_seconds + 0.5) * SECOND:
                raise
        deadline.clock.sleep(pause_seconds)
        pause_seconds = min(pause_seconds * 2, 1)


def _set_index_keys(row: ConnectionRow) -> None:
    row.need = row.due_shard = row.due_at = row.resends = row.list_shard = row.list_order = None
    if soonest := lifetimes.next_need(row):
        at_ms, row.need = soonest
        due.enter(row, LANE, at_ms)
    if row.status == Status.ACTIVE and row.provider:
        listings.enter(row, active_listing(row.provider), str(row.address))
    elif row.status == Status.RECOVERY_REQUIRED:
        listings.enter(row, recovery_listing(row.tenant), str(row.address))


def _announcements(rt: Runtime, row: ConnectionRow, was: Status | None) -> list[items.Item]:
    address = row.address
    payload = {
        "tenantId": address.tenant,
        "environment": address.environment,
        "connectionId": address.id,
        "provider": row.provider,
        "status": row.status.value,
        "previousStatus": was.value if was else None,
        "errorCode": row.error_code,
    }
    gates = [commands.OpenGate(gate=address.gate)] if was == Status.RECOVERY_REQUIRED else []
    announcements = webhooks.announcements(rt, address.tenant, EVENT_TYPE, payload)
    return [items.standalone(rt, address.tenant, command) for command in [*gates, *announcements]]
