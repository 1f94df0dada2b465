"""Reading connections and their access tokens. Nothing here writes, or decrypts a refresh token."""

import hmac
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from earmark import telemetry
from earmark.connections import lifetimes, records
from earmark.connections.records import Address, Code, ConnectionRow, Generation, Status
from earmark.connections.vault import encryption
from earmark.connections.views import Connection, view
from earmark.core.clock import SECOND
from earmark.core.errors import Conflict, GateClosed, Invalid, RetryAfter, Unavailable
from earmark.runtime import Runtime
from earmark.storage import listings
from earmark.storage.rows import FAILED_CALL

Renew = Callable[[Runtime, Address, int], None]
"""Records that the connection is in use, and refreshes it if the given generation is the current one."""

_RECOVERY_REQUIRED = "recovery_required"
_READS = 4
_NO_GENERATION = 0
_RETRY_SECONDS = 5


@dataclass(frozen=True)
class Token:
    value: str = field(repr=False)
    expires_at: int | None


def access_token(
    rt: Runtime, tenant: str, environment: str, connection_id: str, rejected: str | None = None
) -> str:
    """Get a token for a step, which waits and uses no attempt during an outage or until a reconnect."""
    address = Address(tenant, environment, connection_id)

    def is_open() -> bool:
        row = records.find(address, rt.now())
        return row is None or row.status != Status.RECOVERY_REQUIRED

    try:
        return token(rt, address, rejected, _ask_broker).value
    except Unavailable as refusal:
        raise RetryAfter(refusal.retry_after_seconds or _RETRY_SECONDS) from None
    except Conflict as refusal:
        if refusal.code == _RECOVERY_REQUIRED:
            raise GateClosed(address.gate, refusal.detail, is_open) from None
        raise


def describe(rt: Runtime, tenant: str, environment: str, connection_id: str) -> Connection:
    return view(records.get(Address(tenant, environment, connection_id), rt.now()))


def active(rt: Runtime, provider: str, after: str | None) -> Iterator[tuple[str, str, str, str]]:
    """Yield the position, tenant, environment and id of the provider's active connections, in order."""
    cursor = listings.write_cursor(after) if after else None
    while True:
        rows, cursor = listings.page(ConnectionRow, records.active_listing(provider), cursor=cursor, size=100)
        for row in rows:
            if row.status == Status.ACTIVE and row.provider == provider and row.list_order:
                yield row.list_order, row.tenant, row.address.environment, row.address.id
        if cursor is None:
            return


def token(rt: Runtime, address: Address, rejected: str | None, renew: Renew) -> Token:
    """Return a valid access token other than `rejected`, calling `renew` at most once."""
    if rejected is not None and not isinstance(rejected, str):
        raise Invalid(f"`rejected` must be the token that was rejected, not a {type(rejected).__name__}.")
    row = records.get(address, rt.now())
    asked_about = None
    for _ in range(_READS):
        _refuse_if_ended(row)
        if generation := row.find_generation(row.generation):
            # A provider may renew a token by issuing the same one again.
            renewed = asked_about not in (None, row.generation) and generation.renewed
            usable = _usable(rt, row, generation, None if renewed else rejected)
            fresh = row.stale_at is None or rt.now() < row.stale_at
            may_renew = row.status == Status.ACTIVE and row.not_before <= rt.now() and asked_about is None
            if usable and (fresh or not may_renew or row.refreshing(rt.now())):
                if asked_about is None and lifetimes.use_is_news(row, rt.now()):
                    _try_renewing(rt, address, _NO_GENERATION, renew)
                return usable
            if not may_renew:
                break
            asked_about = generation.number
            _try_renewing(rt, address, asked_about, renew)
        # Read again after a renewal, or if the generation was replaced and deleted since the last read.
        row = records.get(address, rt.now())
    if row.status == Status.RECOVERY_REQUIRED:
        raise _must_reconnect(row)
    pause_ms = row.not_before - rt.now()
    raise Unavailable(
        f"The connection {address.id!r} has no valid access token at the moment "
        f"({row.error_code or 'its refresh has not finished'}).",
        retry_after_seconds=math.ceil(pause_ms / SECOND) if pause_ms > 0 else _RETRY_SECONDS,
    )


def _try_renewing(rt: Runtime, address: Address, generation: int, renew: Renew) -> None:
    try:
        renew(rt, address, generation)
    except FAILED_CALL as error:
        telemetry.log_failure("refresh on demand failed", error)


def _usable(rt: Runtime, row: ConnectionRow, generation: Generation, rejected: str | None) -> Token | None:
    provider = rt.catalog.providers.get(row.provider or "")
    being_replaced = provider is not None and provider.refresh_ends_access_token and row.phase is not None
    if being_replaced or (row.expires_at is not None and row.expires_at <= rt.now()):
        return None
    value = encryption.access_token(rt, row.address, generation)
    if value is None or hmac.compare_digest(value.encode(), (rejected or "").encode(errors="replace")):
        return None
    return Token(value, row.expires_at)


def _refuse_if_ended(row: ConnectionRow) -> None:
    """Refuse if the consent has ended. After an unknown outcome, the access token may still be used."""
    if row.status == Status.DISCONNECTED:
        raise Conflict(f"The connection {row.address.id!r} is disconnected.", code="disconnected")
    if row.status == Status.RECOVERY_REQUIRED and row.error_code != Code.REFRESH_OUTCOME_UNKNOWN:
        raise _must_reconnect(row)


def _must_reconnect(row: ConnectionRow) -> Conflict:
    detail = f"The connection {row.address.id!r} must be reconnected: {row.error_code}."
    return Conflict(detail, code=_RECOVERY_REQUIRED)


def _ask_broker(rt: Runtime, address: Address, generation: int) -> None:
    from earmark.connections.oauth import broker  # Deferred, to keep the worker's cold start short.

    broker.ask(rt, address, generation)
