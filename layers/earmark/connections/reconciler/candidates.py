"""Checking and processing a candidate, which is a row that the due index returned."""

from collections.abc import Callable
from enum import StrEnum

from earmark import telemetry
from earmark.connections import changes, lifetimes
from earmark.connections.oauth import refresh
from earmark.connections.reconciler import cleanup, revocation
from earmark.connections.records import CONNECTION_PREFIX, CandidateOutcome, ConnectionRow, Need
from earmark.core import bounds
from earmark.core.clock import DAY
from earmark.core.errors import Invalid
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.rows import Row

_REPORT_EVERY_MS = DAY

Endpoint = tuple[str, str]
"""A provider's name and a need: its token endpoint, or its revocation endpoint."""


class Refused(StrEnum):
    BLANK_ENVIRONMENT = "blank_scope"
    WRONG_ENVIRONMENT = "out_of_scope"
    NO_ID = "no_id"
    NOT_YET_DUE = "not_yet_due"
    UNREADABLE = "unreadable"


def is_environment_key(pk: str) -> bool:
    parts = pk.split("/")
    return len(parts) == 3 and parts[1] == "connections" and _is_id(parts[0]) and _is_id(parts[2])


def check(row: Row, now_ms: int) -> ConnectionRow | Refused:
    """Return the row if it is a well-formed connection and is due, or else the reason to refuse it."""
    if not isinstance(row, ConnectionRow) or row.created_in != row.pk:
        return Refused.WRONG_ENVIRONMENT
    if not row.sk.startswith(CONNECTION_PREFIX) or not _is_id(row.sk.removeprefix(CONNECTION_PREFIX)):
        return Refused.NO_ID
    return Refused.NOT_YET_DUE if row.due_at is None or row.due_at > now_ms else row


def endpoint(row: ConnectionRow) -> Endpoint | None:
    """The endpoint that processing this row may call."""
    calls = row.need == Need.OFFBOARDING or (row.need == Need.REFRESH and row.refreshable)
    return (row.provider, row.need) if calls and row.provider and row.need else None


def process(rt: Runtime, row: ConnectionRow) -> CandidateOutcome:
    """Do what the row is due for, and postpone it on failure. Raises only if postponing fails too."""
    if (work := _WORK.get(row.need or "")) is None:
        telemetry.log.error("candidate failed", error_code="unknown_candidate_kind")
        return postpone(rt, row)
    try:
        return work(rt, row)
    except Exception as error:
        telemetry.log_failure("candidate failed", error)
    if not row.reload():
        return CandidateOutcome.LOST_RACE
    # If the attempt left a lease behind, the row is already due at its end.
    return CandidateOutcome.RESCHEDULED if row.due_at is None or row.due_at > rt.now() else postpone(rt, row)


def postpone(rt: Runtime, row: ConnectionRow) -> CandidateOutcome:
    """Back off by moving only the due time, so that a caller can still refresh on demand."""
    pause_ms = lifetimes.jittered_backoff_ms(rt, (row.resends or 0) + 1)
    if row.unknown_since is not None:
        last_start, _ = lifetimes.resend_window(rt, row)
        if last_start > rt.now():  # Come back before the provider's grace ends.
            pause_ms = min(pause_ms, max(1, (last_start - rt.now()) // 2))
    return CandidateOutcome.RESCHEDULED.if_saved(due.postpone(row, rt.now() + pause_ms))


def requeue(rt: Runtime, row: ConnectionRow) -> CandidateOutcome:
    """Move the row behind its environment's other due rows, with no backoff."""
    return CandidateOutcome.RESCHEDULED.if_saved(due.postpone(row, rt.now()))


def _report_recovery(rt: Runtime, row: ConnectionRow) -> CandidateOutcome:
    """Report, once a day, that the connection needs a person to recover it."""
    if late := refresh.publish_late(rt, row):
        return late
    row.report_at = rt.now() + _REPORT_EVERY_MS
    if not changes.save(rt, row, row.status):
        return CandidateOutcome.LOST_RACE
    telemetry.log.warning("connection requires recovery", error_code=row.error_code)
    return CandidateOutcome.RECOVERY_REQUIRED


def _is_id(text: str) -> bool:
    try:
        bounds.check_id("", text)
    except Invalid:
        return False
    return True


_WORK: dict[str, Callable[[Runtime, ConnectionRow], CandidateOutcome]] = {
    Need.REFRESH: refresh.refresh,
    Need.EXPIRED_REFRESH: refresh.finish_expired,
    Need.RECOVERY: _report_recovery,
    Need.CLEANUP: cleanup.clean,
    Need.OFFBOARDING: revocation.advance,
}
