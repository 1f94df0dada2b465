"""When a connection's token expires, and when it is refreshed or retried. Nothing here does I/O."""

from earmark.connections.records import ConnectionRow, Generation, Need, Status
from earmark.core.clock import DAY, HOUR, MINUTE, SECOND
from earmark.core.settings import Settings
from earmark.declarations.providers import OAuthProvider
from earmark.runtime import Runtime

# Under a day, so that a late tick still keeps an idle refresh token in daily use.
KEEP_ALIVE_MS = 23 * HOUR
# A use is recorded at most once in this long.
USE_PRECISION_MS = HOUR
IN_USE_MS = DAY + USE_PRECISION_MS
LONGEST_LIFETIME_MS = 3650 * DAY

_FOR_EVER_MS = 36_500 * DAY
_STALE_MARGIN_MS = MINUTE


def next_need(row: ConnectionRow) -> tuple[int, Need] | None:
    """The earliest thing that the connection is due for, and when."""
    needs = [(row.offboard_at, Need.OFFBOARDING), (row.cleanup_at, Need.CLEANUP)]
    if row.phase is not None:
        needs.append((row.lease_ends_at, Need.EXPIRED_REFRESH))
    elif row.status == Status.RECOVERY_REQUIRED:
        needs.append((row.report_at, Need.RECOVERY))
    elif row.status == Status.ACTIVE and (refresh_at := _next_refresh(row)) is not None:
        needs.append((max(refresh_at, row.not_before), Need.REFRESH))
    return min(((at_ms, need) for at_ms, need in needs if at_ms is not None), default=None)


def _next_refresh(row: ConnectionRow) -> int | None:
    """Ahead of expiry while the connection is in use. After that, only to keep its refresh token alive."""
    if row.refresh_at is None or row.refreshed_at is None or row.used_at is None or row.failures:
        return row.refresh_at
    if row.refresh_at <= row.used_at + IN_USE_MS:
        return row.refresh_at
    return None if row.client else row.refreshed_at + KEEP_ALIVE_MS


def use_is_news(row: ConnectionRow, now_ms: int) -> bool:
    """Whether a request for a token should be recorded, so that refreshes ahead of expiry go on."""
    refreshed = row.status == Status.ACTIVE and row.refreshable
    return refreshed and row.used_at is not None and now_ms >= row.used_at + USE_PRECISION_MS


def plan(settings: Settings, row: ConnectionRow, generation: Generation, *, imported: bool = False) -> None:
    """Set when the generation's access token expires, goes stale and is refreshed.

    A token fresh from the provider is kept for at least half its life, however short, so that it is
    not refreshed in a loop. An imported one is of unknown age, and gets the whole margin.
    """
    expires_at = row.expires_at = row.stale_at = row.refresh_at = generation.expires_at
    if expires_at is not None and row.refreshable:
        life_ms = _FOR_EVER_MS if imported else expires_at - generation.issued_at
        margin_ms = min(int(settings.refresh_margin_seconds * SECOND), life_ms // 2)
        row.refresh_at = max(
            generation.issued_at, min(expires_at - margin_ms, generation.issued_at + KEEP_ALIVE_MS)
        )
        row.stale_at = expires_at - min(_STALE_MARGIN_MS, margin_ms // 2)


def default_lifetime_ms(provider: OAuthProvider) -> int:
    return int(min(provider.default_lifetime.total_seconds() * SECOND, _FOR_EVER_MS))


def resend_window(rt: Runtime, row: ConnectionRow) -> tuple[int, int]:
    """When a resend of a token in doubt must start by, and end by. Both are past if there is no grace."""
    provider = rt.catalog.providers.get(row.provider or "")
    if provider is not None and not provider.single_use:
        grace_ms = _FOR_EVER_MS
    elif provider is not None and provider.reuse_grace:
        grace_ms = int(min(provider.reuse_grace.total_seconds() * SECOND, _FOR_EVER_MS))
    else:
        return -1, -1
    ends_at = (row.unknown_since or 0) + grace_ms
    return ends_at - min(10 * SECOND, grace_ms // 4), ends_at


def backoff_ms(settings: Settings, failures: int) -> int:
    doubled = settings.reconciler_backoff_seconds * (1 << min(max(failures - 1, 0), 30))
    return max(1, int(min(doubled, settings.reconciler_max_backoff_seconds) * SECOND))


def jittered_backoff_ms(rt: Runtime, failures: int) -> int:
    """Between half and all of `backoff_ms`, so that connections that failed together retry apart."""
    return max(1, int(backoff_ms(rt.settings, failures) * rt.random.uniform(0.5, 1)))
