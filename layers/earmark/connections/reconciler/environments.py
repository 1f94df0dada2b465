"""The reconciler's row for an environment: its lease, cursor and backoff. TTL removes an idle one."""

from collections.abc import Sequence

from pynamodb.attributes import UnicodeAttribute

from earmark.connections import lifetimes
from earmark.connections.records import VaultRow
from earmark.core.clock import DAY
from earmark.runtime import Runtime
from earmark.storage.attributes import IntegerAttribute, optional
from earmark.storage.due import Hit
from earmark.storage.rows import ttl_at

_SORT_KEY = "reconciler"


class EnvironmentRow(VaultRow, discriminator="scope"):
    """Saved only if it is unchanged, so a tick that has lost the lease cannot move the cursor."""

    cursor = optional(UnicodeAttribute())
    """The position of the last candidate of the last completed batch."""
    failures = IntegerAttribute(default=0)
    not_before = IntegerAttribute(default=0)
    lease_ends_at = IntegerAttribute(default=0)
    served_at = IntegerAttribute(default=0)
    """When a candidate was last processed. Opening a batch does not count."""


def load(keys: Sequence[str]) -> dict[str, EnvironmentRow]:
    return {row.pk: row for row in EnvironmentRow.find_many([(key, _SORT_KEY) for key in keys])}


def lease(rt: Runtime, key: str, known: EnvironmentRow | None) -> EnvironmentRow | None:
    """Lease the environment for one batch. Return None if another tick has it, or it is backing off."""
    row = known or EnvironmentRow(key, _SORT_KEY)
    for _ in range(2):
        if max(row.lease_ends_at, row.not_before) > rt.now():
            return None
        if row.expired(rt.now()):
            row.cursor, row.failures = None, 0
        row.lease_ends_at = rt.deadline.ends_ms
        if _save(rt, row):
            return row
    return None


def advance(rt: Runtime, row: EnvironmentRow, last: Hit | None) -> bool:
    """Release the lease after a completed batch, and move the cursor to `last`, or else to the start."""
    row.cursor, row.failures = position(last) if last else None, 0
    return release(rt, row)


def back_off(rt: Runtime, row: EnvironmentRow) -> bool:
    row.failures += 1
    row.not_before = rt.now() + lifetimes.backoff_ms(rt.settings, row.failures)
    return release(rt, row)


def release(rt: Runtime, row: EnvironmentRow) -> bool:
    row.lease_ends_at = 0
    return _save(rt, row)


def position(hit: Hit) -> str:
    return f"{hit.due_at:015d}/{hit.sk}"


def from_cursor(row: EnvironmentRow, hits: list[Hit]) -> list[Hit]:
    """Sort hits by position, starting after the cursor and wrapping round."""
    return sorted(hits, key=lambda hit: (position(hit) <= (row.cursor or ""), position(hit)))


def _save(rt: Runtime, row: EnvironmentRow) -> bool:
    row.ttl = ttl_at(max(rt.now(), row.not_before) + DAY)
    return row.create(or_replace=row.unchanged if row.write_id else None)
