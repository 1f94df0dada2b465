"""The ids of tenants that are being erased, or were lately. Whatever begins work for a tenant asks here.

Their rows share a partition, which a process reads once a minute. So asking costs a live tenant no call.
"""

from earmark.core.clock import DAY, MINUTE
from earmark.core.errors import Gone
from earmark.runtime import Runtime
from earmark.storage.attributes import IntegerAttribute, optional
from earmark.storage.rows import SYSTEM, Key, Row

SEEN_WITHIN_MS = MINUTE
KEPT_MS = 30 * DAY

_PARTITION = f"{SYSTEM}/erased"


class ClosedId(Row, discriminator="erasure-mark"):
    """The sort key is the tenant's id, and it holds nothing else of the tenant's."""

    began_at = IntegerAttribute()
    ended_at = optional(IntegerAttribute())


def key(tenant: str) -> Key:
    return _PARTITION, tenant


def find(rt: Runtime, tenant: str) -> ClosedId | None:
    row = ClosedId.find(*key(tenant))
    return None if row is None or row.expired(rt.now()) else row


def is_closed(rt: Runtime, tenant: str) -> bool:
    """Whether to refuse the tenant's work. A closing may be missed for a minute, but no reopening."""
    read_at, closed = rt.cache.get(ClosedId, (0, frozenset()))
    if (now := rt.now()) - read_at >= SEEN_WITHIN_MS:
        closed = frozenset(item["sk"]["S"] for item in ClosedId.items(_PARTITION, consistent_read=True))
        rt.cache[ClosedId] = now, closed
    return tenant in closed and find(rt, tenant) is not None


def refuse_if_closed(rt: Runtime, tenant: str) -> None:
    if is_closed(rt, tenant):
        raise Gone(f"The tenant {tenant!r} has been erased, or is being erased.", code="erased")


def being_erased() -> set[str]:
    """The tenants whose erasure has not ended."""
    return {row.sk for row in ClosedId.partition(_PARTITION) if row.ended_at is None}


def reopen(rt: Runtime, tenant: str) -> bool:
    """Open an erased tenant's id again, as a new key for it does. False while it is still being erased."""
    while (row := find(rt, tenant)) and row.ended_at is not None:
        row.remove(row.unchanged)
    return row is None
