"""How a step gets the places of its limits, and gives them back. Only an app that has limits imports this."""

import inspect
from collections import Counter
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from earmark import telemetry
from earmark.bookmarks import bookmark
from earmark.core.aws import AWS_ERRORS
from earmark.declarations import limits
from earmark.declarations.catalog import StepSpec
from earmark.declarations.limits import Target
from earmark.limits import claims
from earmark.limits.claims import Claim
from earmark.limits.places import Holder
from earmark.replay.replay import Replay
from earmark.replay.steps import parking
from earmark.replay.writer import SLOW_MS
from earmark.runs import entries
from earmark.runs.journal import Operation
from earmark.runtime import Runtime
from earmark.storage.rows import Contention


@dataclass
class _Own:
    """What one replay has at the limits, by partition."""

    attempts: Counter[str] = field(default_factory=Counter)
    full_until: dict[str, int] = field(default_factory=dict)
    """Until then, or until one of those attempts ends, its other steps do not ask."""


class Admission:
    """One step's places, from one attempt to the next."""

    def __init__(
        self, replay: Replay, spec: StepSpec, step: Operation, call: partial[Any], context: Context
    ) -> None:
        self.since = step.progress.asked_at if isinstance(step.progress, entries.Parked) else None
        """When it first asked for the places of its next attempt."""
        self.has_places = False
        self._replay, self._spec, self._step, self._call, self._context = replay, spec, step, call, context
        self._claimant = f"{replay.head.id}/{bookmark.sort_key(replay.head, step.key)}"
        self._lenders = replay.branch.lenders
        self._own: _Own = replay.memory.setdefault(_Own, _Own())
        self._parked_at = (row := replay.history.bookmarks.get(step.key)) and row.waits_at
        self._targets: list[Target] | None = None
        self._holder: Holder | None = None
        self._claims: list[Claim] = []

    @property
    def starts_at(self) -> int:
        return max((claim.starts_at for claim in self._claims), default=0)

    def take(self, rt: Runtime) -> Claim | None:
        """Ask for the places. Returns the claim whose line it must join. Raises Invalid for a bad key.

        Without one, it has its places, or its own run is in the way and nobody else waits.
        """
        if self.has_places:
            return None
        own, tenant = self._own, self._replay.head.tenant
        self._targets = targets = self._targets or self._context.copy().run(self._keyed_targets)
        self.since = self.since or rt.now()
        pks = [target.pk(tenant) for target in targets]
        if not self._parked_at and any(
            own.attempts[pk] and own.full_until.get(pk, 0) > rt.now() for pk in pks
        ):
            return None
        # Noted first, so that what a failure part of the way has taken is given back.
        self._holder = claims.for_attempt(rt, self._claimant, self.since)
        self._claims = claims.read(rt, tenant, targets)
        blocked = claims.take(rt, self._claims, self._holder, self._lenders)
        if self._parked_at and self._parked_at not in pks:
            claims.leave(rt, self._parked_at, self._claimant)
        self._parked_at = None
        if blocked is None:
            self.has_places, self.since = True, None
            own.attempts.update(claim.places.pk for claim in self._claims)
            return None
        self._holder, self._claims, places = None, [], blocked.places
        if own.attempts[places.pk] and not places.lines:
            own.full_until[places.pk] = rt.now() + SLOW_MS
            return None
        return blocked

    def wait_in_line(self, blocked: Claim, rt: Runtime) -> bool:
        replay = self._replay
        if (row := parking.store(rt, replay, self._step, waits_at=blocked.places.pk)) is None:
            return False
        self._parked_at = row.waits_at
        claims.wait_in_line(rt, blocked, row, self.since or 0, self._lenders)
        offered = blocked.places.offered_to()
        if self._claimant in offered:
            row.reload()
        replay.waits.reload_claimants(offered)
        telemetry.log.info("step waits for a limit", operation=row.name, limit=blocked.places.limit)
        return True

    def pace(self, rt: Runtime) -> None:
        claims.pace(rt, self._claims)

    def pause(self, rt: Runtime, until_ms: int) -> None:
        """After `RetryAfter`. If some limits have a key, only those: the key names who answered so."""
        for claim in [claim for claim in self._claims if claim.places.key] or self._claims:
            claims.pause(rt, claim, until_ms)
        self._replay.pool.take_back_paced(rt)

    def give_back(self, rt: Runtime) -> None:
        """If this fails, the places expire with the invocation."""
        held, holder, own = self._claims, self._holder, self._own
        for claim in held if self.has_places else ():
            own.attempts[claim.places.pk] -= 1
            own.full_until.pop(claim.places.pk, None)
        self.has_places, self._holder, self._claims = False, None, []
        for claim in held:
            try:
                claims.give_back(rt, claim, lambda other: other == holder)
                self._replay.waits.reload_claimants(claim.places.offered_to())
            except (*AWS_ERRORS, Contention) as error:
                telemetry.log_failure("a place was not given back, and is left to a sweep", error)
        if held:
            self._replay.pool.ask_again()

    def _keyed_targets(self) -> list[Target]:
        args, kwargs = self._call.args, self._call.keywords
        with suppress(TypeError, ValueError):  # A wrapper may supply some of the arguments itself.
            bound = inspect.signature(self._call.func).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs

        def key(limit: limits.Limit) -> str:
            what = f"the limit {limit.name!r} for the step {self._spec.name!r}"
            return limits.key_of(what, partial(limit.key, *args, **kwargs)) if limit.key else ""

        return [Target(limit.name, key(limit)) for limit in self._spec.limits]
