"""The marks of tenants that are being erased, or were lately. Whatever begins work for a tenant asks here.

All marks share a partition, which a process reads once a minute. So asking costs a live tenant no call.
"""

from earmark.core.clock import DAY, MINUTE
from earmark.core.errors import Gone
from earmark.runtime import Runtime
from earmark.storage.attributes import IntegerAttribute, optional
from earmark.storage.rows import SYSTEM, Key, Row

SEEN_WITHIN_MS = MINUTE
KEPT_MS = 30 * DAY

_MARKS = f"{SYSTEM}/erased"


class Mark(Row, discriminator="erasure-mark"):
    """The sort key is the tenant's id, and it holds nothing else of the tenant's."""

    began_at = IntegerAttribute()
    ended_at = optional(IntegerAttribute())


def key(tenant: str) -> Key:
    return _MARKS, tenant


def find(rt: Runtime, tenant: str) -> Mark | None:
    mark = Mark.find(*key(tenant))
    return None if mark is None or mark.expired(rt.now()) else mark


def is_marked(rt: Runtime, tenant: str) -> bool:
    """Whether to refuse the tenant's work. A new mark may be missed for a minute, but not its lifting."""
    read_at, marked = rt.cache.get(Mark, (0, frozenset()))
    if (now := rt.now()) - read_at >= SEEN_WITHIN_MS:
        marked = frozenset(item["sk"]["S"] for item in Mark.items(_MARKS, consistent_read=True))
        rt.cache[Mark] = now, marked
    return tenant in marked and find(rt, tenant) is not None


def refuse_if_marked(rt: Runtime, tenant: str) -> None:
    if is_marked(rt, tenant):
        raise Gone(f"The tenant {tenant!r} has been erased, or is being erased.", code="erased")


def under_way() -> set[str]:
    """The tenants whose erasure has not ended."""
    return {mark.sk for mark in Mark.partition(_MARKS) if mark.ended_at is None}


def lift(rt: Runtime, tenant: str) -> bool:
    """Open an erased tenant's id again, as a new key for it does. False while it is still being erased."""
    while (mark := find(rt, tenant)) and mark.ended_at is not None:
        mark.remove(mark.unchanged)
    return mark is None
