"""The replay's side of limits: how a step or a hold gets its places, or is parked until it is offered one.

Only an app that has limits imports this.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import Context
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from pynamodb.expressions.update import Action

from earmark.core import limits, telemetry
from earmark.core.aws import AWS_ERRORS
from earmark.core.catalog import StepSpec
from earmark.core.limits import Target
from earmark.limits import claims
from earmark.limits.claims import Claim
from earmark.limits.places import Holder, Places, Use
from earmark.runs.heads import claimant_of
from earmark.runs.operations import NOT_CLOSED, Operation, State
from earmark.storage.rows import Contention
from earmark.workflows import ending
from earmark.workflows.outcomes import Halt, Yielded
from earmark.workflows.pool import SLOW_MS, Step
from earmark.workflows.replay import Replay
from earmark.workflows.step_rows import StepRow


@dataclass
class _Own:
    """What one replay has at one limit and key."""

    attempts: int = 0
    """Those that have their places, and are not recorded yet."""
    full_until: int = 0
    """Until then, or until one of those ends, its other steps do not ask."""
    parked: dict[str, tuple[Operation, Callable[[], None]]] = field(default_factory=dict)


def watch(replay: Replay, row: Operation, on_change: Callable[[], None]) -> None:
    """Have a parked row noticed at once if this replay itself hands it a place."""
    assert row.waits_at
    _own(replay, row.waits_at).parked[claimant_of(row)] = row, on_change


def notice_offers(replay: Replay, places: Places) -> None:
    parked = _own(replay, places.pk).parked
    for _, holder in places.everyone():
        if holder.use == Use.OFFER and holder.claimant in parked:
            row, on_change = parked.pop(holder.claimant)
            if row.state is State.OPEN and row.reload():
                replay.news.note(row)
                on_change()


def join(replay: Replay, row: Operation, claim: Claim, lenders: tuple[str, ...]) -> None:
    """Put a row that is stored as waiting in its line. Until the row says so, every replay does."""
    claims.join(replay.rt, claim, claimant_of(row), row.asked_at or 0, lenders)
    if not row.amend([Operation.registered.set(True)], row.unchanged):
        row.reload()
        replay.news.note(row)
    notice_offers(replay, claim.places)


def waiting_at(claim: Claim, since: int) -> dict[str, Any]:
    """The attributes of a row that waits for this claim."""
    places = claim.places
    return {"waits_at": places.pk, "asked_at": since, "limit": places.limit, "limit_key": places.key or None}


def take_for_hold(replay: Replay, row: Operation, target: Target, replaces: str) -> None:
    """Take the place, or join the line. The row then says which, unless another writer was first.

    After a retry of its run, the hold `replaces` an earlier one, and lends to whatever began inside that.
    """
    rt, lenders, since = replay.rt, replay.branch.lenders, row.asked_at or 0
    asked = claims.read(rt, row.tenant, [target])
    if blocked := claims.take(rt, asked, Holder(claimant_of(row), Use.HOLD, since, 0, replaces), lenders):
        waiting: list[Action] = [
            Operation.state.set(State.OPEN),
            Operation.registered.remove(),
            Operation.deadline.remove(),
        ]
        if row.is_joining(blocked.places.pk) or row.change(waiting, row.unchanged):
            join(replay, row, blocked, lenders)
    else:
        claims.pace(rt, asked)
        if replaces:
            claims.call_borrowers(rt, asked[0].places, replaces)
        holding: list[Action] = [Operation.state.set(State.RUNNING), Operation.deadline.remove()]
        if not row.change(holding, Operation.state.is_in(*NOT_CLOSED)):
            ending.leave_limit(rt, row)
    if row.vanished or row.state is State.CANCELLED:  # A rival is ending the run, and gave the place up.
        raise Halt(Yielded())
    replay.news.note(row)


class Admission:
    """One step's places, from one attempt to the next."""

    def __init__(
        self,
        replay: Replay,
        step: Step,
        spec: StepSpec,
        writer: StepRow,
        call: partial[Any],
        context: Context,
    ) -> None:
        self._context = context
        self._replay, self._step, self._spec, self._writer, self._call = replay, step, spec, writer, call
        self._row, self._lenders = writer.row, step.branch.lenders
        self._targets: list[Target] | None = None
        self._since = self._row.asked_at
        self._parked_at = self._row.waits_at
        self._holder: Holder | None = None
        self._claims: list[Claim] = []
        self._counted = False
        if self._parked_at:
            watch(replay, self._row, partial(replay.pool.review, step))

    def ask(self, gives_up_at: int | None) -> bool:
        """Whether the attempt may begin now. If not, the pool hears when. Raises Invalid for a bad key."""
        replay, rt = self._replay, self._replay.rt
        if self._holder is None and not self._take(gives_up_at):
            return False
        if (starts_at := max((claim.starts_at for claim in self._claims), default=0)) > rt.now():
            replay.pool.review_at(self._step, starts_at)
        return starts_at <= rt.now()

    def pace(self) -> None:
        claims.pace(self._replay.rt, self._claims)

    def pause(self, until_ms: int) -> None:
        """After `RetryAfter`. If some limits have a key, only those: the key names who answered so."""
        keyed = [claim for claim in self._claims if claim.places.key]
        for claim in keyed or self._claims:
            claims.pause(self._replay.rt, claim, until_ms)
        self._replay.pool.take_back_paced()

    def recorded(self) -> None:
        """The attempt has ended, as far as the other steps of this replay are concerned."""
        if self._counted:
            self._counted = False
            for claim in self._claims:
                own = _own(self._replay, claim.places.pk)
                own.attempts, own.full_until = own.attempts - 1, 0
            self._replay.pool.review_all()

    def let_go(self) -> None:
        """If this fails, the places expire with the invocation."""
        holder, given_up = self._holder, self._parked_at if self._row.waits_at is None else None
        self.recorded()
        held, self._holder, self._claims = self._claims, None, []
        for claim in held:
            with _logging_failure():
                claims.give_back(self._replay.rt, claim, lambda other: other == holder)
                notice_offers(self._replay, claim.places)
        if given_up:
            self._parked_at = None
            with _logging_failure():
                claims.leave(self._replay.rt, given_up, claimant_of(self._row))

    def _take(self, gives_up_at: int | None) -> bool:
        replay, rt, row = self._replay, self._replay.rt, self._row
        self._targets = targets = self._targets or self._context.copy().run(self._keyed_targets)
        self._since = since = self._since or rt.now()
        owns = {pk: _own(replay, pk) for pk in (target.pk(row.tenant) for target in targets)}
        if not self._parked_at and any(own.attempts and own.full_until > rt.now() for own in owns.values()):
            return False
        holder, asked = claims.for_attempt(rt, claimant_of(row), since), claims.read(rt, row.tenant, targets)
        # Noted first, so that what a failure part of the way has taken is given back.
        self._holder, self._claims = holder, asked
        blocked = claims.take(rt, asked, holder, self._lenders) if asked else None
        if self._parked_at and self._parked_at not in owns:
            claims.leave(rt, self._parked_at, holder.claimant)
        self._parked_at = None
        if blocked is None:
            self._since, self._counted = None, True
            for own in owns.values():
                own.attempts += 1
            return True
        self._holder, self._claims = None, []
        own = owns[blocked.places.pk]
        if own.attempts and not blocked.places.lines and row.state is not State.OPEN:
            own.full_until = rt.now() + SLOW_MS  # Its own run is in the way, and nobody else waits.
            return False
        if self._writer.wait_for_limit(waiting_at(blocked, since), gives_up_at, suspect=self._step.suspect):
            self._parked_at = row.waits_at
            watch(replay, row, partial(replay.pool.review, self._step))
            join(replay, row, blocked, self._lenders)
            telemetry.log.info("step waits for a limit", operation=row.name, limit=row.limit)
        replay.pool.review(self._step)
        return False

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


def _own(replay: Replay, pk: str) -> _Own:
    own: _Own = replay.at_limits.setdefault(pk, _Own())
    return own


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except (*AWS_ERRORS, Contention) as error:
        telemetry.log_failure("a place was not given back, and is left to a sweep", error)
