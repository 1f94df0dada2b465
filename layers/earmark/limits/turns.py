"""A keyed run's turn: the one place of its key, which it takes before it begins and keeps until it ends."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action

from earmark.declarations.limits import Target
from earmark.limits import claims, terms
from earmark.limits.claims import Asker, Claim
from earmark.limits.places import Holder, Places, Use, run_of
from earmark.runs import heads, transitions
from earmark.runs.heads import Cancellation, Head, Turn, claimant_of
from earmark.runtime import Runtime
from earmark.storage.rows import FAILED_CALL


def ask(rt: Runtime, head: Head, claim: Claim | None = None) -> bool:
    """Take the run's turn, or join the line for it. Returns whether it has the turn."""
    claim = claim or _read(rt, head)
    asker = Asker(Holder(claimant_of(head), Use.HOLD, head.turn_since or 0))
    if claims.take(rt, [claim], asker) is None:
        return True
    claims.join(rt, claim, asker)
    workflow = rt.catalog.workflows.get(head.workflow)
    if workflow and workflow.keyed and workflow.keyed.overlap == "replace" and head.turn is Turn.FIRST:
        _cancel_holder(rt, claim.places, head)
    return is_held_by(claim.places, head) and claims.take(rt, [claim], asker) is None


def is_held_by(places: Places, head: Head) -> bool:
    return any(holder.claimant == claimant_of(head) for _, holder in places.everyone())


@contextmanager
def ending(rt: Runtime, head: Head) -> Iterator[None]:
    """Wraps the write that ends a run, and then hands its turn on.

    A crash in between leaves the turn with a run that has ended, so a check is brought forward first.
    """
    places, mine = (claim := _read(rt, head)).places, (claimant_of(head), head.turn_since)

    def expect_a_change() -> tuple[list[Action], Condition]:
        soon, as_due = places.due_by(rt.resend_at())
        return [*soon, Places.last_activity_at.set(rt.now())], as_due

    if places.lines:
        claims.change(rt, claim, expect_a_change)
    yield
    if not head.running:
        with suppress(*FAILED_CALL):
            claims.give_back(rt, claim, lambda holder: (holder.claimant, holder.since) == mine)


def _read(rt: Runtime, head: Head) -> Claim:
    assert head.turns_at
    if claim := claims.at(rt, head.turns_at):
        return claim
    target = Target(head.workflow, head.turn_key or "", of_workflow=True)
    places = Places.new(head.tenant, target, rt.now(), pk=head.turns_at)
    return Claim(places, terms.of_workflow(rt.catalog, head.workflow), exists=False)


def _cancel_holder(rt: Runtime, places: Places, head: Head) -> None:
    """Only the newest run does, so that a wake which comes late cannot cancel a later one."""
    for _, holder in places.everyone() if places.newest_run == head.id else ():
        running = heads.find(head.tenant, run_of(holder.claimant))
        if running and running.pk != head.pk and running.turns_at == places.pk:
            transitions.request_cancellation(rt, running, Cancellation.GRACEFUL)
