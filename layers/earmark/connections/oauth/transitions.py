"""What each outcome of a refresh does to a connection. These change the row in memory and write nothing."""

import json

from earmark.connections import lifetimes, scopes
from earmark.connections.oauth.replies import Failure
from earmark.connections.records import ClientOwner, Code, ConnectionRow, Generation, Status
from earmark.core.clock import DAY
from earmark.runtime import Runtime
from earmark.values import jsontext

_LONGEST_REFUSAL_MS = DAY


def may_publish(row: ConnectionRow, number: int, now_ms: int) -> bool:
    """Whether a generation may become current: it is newer, and no later refresh holds the lease."""
    newest = row.generation is not None and number > row.generation
    return newest and (number == row.fence or not row.refreshing(now_ms))


def publish(rt: Runtime, row: ConnectionRow, generation: Generation) -> None:
    row.generation, row.status = generation.number, Status.ACTIVE
    if generation.rotated:
        row.record_import_spent()
    row.cleanup_at = row.cleanup_at or rt.now() + rt.settings.writer_lifetime_ms
    row.phase = row.call_started_at = row.unknown_since = row.report_at = row.error_code = None
    row.refused_since = None
    _take_news(row, dict(generation.news or {}))
    if generation.renewed:
        row.failures, row.not_before, row.refreshed_at = 0, 0, generation.issued_at
        lifetimes.plan(rt.settings, row, generation)
    else:
        fail(rt, row, Failure(Code.NO_ACCESS_TOKEN))


def news(row: ConnectionRow, said: dict[str, object]) -> dict[str, object]:
    """What a refresh's answer changes in the connection's metadata and scopes. Usually nothing."""
    same_scopes = scopes.split(said.get("scope")) == scopes.held(row)
    known = json.loads(row.metadata) | {"scope": said.get("scope") if same_scopes else None}
    return {name: value for name, value in said.items() if known.get(name) != value}


def _take_news(row: ConnectionRow, changed: dict[str, object]) -> None:
    metadata = json.loads(row.metadata)
    if granted := scopes.split(changed.get("scope")):
        row.scopes = " ".join(granted)
    if "scope" not in metadata or not row.from_code_flow:
        changed.pop("scope", None)  # Only the code flow adds it. After an import it is the caller's own.
    if changed:
        row.metadata = jsontext.dump(metadata | changed).decode()


def fail(rt: Runtime, row: ConnectionRow, failure: Failure) -> None:
    """End the refresh, keep the stored tokens, and either plan a retry or require recovery."""
    now = rt.now()
    if failure.unknown and row.unknown_since is None and row.client is None:
        row.unknown_since = row.call_started_at
    row.phase = row.call_started_at = None
    row.failures += 1
    if failure.refused or failure.presumed:
        row.refused_since = row.refused_since or now
    if cause := _why_to_reconnect(row, failure, now):
        require_recovery(rt, row, cause)
        return
    row.error_code = failure.code if row.unknown_since is None else Code.REFRESH_OUTCOME_UNKNOWN
    # A refresh that a caller asked for stays due, however long the old token has left.
    row.refresh_at = now if row.refresh_at is None else min(row.refresh_at, now)
    pause_ms = lifetimes.jittered_backoff_ms(rt, row.failures)
    if row.unknown_since is not None:
        last_start, _ = lifetimes.resend_window(rt, row)
        if now + failure.retry_after_ms >= last_start:
            require_recovery(rt, row, Code.REFRESH_OUTCOME_UNKNOWN)
        elif failure.code == Code.PROVIDER_UNREACHABLE and row.failures == 1:
            pause_ms = 0  # One lost reply says little about the provider, and the grace is short.
        else:
            pause_ms = min(pause_ms, max(1, (last_start - now) // 2))
    row.not_before = now + max(pause_ms, failure.retry_after_ms)


def _why_to_reconnect(row: ConnectionRow, failure: Failure, now_ms: int) -> Code | None:
    tenants_fault = failure.code == Code.INVALID_CLIENT and row.client == ClientOwner.TENANT
    if failure.code == Code.INVALID_GRANT or tenants_fault:
        return failure.code
    refused = failure.refused or failure.presumed
    refused_for_long = refused and now_ms >= (row.refused_since or now_ms) + _LONGEST_REFUSAL_MS
    still_refused = row.error_code == Code.REFRESH_REFUSED and row.unknown_since is None
    return Code.REFRESH_REFUSED if refused_for_long or still_refused else None


def clear_doubt(row: ConnectionRow) -> None:
    """Undo an unknown outcome, once the call is known not to have spent the refresh token."""
    row.unknown_since = row.report_at = row.error_code = None
    row.status, row.not_before = Status.ACTIVE, 0


def require_recovery(rt: Runtime, row: ConnectionRow, code: Code) -> None:
    if row.status != Status.RECOVERY_REQUIRED:
        row.status, row.report_at = Status.RECOVERY_REQUIRED, rt.now()
    row.error_code = code
