"""A circuit breaker that limits a tick's concurrent calls to each endpoint, by how it has answered so far.

A call with an unknown outcome leaves a rotating refresh token in doubt, so this also limits how many
connections a provider's outage can harm.
"""

from collections import Counter

from earmark import telemetry
from earmark.connections.reconciler.candidates import Endpoint
from earmark.connections.records import VaultRow
from earmark.core.clock import HOUR
from earmark.runtime import Runtime
from earmark.storage.rows import SYSTEM, Key, ttl_at

_FAILURES_TO_TRIP = 2


class Outage(VaultRow, discriminator="outage"):
    """Tells later ticks, for an hour, that an endpoint tripped. It is a hint: losing it costs one call."""


class Breaker:
    """Not thread-safe: hold a lock. An endpoint of None stands for work that calls no provider."""

    def __init__(self, concurrency: int, call_limit_ms: int) -> None:
        self.had_outage: dict[Endpoint, bool] = {}
        """For each endpoint met so far, whether an earlier tick had recorded an outage."""
        self.running: Counter[Endpoint | None] = Counter()
        self._unproven_limit = max(1, concurrency // 2)
        self._call_limit_ms = call_limit_ms
        self._failures: Counter[Endpoint | None] = Counter()
        self._fast: set[Endpoint] = set()
        self._slow: set[Endpoint] = set()

    def add(self, endpoint: Endpoint, *, had_outage: bool) -> None:
        """Register an endpoint. After an outage it gets one call at a time, and trips at one failure."""
        if endpoint not in self.had_outage:
            self.had_outage[endpoint] = had_outage
            if had_outage:
                self._failures[endpoint] = _FAILURES_TO_TRIP - 1

    def tripped(self, endpoint: Endpoint | None) -> bool:
        """Whether the endpoint gets no more calls in this tick."""
        return self._failures[endpoint] >= _FAILURES_TO_TRIP

    def slow(self, endpoint: Endpoint | None) -> bool:
        return endpoint in self._slow

    def admits(self, endpoint: Endpoint | None) -> bool:
        """Allow any endpoint one call. For more, those not known to be fast share half of the threads."""
        if not self._unproven(endpoint) or not self.running[endpoint]:
            return True
        shared = sum(count for other, count in self.running.items() if self._unproven(other))
        return not self._failures[endpoint] and shared < self._unproven_limit

    def observe(self, endpoint: Endpoint, took_ms: int, *, failed: bool, working: bool) -> None:
        """Count a call. It may be neither failed nor working: a 503 spends no token, but is no recovery."""
        self._failures[endpoint] = 0 if working else self._failures[endpoint] + failed
        self._slow.discard(endpoint)
        self._fast.discard(endpoint)
        if took_ms > self._call_limit_ms // 4:
            self._slow.add(endpoint)
        elif not self._failures[endpoint]:
            self._fast.add(endpoint)

    def save_outages(self, rt: Runtime) -> None:
        """Record an outage for each endpoint that tripped, and delete those that are over."""
        for endpoint, had_outage in self.had_outage.items():
            outage = Outage(*_outage_key(endpoint), ttl=ttl_at(rt.now() + HOUR))
            try:
                if self.tripped(endpoint):
                    outage.put()
                elif had_outage and not self._failures[endpoint]:
                    outage.remove()
            except Exception as error:
                telemetry.log_failure("a provider's outage was not recorded", error)

    def _unproven(self, endpoint: Endpoint | None) -> bool:
        return endpoint is not None and endpoint not in self._fast and not self.tripped(endpoint)


def has_outage(rt: Runtime, endpoint: Endpoint) -> bool:
    try:
        outage = Outage.find(*_outage_key(endpoint))
    except Exception as error:
        telemetry.log_failure("a provider's outage could not be looked up", error)
        return False
    return outage is not None and not outage.expired(rt.now())


def _outage_key(endpoint: Endpoint) -> Key:
    provider, need = endpoint
    return f"{SYSTEM}/outage/{provider}", str(need)
