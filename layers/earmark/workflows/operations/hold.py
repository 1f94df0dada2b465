"""`ctx.hold`: keep a place of a limit for a block of the workflow, across its waits.

Its row is ready while it asks, open while it waits in line, running while it has the place, and then closed.
"""

from collections.abc import Sequence
from functools import partial

from pynamodb.expressions.update import Action

from earmark.core import bounds, limits
from earmark.core.errors import Cancelled, ConfigurationError
from earmark.core.limits import Limit, Target
from earmark.runs import operations
from earmark.runs.heads import claimant_of
from earmark.runs.operations import NOT_CLOSED, Operation, State
from earmark.workflows import ending
from earmark.workflows.arguments import Arguments
from earmark.workflows.kinds import Kind
from earmark.workflows.operations.step import StepFuture
from earmark.workflows.outcomes import Halt, Yielded
from earmark.workflows.replay import Replay


class Hold(Kind):
    name = "hold"
    format = 2
    may_be_dropped = True

    def waiting_for(self, row: Operation) -> str:
        return f"a place of the {row.limit_label}"


def enter(replay: Replay, limit: Limit, key: object) -> tuple[Operation, list[str]]:
    """Return once the block may begin: its row, and the names by which borrowers know it."""
    replay.catalog.check_limit(limit)
    if limit.key:
        raise ConfigurationError(
            f"ctx.hold takes the limit {limit.name!r} itself, and key= in place of `by`."
        )
    target = Target(
        limit.name, "" if key is None else limits.key_text(f"The key of the limit {limit.name!r}", key)
    )
    site = replay.site(Hold, limit.name)
    replay.match(site, Arguments.single("key", target.key))
    if site.row is None:
        row = replay.draft(site, State.READY, limit=limit.name, waits_at=target.pk(replay.head.tenant))
        row.asked_at, row.limit_key = (
            row.created_at,
            bounds.printable(target.key, bounds.NAME_CHARACTERS) or None,
        )
        replay.commit(site, row)
    assert site.row
    first = Operation(site.row.pk, operations.sort_key(site.row.incarnation, site.identity))
    replaces = "" if site.key == site.identity else claimant_of(first)
    try:
        _wait_for_place(replay, site.row, target, f"{site.identity}/place", replaces)
    except Cancelled:
        if not site.row.closed:
            ending.cancel_bookmark(replay.rt, site.row)
        raise
    return site.row, [name for name in (replaces, claimant_of(site.row)) if name]


def leave(replay: Replay, row: Operation, error: BaseException | None) -> None:
    from earmark.limits import claims  # Here, so that an app without limits loads neither.
    from earmark.workflows import admission

    if error is not None:
        replay.branch.retry_plan.leaving(error, row)
    if row.closed or not row.waits_at:
        return
    places = claims.leave(replay.rt, row.waits_at, claimant_of(row))
    closing: list[Action] = [Operation.state.set(State.COMPLETED), Operation.closed_at.set(replay.rt.now())]
    row.change(closing, Operation.state.is_in(*NOT_CLOSED))
    if places:
        admission.notice_offers(replay, places)


def drop_unreached(replay: Replay) -> None:
    """As the run suspends, forget each hold that the code no longer has. Its own steps may be waiting for it.

    The row is deleted, so that code which comes to the hold later asks again.
    """
    dropped = [row for row in replay.positions.unreached.values() if row.kind == Hold.name and not row.closed]
    if not dropped:
        return
    # A query is no snapshot. A hold is also unreached if a rival passed a wait that was read as open.
    seen = {(row.pk, row.sk): row.write_id for row in replay.journal.operations.values() if not row.closed}
    if {(row.pk, row.sk): row.write_id for row in Operation.find_many(list(seen))} != seen:
        raise Halt(Yielded())
    for row in dropped:
        if row.change([Operation.state.set(State.READY)], row.unchanged):
            ending.leave_limit(replay.rt, row)
            row.remove(row.unchanged)


def give_up_for(replay: Replay, steps: Sequence[StepFuture]) -> None:
    """The workflow has ended, and these steps wait. Give up its branches' holds that stand in their way."""
    limits_waited_at = {step.row.waits_at for step in steps}
    lenders = {lender for step in steps for lender in step.lenders}
    for row in list(replay.journal.operations.values()):
        in_the_way = row.waits_at in limits_waited_at and claimant_of(row) not in lenders
        if row.kind == Hold.name and not row.closed and in_the_way:
            ending.cancel_bookmark(replay.rt, row, stopped_by=ending.stop_mark(replay.head, ""))


def _wait_for_place(replay: Replay, row: Operation, target: Target, point: str, replaces: str) -> None:
    from earmark.workflows import admission

    replay.raise_if_cancelled_at(point)
    wake = partial(replay.scheduler.wake, replay.branch)
    while row.state is not State.RUNNING and not row.closed:
        if row.state is State.READY or not row.registered:
            replay.frontier(point)
            admission.take_for_hold(replay, row, target, replaces)
        else:
            replay.frontier(point, working=False)
            replay.news.listen(row, wake)
            admission.watch(replay, row, wake)
            replay.scheduler.block()
    if row.was_stopped(replay.head.retries):
        replay.stop_branch()
