"""Leases: one holder at a time, until an expiry, with a fencing number that only grows."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from earmark.core.clock import DAY
from earmark.runtime import Runtime
from earmark.storage.attributes import IntegerAttribute
from earmark.storage.rows import FAILED_CALL, Row, ttl_at


class Lease(Row, discriminator="lease"):
    fence = IntegerAttribute()
    expires_at = IntegerAttribute()


def acquire(rt: Runtime, tenant: str, name: str, until_ms: int) -> Lease | None:
    """The lease, or None at once if another holds it."""
    now = rt.now()
    pk, sk = f"{tenant}/lease/{name}", "lease"
    last = Lease.find(pk, sk)
    if last and last.expires_at > now:
        return None
    # Never below the time, so that it still grows after TTL has removed the row.
    fence = max(now, last.fence + 1 if last else 0)
    lease = Lease(pk, sk, fence=fence, expires_at=until_ms, ttl=ttl_at(until_ms + DAY))
    return lease if lease.create(or_replace=last.unchanged if last else None) else None


def release(lease: Lease) -> None:
    """Give a lease up, if possible: it expires anyway. The fence keeps a late holder from ending the next."""
    with suppress(*FAILED_CALL):
        lease.amend([Lease.expires_at.set(0)], Lease.fence == lease.fence)


@contextmanager
def holding(rt: Runtime, tenant: str, name: str) -> Iterator[Lease | None]:
    """A lease for at most the rest of this invocation."""
    lease = acquire(rt, tenant, name, rt.deadline.ends_ms)
    try:
        yield lease
    finally:
        if lease:
            release(lease)
