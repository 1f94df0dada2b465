"""Close a bookmark: complete, fail, time out or cancel it. One conditional update picks the winner."""

from collections.abc import Sequence
from typing import Any

from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action

from earmark.bookmarks import mailboxes
from earmark.core.failures import failure
from earmark.core.runtime import Runtime
from earmark.core.telemetry import log_outcome
from earmark.messaging import queues
from earmark.runs.operations import NOT_CLOSED, BookmarkKind, Operation, State
from earmark.storage import due, listings, payloads
from earmark.storage.due import Lane
from earmark.storage.rows import FORMAT


def answer(rt: Runtime, bookmark: Operation, state: State, result: Any, extra: Sequence[Action] = ()) -> bool:
    """Complete or fail a bookmark, and say whether this call did. Either way it ends up closed.

    A caller who comes past the deadline performs the timeout, so what it is told is what the row
    says and the run acts on, whatever the clocks of other functions show.
    """
    stored = None
    while not (bookmark.vanished or bookmark.closed):
        if bookmark.overdue(rt.now()):
            expire(rt, bookmark)
            continue
        stored = stored or bookmark.store(result)
        actions, condition = answer_write(rt, bookmark, state, stored)
        if _in_time(rt, bookmark, [*actions, *extra], condition):
            return True
    return False


def answer_unread(rt: Runtime, guess: Operation, state: State, result: Any, extra: Sequence[Action]) -> bool:
    """Like `answer`, for a bookmark that has not been read: `guess` has its key, its kind and any name.

    It closes only one that is open, in time and not quiet. Otherwise `guess` then shows the stored row.
    """
    if payloads.is_large(result):  # Its side rows would outlast a run that has been purged.
        guess.reload()
        return False
    actions, condition = answer_write(rt, guess, state, guess.store(result))
    as_guessed = (Operation.kind == guess.kind) & Operation.quiet.does_not_exist()
    if guess.name is not None:
        as_guessed &= Operation.name == guess.name
    readable = Operation.format <= FORMAT
    return _in_time(rt, guess, [*actions, *extra], condition & as_guessed & readable)


def answer_write(
    rt: Runtime,
    bookmark: Operation,
    state: State,
    stored: bytes,
    *,
    by_worker: bool = False,
    at_ms: int | None = None,
) -> tuple[list[Action], Condition]:
    """The write that closes an open bookmark with a result. The run's own worker needs no wake."""
    actions, condition = _closing(rt, bookmark, state, by_worker=by_worker, at_ms=at_ms)
    return [*actions, Operation.result.set(stored)], condition


def expire(rt: Runtime, bookmark: Operation) -> bool:
    """Act on a deadline that has passed: fire a timer, end a step's pause, or time a wait out."""
    now = rt.now()
    condition: Condition
    if bookmark.kind == BookmarkKind.STEP:
        actions = [Operation.state.set(State.READY), *needs_wake(rt, bookmark)]
        condition = Operation.state == State.OPEN
    elif bookmark.kind == BookmarkKind.TIMER:
        actions, condition = _closing(rt, bookmark, State.COMPLETED)
    else:
        missed_heartbeat = bookmark.deadline != bookmark.expires_at
        cause = "A heartbeat was missed." if missed_heartbeat else "No answer came before the timeout."
        actions, condition = _closing(rt, bookmark, State.TIMED_OUT)
        actions.append(Operation.result.set(bookmark.store(failure("TimedOut", cause))))
        no_event_to_judge = Operation.offered.does_not_exist()
        condition &= no_event_to_judge
    if won := bookmark.change(actions, condition & (Operation.deadline <= now)):
        after_close(rt, bookmark)
    return won


def cancel(rt: Runtime, bookmark: Operation, extra: Sequence[Action] = ()) -> bool:
    """Cancel a bookmark. Only the run's own worker does, so no wake is sent. A need stays due."""
    error = bookmark.store(failure("Cancelled", f"The {bookmark.kind} was cancelled."))
    actions = [*_closed_as(State.CANCELLED, rt.now()), Operation.result.set(error), *extra]
    actions += [] if due.lane_of(bookmark) == Lane.RESUME else due.never()
    if won := bookmark.change(actions, Operation.state.is_in(*NOT_CLOSED)):
        mailboxes.withdraw(bookmark)
        if bookmark.offered:  # So that the event need not wait for a tick to go elsewhere.
            queues.notify(rt, mailboxes.of(bookmark)[0], bookmark.offered)
    return won


def listen(bookmark: Operation) -> None:
    """Have a quiet bookmark wake its run. If it has closed meanwhile, this copy then shows that."""
    if bookmark.quiet and not bookmark.amend([Operation.quiet.remove()], Operation.state == State.OPEN):
        bookmark.reload()


def after_close(rt: Runtime, bookmark: Operation, *, by_worker: bool = False) -> None:
    """Wake the run and remove the waiters. Either may fail: the row is due anyway."""
    if due.lane_of(bookmark) == Lane.RESUME and not by_worker:
        queues.wake(rt, bookmark)
    ids = {"tenant_id": bookmark.tenant, "instance_id": bookmark.instance_id}
    child_finished = bool(bookmark.child_id) and bookmark.state == State.COMPLETED  # It logs that itself.
    log_outcome(f"{bookmark.kind} {bookmark.state}", routine=child_finished, operation=bookmark.name, **ids)
    mailboxes.withdraw(bookmark)


def needs_wake(rt: Runtime, bookmark: Operation) -> list[Action]:
    return due.at(bookmark, Lane.RESUME, rt.resend_at())


def _in_time(rt: Runtime, bookmark: Operation, actions: list[Action], condition: Condition) -> bool:
    """Close a bookmark with this write, unless its deadline has passed."""
    in_time = Operation.deadline.does_not_exist() | (Operation.deadline > rt.now())
    if won := bookmark.change(actions, condition & in_time):
        after_close(rt, bookmark)
    return won


def _closing(
    rt: Runtime, bookmark: Operation, state: State, *, by_worker: bool = False, at_ms: int | None = None
) -> tuple[list[Action], Condition]:
    closed = _closed_as(state, at_ms or rt.now())
    still_open = Operation.state == State.OPEN
    if by_worker and not bookmark.registered:
        # A rival worker that has registered the wait may suspend the run, and this close must then wake it.
        return closed + due.never(), still_open & Operation.registered.does_not_exist()
    if bookmark.quiet and state is State.COMPLETED:
        still_quiet = Operation.quiet.exists()
        return closed + due.never(), still_open & still_quiet
    if by_worker and due.lane_of(bookmark) == Lane.RESUME:
        still_due = Operation.due_shard == bookmark.due_shard
        return closed, still_open & still_due
    return closed + needs_wake(rt, bookmark), still_open


def _closed_as(state: State, at_ms: int) -> list[Action]:
    return [Operation.state.set(state), Operation.closed_at.set(at_ms), *listings.leave()]
