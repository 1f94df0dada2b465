"""Disconnecting, which takes effect at once. The reconciler then revokes and erases the tokens.

A disconnect lists a range of generations for revocation, from the current one through any that a running
refresh may still stage. The range survives a reconnect, whose generations are all above it.
"""

from earmark.connections import changes, records
from earmark.connections.oauth import authorization
from earmark.connections.records import Address, ConnectionRow, Revocation, Status
from earmark.core import bounds
from earmark.core.errors import Unavailable
from earmark.runtime import Runtime


def disconnect(rt: Runtime, address: Address) -> ConnectionRow:
    # Withdraw first: a callback that beats the withdrawal has then connected before the read below.
    withdrawn = authorization.withdraw(address.tenant, address.environment, address.id)
    if withdrawn and records.find(address, rt.now()) is None:
        now = rt.now()
        return ConnectionRow(*address.key, status=Status.DISCONNECTED, created_at=now, updated_at=now)
    row = records.get(address, rt.now())
    _disconnect(rt, row)
    return row


def disconnect_environment(rt: Runtime, tenant: str, environment: str) -> int:
    """Disconnect all of an environment's connections. Return how many this call disconnected."""
    authorization.withdraw(tenant, bounds.check_id("The environment", environment))
    key = records.environment_key(tenant, environment)
    everything = ConnectionRow.partition(key, records.CONNECTION_PREFIX)
    rows = [row for row in everything if row.status != Status.DISCONNECTED]

    def in_time(row: ConnectionRow) -> bool | None:
        return None if rt.deadline.near else _disconnect(rt, row)

    done = rt.concurrently(in_time, rows, rt.settings.batch_concurrency)
    if left := done.count(None):
        raise Unavailable(
            f"{len(rows) - left} connections were disconnected in the time of one request, and {left} "
            "are left. Repeat the request to continue.",
            code="offboarding_incomplete",
        )
    return done.count(True)


def schedule_revocation(row: ConnectionRow, at_ms: int) -> None:
    row.offboard_at = max(at_ms, row.offboard_at or 0)
    row.offboarded_at = row.offboard_error = None
    row.revocation = Revocation.PENDING


def _disconnect(rt: Runtime, row: ConnectionRow) -> bool:
    def change() -> bool:
        if row.status == Status.DISCONNECTED:
            return False
        # Wait for a running refresh, so that the token it obtains is revoked too.
        schedule_revocation(row, max(rt.now(), row.lease_ends_at if row.phase else 0))
        if row.in_doubt and not row.awaits_revocation(row.doubted_generation or 0):
            row.doubted_generation, row.doubted_fence = row.generation, row.fence
        row.revoke_from, row.revoke_through = row.revoke_from or row.generation, row.fence
        row.status, row.disconnected_at, row.offboard_attempts = Status.DISCONNECTED, rt.now(), 0
        row.drop_credential()
        return True

    return changes.revise(rt, row, change)
