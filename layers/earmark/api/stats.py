"""Counting the work that tenants have waiting. The counts come from indexes, which lag a little."""

from collections.abc import Sequence

from earmark.api.wire import Stats
from earmark.connections import inventory
from earmark.events import accepting
from earmark.messaging import dead_letters
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.due import Lane


def of(rt: Runtime, tenants: Sequence[str]) -> list[Stats]:
    """The backlog of each tenant. The due index is not keyed by tenant, so it is read once for all."""
    threads = rt.settings.batch_concurrency
    resumes, items = rt.concurrently(
        lambda lane: due.counts(lane, tenants), [Lane.RESUME, Lane.OUTBOX], threads
    )

    def backlog(tenant: str) -> Stats:
        return Stats(
            pending_resumes=resumes[tenant],
            queued_events=accepting.count(tenant),
            outbox_items=items[tenant],
            dead_letters=dead_letters.count(rt, tenant),
            connections_requiring_recovery=inventory.requiring_recovery(tenant).total(),
        )

    return rt.concurrently(backlog, tenants, threads)
