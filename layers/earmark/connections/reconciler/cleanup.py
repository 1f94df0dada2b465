"""Deleting the generations that are no longer needed."""

from earmark.connections import changes
from earmark.connections.oauth import offboarding, refresh
from earmark.connections.records import CandidateOutcome, ConnectionRow, Generation
from earmark.connections.vault import replacing
from earmark.core.clock import DAY
from earmark.runtime import Runtime
from earmark.storage.rows import ttl_at

DISCONNECTED_SHOWN_MS = 30 * DAY


def clean(rt: Runtime, row: ConnectionRow) -> CandidateOutcome:
    if late := refresh.publish_late(rt, row):
        return late
    stored = row.stored_generations()
    replacing.forget_expired(row, rt.now())
    # The current generation's number never falls, so this is safe even if the row is out of date.
    floor = row.generation or row.revoke_from or 0
    unrevoked = [item for item in stored if row.awaits_revocation(item.number)]
    kept = unrevoked + [item for item in stored if row.replaced_consent(item.number)]
    obsolete = [item for item in stored if item.number < floor and item not in kept]
    Generation.remove_many((item.pk, item.sk) for item in obsolete)

    now = rt.now()
    row.cleanup_at = None
    if row.offboarded_at is not None and row.revoke_from is not None:
        writers_end_at = row.offboarded_at + rt.settings.writer_lifetime_ms
        if unrevoked:
            offboarding.schedule_revocation(row, now)  # A slow refresh staged these after the erasure.
        elif now < writers_end_at:
            row.cleanup_at = writers_end_at
        else:
            row.revoke_from = None
            if row.generation is None:
                row.ttl = ttl_at(now + DISCONNECTED_SHOWN_MS)
    return CandidateOutcome.DONE.if_saved(changes.save(rt, row, row.status))
