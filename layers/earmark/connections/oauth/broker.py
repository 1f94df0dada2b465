"""Refresh on demand: one caller does it, and the others wait for that result.

The worker's role can neither write a connection nor decrypt a refresh token, so it asks the token
broker function. No secret is in the request or the answer: the caller reads the vault again.
"""

import json
from collections.abc import Mapping
from typing import Any

from earmark import telemetry
from earmark.connections import changes, lifetimes, records
from earmark.connections.oauth import refresh
from earmark.connections.records import Address, CandidateOutcome, Code, ConnectionRow, Status
from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import SECOND
from earmark.core.errors import Conflict, Invalid, Refusal, Unavailable
from earmark.runtime import Runtime

_LONGEST_WAIT_MS = 22 * SECOND
_ROUNDS = 8
_RECOVERABLE = (Code.REFRESH_OUTCOME_UNKNOWN, Code.REFRESH_REFUSED)


def renew(rt: Runtime, address: Address, generation: int) -> None:
    """Refresh if that generation is still current and not backing off, or wait for whoever is doing so.

    Either way, record that the connection is in use.
    """
    give_up_at = rt.now() + _LONGEST_WAIT_MS
    for _ in range(_ROUNDS):
        row = _wait_for_refresh(rt, address, generation, give_up_at)
        if row.generation != generation or row.refreshing(rt.now()):
            _record_use(rt, row)
            return
        row.used_at = rt.now()  # Saved with whatever follows.
        if row.phase is not None:
            refresh.finish_expired(rt, row)
            continue
        if row.status != Status.ACTIVE or row.not_before > rt.now():
            return
        if refresh.refresh(rt, row) in (CandidateOutcome.REFRESHED, CandidateOutcome.OUT_OF_TIME):
            return


def ask(rt: Runtime, address: Address, generation: int) -> None:
    """Have the token broker function call `renew`, or call it here if there is no such function."""
    if not rt.settings.token_broker_function:
        renew(rt, address, generation)
        return
    request = {
        "tenant": address.tenant,
        "environment": address.environment,
        "connection": address.id,
        "generation": generation,
    }
    try:
        reply = rt.aws.client("lambda").invoke(
            FunctionName=rt.settings.token_broker_function, Payload=json.dumps(request).encode()
        )
        reply["Payload"].read()
    except AWS_ERRORS as error:
        telemetry.log_failure("the token broker could not be invoked", error)
    else:
        if reply.get("FunctionError"):
            telemetry.log.error("the token broker failed")


def serve(rt: Runtime, event: Mapping[str, Any]) -> dict[str, str]:
    """Handle one invocation of the token broker function."""
    try:
        address = Address(event.get("tenant", ""), event.get("environment", ""), event.get("connection", ""))
        if not isinstance(generation := event.get("generation"), int):
            raise Invalid("The generation must be a whole number.")
        renew(rt, address, generation)
        return {"status": records.get(address, rt.now()).status.value}
    except Refusal as refusal:
        return {"code": refusal.code, "detail": refusal.detail}
    except Exception as error:
        # Lambda would log the exception's text, and return it.
        telemetry.log_failure("refresh on demand failed", error)
        raise Unavailable("The refresh failed. The token broker's log has the cause.") from None


def recover(rt: Runtime, address: Address) -> ConnectionRow:
    """Send a refresh token that may be spent or dead once more, at an operator's request."""
    row = records.get(address, rt.now())
    if row.status == Status.ACTIVE:
        return row
    if row.status == Status.DISCONNECTED or row.error_code not in _RECOVERABLE:
        cause = row.error_code or "it is disconnected"
        raise Conflict(
            f"Only an unknown outcome or refusal can be recovered from. Reconnect {address.id!r}: {cause}."
        )
    if row.phase is not None and not row.refreshing(rt.now()):
        refresh.finish_expired(rt, row)
    if row.phase is None and row.status == Status.RECOVERY_REQUIRED:
        refresh.refresh(rt, row, force=True)
    row = _wait_for_refresh(rt, address, row.generation, rt.now() + _LONGEST_WAIT_MS)
    if row.status == Status.ACTIVE:
        return row
    if row.error_code == Code.REFRESH_OUTCOME_UNKNOWN:
        raise Unavailable("The provider gave no usable answer, so the outcome is still unknown.")
    cause = row.error_code or "it was disconnected meanwhile"
    raise Conflict(f"The connection {address.id!r} must be reconnected: {cause}.", code="recovery_required")


def _record_use(rt: Runtime, row: ConnectionRow) -> None:
    def change() -> bool:
        if news := lifetimes.use_is_news(row, rt.now()):
            row.used_at = rt.now()
        return news

    changes.revise(rt, row, change)


def _wait_for_refresh(
    rt: Runtime, address: Address, generation: int | None, give_up_at: int
) -> ConnectionRow:
    """Poll the connection until nobody is refreshing that generation, or time runs out."""
    pause_seconds = 0.02
    while True:
        row = records.get(address, rt.now())
        if row.generation != generation or not row.refreshing(rt.now()):
            return row
        if rt.now() >= give_up_at or rt.deadline.near:
            return row
        rt.clock.sleep(pause_seconds)
        pause_seconds = min(pause_seconds * 1.5, 0.5)
