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
from earmark.core.errors import Invalid
from earmark.declarations import limits
from earmark.declarations.catalog import StepSpec
from earmark.declarations.limits import Target
from earmark.limits import claims, rules
from earmark.limits.claims import Asker, Claim
from earmark.replay.replay import Replay
from earmark.replay.steps import parking
from earmark.replay.writer import SLOW_MS
from earmark.runs import entries
from earmark.runs.journal import Operation
from earmark.runtime import Runtime
from earmark.storage.rows import FAILED_CALL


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
        self.priority: float = 0
        self._replay, self._spec, self._step, self._call, self._context = replay, spec, step, call, context
        self._claimant = f"{replay.head.id}/{bookmark.sort_key(replay.head, step.key)}"
        self._lenders = replay.branch.lenders
        self._own: _Own = replay.memory.setdefault(_Own, _Own())
        row = replay.history.bookmarks.get(step.key)
        self._parked_at, self._turned_away = row and row.waits_at, (row and row.turned_away) or 0
        self._reserved_at = (row and row.reserved_at) or set()
        self._costs: dict[Target, int] = {}
        self._asker: Asker | None = None
        self._claims: list[Claim] = []

    @property
    def starts_at(self) -> int:
        return max((claim.starts_at for claim in self._claims), default=0)

    def take(self, rt: Runtime) -> Claim | None:
        """Ask for the places. Returns the claim whose line it must join. Raises Invalid if it never could.

        Without one, it has its places, or its own run is in the way and nobody else waits.
        """
        if self.has_places:
            return None
        own, tenant = self._own, self._replay.head.tenant
        if not self._costs:
            self._costs, self.priority = self._context.copy().run(self._costs_and_priority)
        self.since = self.since or rt.now()
        pks = [target.pk(tenant) for target in self._costs]
        if not self._parked_at and any(
            own.attempts[pk] and own.full_until.get(pk, 0) > rt.now() for pk in pks
        ):
            return None
        asked = claims.read(rt, tenant, self._costs)
        for claim in asked:
            self._refuse_if_too_costly(claim)
        called_at = [claim for claim in asked if self._claimant in claim.places.offered_to()]
        holder = claims.for_attempt(rt, tenant, self._claimant, self.since)
        # Noted first, so that what a failure part of the way has taken is given back.
        self._asker, self._claims = Asker(holder, self._lenders, self.priority, self._turned_away > 0), asked
        blocked = claims.take(rt, asked, self._asker)
        for pk in sorted({self._parked_at or pks[0], *self._reserved_at}.difference(pks)):
            claims.leave(rt, pk, self._claimant)
        self._parked_at = None
        self._reserved_at = {c.places.pk for c in asked if rules.offer_to(c.places, self._claimant)}
        if blocked is None:
            self.has_places, self.since, self._turned_away = True, None, 0
            own.attempts.update(claim.places.pk for claim in asked)
            return None
        self._claims, places = [], blocked.places
        self._turned_away += any(claim is not blocked for claim in called_at)
        if own.attempts[places.pk] and not (places.lines or self._reserved_at):
            own.full_until[places.pk] = rt.now() + SLOW_MS
            return None
        return blocked

    def wait_in_line(self, blocked: Claim, rt: Runtime) -> bool:
        replay, asker = self._replay, self._asker
        so_far = {"turned_away": self._turned_away or None, "reserved_at": self._reserved_at or None}
        if (row := parking.store(rt, replay, self._step, waits_at=blocked.places.pk, **so_far)) is None:
            return False
        self._parked_at = row.waits_at
        assert asker
        claims.wait_in_line(rt, blocked, row, asker)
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
        held, asker, own = self._claims, self._asker, self._own
        for claim in held if self.has_places else ():
            own.attempts[claim.places.pk] -= 1
            own.full_until.pop(claim.places.pk, None)
        self.has_places, self._claims = False, []
        for claim in held:
            assert asker
            try:
                claims.give_back(rt, claim, asker.holder.is_the_same)
                self._replay.waits.reload_claimants(claim.places.offered_to())
            except FAILED_CALL as error:
                telemetry.log_failure("a place was not given back, and is left to a sweep", error)
        if held:
            self._replay.pool.ask_again()

    def _refuse_if_too_costly(self, claim: Claim) -> None:
        if claim.terms.rate and claim.cost > claim.terms.rate:
            raise Invalid(
                f"The step {self._spec.name!r} costs {claim.cost:,} at the limit {claim.places.limit!r}, "
                f"whose whole rate is {claim.terms.rate:,}, so it could never begin."
            )

    def _costs_and_priority(self) -> tuple[dict[Target, int], float]:
        """The costs of a limit that is listed twice add up."""
        args, kwargs = self._call.args, self._call.keywords
        with suppress(TypeError, ValueError):  # A wrapper may supply some of the arguments itself.
            bound = inspect.signature(self._call.func).bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs

        step, priority = f"the step {self._spec.name!r}", self._spec.priority
        costs: dict[Target, int | None] = {}
        for limit in self._spec.limits:
            what = f"the limit {limit.name!r} for {step}"
            key = limits.key_of(what, partial(limit.key, *args, **kwargs)) if limit.key else ""
            so_far = costs.setdefault(target := Target(limit.name, key, shared=limit.shared), None)
            if limit.cost:
                costs[target] = (so_far or 0) + limits.cost_of(what, partial(limit.cost, *args, **kwargs))
        return (
            {target: 1 if cost is None else cost for target, cost in costs.items()},
            limits.priority_of(step, partial(priority, *args, **kwargs)) if priority else 0,
        )
