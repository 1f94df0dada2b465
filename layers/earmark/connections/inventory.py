"""What a tenant has connected: its environments, their connections, and those that need recovery."""

from collections import Counter
from collections.abc import Iterator

from earmark.connections import records
from earmark.connections.records import CONNECTION_PREFIX, ConnectionRow, EnvironmentName
from earmark.connections.views import Connection, Environment, view
from earmark.core import bounds
from earmark.runtime import Runtime
from earmark.storage import listings
from earmark.storage.rows import Row

_FILTERED_READ = 1000
_AFTER_EVERY_ID = "~"


def connections(
    rt: Runtime,
    tenant: str,
    environment: str,
    *,
    status: str | None,
    prefix: str,
    cursor: str | None,
    size: int,
) -> tuple[list[Connection], str | None]:
    """Return one page of an environment's connections, by id, and the next page's cursor.

    The work is bounded, so with a rare `status` a page can be short, even empty, and still have a cursor.
    """
    bounds.check_id("The environment", environment)
    after = listings.read_cursor(cursor)[: bounds.ID_CHARACTERS] if cursor else ""
    batch = _FILTERED_READ if status else size + 1
    found: list[Connection] = []
    for read, row in enumerate(_rows(tenant, environment, batch, prefix, after), start=1):
        if status in (None, row.status) and not row.expired(rt.now()):
            if len(found) == size:
                return found, listings.write_cursor(found[-1].id)
            found.append(view(row))
        if status and read == _FILTERED_READ:
            return found, listings.write_cursor(row.address.id)
    return found, None


def environments(
    rt: Runtime, tenant: str, *, cursor: str | None, size: int
) -> tuple[list[Environment], str | None]:
    """Return one page of the environments that hold a connection, by name, and the next page's cursor."""
    after = listings.read_cursor(cursor) if cursor else ""
    # Version 0.1.0 wrote no names. Each of its connections writes one when it next changes.
    known = {"default", *(row.sk for row in EnvironmentName.partition(EnvironmentName.of(tenant)))}
    names = sorted(name for name in known if name > after)

    def holds_any(name: str) -> bool:
        return any(not row.expired(rt.now()) for row in _rows(tenant, name, batch=4))

    held = rt.concurrently(holds_any, names[:size], rt.settings.batch_concurrency)
    waiting = requiring_recovery(tenant)
    found = [
        Environment(name=name, recovery_required=waiting[records.environment_key(tenant, name)])
        for name, holds in zip(names, held, strict=False)
        if holds
    ]
    return found, listings.write_cursor(names[size - 1]) if len(names) > size else None


def requiring_recovery(tenant: str) -> Counter[str]:
    """Count the connections that are `RecoveryRequired`, by their environment's key. The index lags."""
    return Counter(pk for pk, _ in listings.keys(ConnectionRow, records.recovery_listing(tenant)))


def _rows(
    tenant: str, environment: str, batch: int, prefix: str = "", after: str = ""
) -> Iterator[ConnectionRow]:
    first, last = max(prefix, after), prefix + _AFTER_EVERY_ID
    if first > last:
        return
    for item in ConnectionRow.items(
        records.environment_key(tenant, environment),
        range_key_condition=Row.sk.between(CONNECTION_PREFIX + first, CONNECTION_PREFIX + last),
        consistent_read=True,
        limit=batch,
    ):
        if item["sk"]["S"] != CONNECTION_PREFIX + after:
            yield ConnectionRow.decode(item)
