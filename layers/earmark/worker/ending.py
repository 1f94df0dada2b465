"""The last write of a wake: suspending, interrupting, restarting or ending the run.

All that must be done before an end is repeated after a crash, since the head is written last.
"""

from collections.abc import Collection
from contextlib import ExitStack
from typing import Any

from pynamodb.expressions.update import Action

from earmark import telemetry
from earmark.bookmarks import bookmark, closing
from earmark.bookmarks.bookmark import Bookmark
from earmark.events import accepting, checking, replies
from earmark.lifecycle import children
from earmark.messaging import queues
from earmark.outbox import cancelling
from earmark.outbox.execution import cancellation_of
from earmark.replay.endings import (
    Faulted,
    Finished,
    Halt,
    Interrupted,
    Restarted,
    Suspended,
    WasCancelled,
    Yielded,
)
from earmark.replay.replay import Replay
from earmark.runs import entries, transitions
from earmark.runs.heads import Cancellation, Head, RunState
from earmark.runs.journal import Operation, State
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.attributes import assign
from earmark.storage.due import Lane
from earmark.values.failures import failure
from earmark.worker import announcing, tidying


def suspend(rt: Runtime, replay: Replay, suspended: Suspended) -> None:
    head, wake_at = replay.head, suspended.wake_at
    is_announced = due.lane_of(head) == Lane.TIMER and head.wake_at == wake_at
    settled = assign(Head.settled, replay.history.settled(rt.now() - rt.settings.writer_lifetime_ms))
    replay.writer.conclude(rt, [*transitions.suspending(rt, head, wake_at), settled], will_be_read=True)
    if wake_at is not None and not is_announced:
        # Never at once, or timers that are milliseconds apart would each have a replay.
        queues.notify(rt, head.pk, head.sk, at_ms=max(wake_at, rt.now() + 1))
    tidying.after_wake(rt, replay.history, parked=replay.waits.open)


def interrupt(rt: Runtime, replay: Replay, interrupted: Interrupted) -> None:
    """Stop the run until it is retried."""
    head, writer = replay.head, replay.writer
    error = failure("Interrupted", interrupted.message) | {"operation": interrupted.operation}
    error |= {"cause": interrupted.raised} if interrupted.raised else {}
    writer.keep_only_attempts()
    if head.cancellation is Cancellation.FORCED:  # It came during this wake, and the next carries it out.
        raise Halt(Yielded())
    told = announcing.of_state(rt, head, RunState.INTERRUPTED, error=error)
    writer.conclude(rt, transitions.interrupting(rt, head, error), told)
    writer.deliver_the_rest(rt)
    telemetry.log.warning("run interrupted", workflow=head.workflow, operation=interrupted.operation)
    telemetry.emit(rt.settings, "worker", {"RunsInterrupted": 1})
    tidying.clear_needs(rt, replay.history)


def restart(rt: Runtime, replay: Replay, restarted: Restarted) -> None:
    history, head, writer = replay.history, replay.head, replay.writer
    _close_all(rt, replay, keep_detached=False)
    for wait in history.journal.operations.values():
        if isinstance(wait.opening, entries.Event) and wait.ended_as(State.COMPLETED) and not wait.resolved:
            _leave_behind(rt, replay, wait)
        elif isinstance(wait.opening, entries.Task) and wait.is_unused_answer:
            _note_unused(rt, replay, history.bookmarks[wait.key])
    if any(row.unchecked for row in history.bookmarks.values()):
        writer.commit(rt)  # Its event counts as taken only if a journal has had it.
        tidying.accept_events(rt, history, stay_due=True)
        if any(checking.is_taken(row, history.journal) for row in history.bookmarks.values()):
            raise Halt(Yielded())
    told = announcing.of_unread_faults(rt, history)
    writer.restart(rt, transitions.restarting(rt, head, restarted.input, restarted.busy_restarts), told)
    queues.wake(rt, head)
    writer.deliver_the_rest(rt)
    telemetry.log.info("run restarted", workflow=head.workflow)


def end(rt: Runtime, replay: Replay, ended: Finished | Faulted | WasCancelled) -> None:
    head = replay.head
    with ExitStack() as stack:
        if head.turn is not None:
            from earmark.limits import turns  # Here, so that an app without keys loads neither.
            from earmark.starts import keyed

            if isinstance(ended, WasCancelled) and head.epoch == 0 and replay.journal.has_no_calls:
                keyed.start_owed(rt, head)
            stack.enter_context(turns.ending(rt, head))
        _end(rt, replay, ended)
    telemetry.log.info(f"run {head.state.lower()}", workflow=head.workflow)
    telemetry.emit(rt.settings, "worker", {f"Runs{head.state}": 1})
    replay.writer.deliver_the_rest(rt)
    accepting.expire_signals(rt, head)
    tidying.after_wake(rt, replay.history, parked=())


def _end(rt: Runtime, replay: Replay, ended: Finished | Faulted | WasCancelled) -> None:
    history, head, writer = replay.history, replay.head, replay.writer
    if head.parent_pk:
        writer.commit_ahead(rt, nearly_last=True)
    cut_short, redone = _close_all(rt, replay, keep_detached=True), list[Operation]()
    outcome: list[Action]
    match ended:
        case Finished():
            _tell_parent(rt, head, State.COMPLETED, ended.output)
            history.journal.seen, state, output = history.journal.length, RunState.FINISHED, ended.output
            told = announcing.of_state(rt, head, state, output=output)
            outcome = [Head.output.set(history.store(output if head.parent_pk else output.only_to_show()))]
        case Faulted():
            redone = [*ended.to_redo(), *filter(ended.reopens, cut_short)]
            writer.supersede(redone, head.retries + 1)
            _tell_parent(rt, head, State.FAILED, ended.error, head.fault_id)
            state, told = RunState.FAULTED, announcing.of_state(rt, head, RunState.FAULTED, error=ended.error)
            outcome = [Head.error.set(history.store(ended.error))]
            outcome += [Head.compensated.set(True)] if ended.compensated else []
        case WasCancelled():
            _tell_parent(rt, head, State.FAILED, cancellation_of(head))
            state, told, outcome = RunState.CANCELLED, announcing.of_state(rt, head, RunState.CANCELLED), []
    told += announcing.of_unread_faults(rt, history, but=redone)
    writer.record_interventions()
    is_only_head = not told and _ends_as_one_row(replay)
    outcome += [Head.has_progress.set(True)] if replay.reporter and replay.reporter.has_report else []
    outcome += transitions.ending(rt, head, state, is_only_head=is_only_head)
    writer.conclude(rt, outcome, told, nearly_last=True)


def _ends_as_one_row(replay: Replay) -> bool:
    head, history, writer = replay.head, replay.history, replay.writer
    return (
        history.is_only_head
        and head.epoch == 0
        and not (children.may_have_link(head) or writer.has_streamed)
        and not any(each.needs_a_row for each in history.journal.operations.values())
        and not history.log.outgrows_head(writer.unwritten)
    )


def _close_all(rt: Runtime, replay: Replay, *, keep_detached: bool) -> Collection[Operation]:
    """Cancel what is open, and give up the holds. Returns what this has cancelled, and the code had not.

    A detached child's bookmark stays open, so that a retry of the run does not start another. The outcomes
    are recorded last: if time runs out first, the next wake must find the same operations open.
    """
    history, writer = replay.history, replay.writer
    forced, rows = replay.head.cancellation is Cancellation.FORCED, history.bookmarks
    operations = [
        each for each in history.journal.operations.values() if not each.closed or each.holds_a_place
    ]
    if any(each.key in rows for each in operations):
        writer.commit_ahead(rt)
    recorded: list[entries.Entry] = []
    cut_short = []
    for operation in operations:
        future = replay.futures.get(operation.key)
        is_called_off = future is not None and future.cancelling
        if operation.holds_a_place:
            cancelling.release(rt, rows[operation.key])
            recorded.append(entries.Released(operation.key, rt.now()))
        elif is_called_off or not (keep_detached and getattr(operation.opening, "detached", False)):
            stopped = bool(future and future.stopped)
            outcome = cancelling.close_unattended(
                rt, operation, rows.get(operation.key), forced=forced, stopped=stopped
            )
            recorded.append(outcome)
            cut_short += [operation] if outcome.state == State.CANCELLED and not is_called_off else []
        if operation.key in rows and rt.deadline.near and operation is not operations[-1]:
            raise Halt(Yielded())
    for entry in recorded:
        writer.record(entry, urgent=False)
    return cut_short


def _leave_behind(rt: Runtime, replay: Replay, wait: Operation) -> None:
    """An event that the workflow never looked at is kept. A request that it took can have no reply now."""
    assert wait.outcome
    if not (wait.was_used or wait.superseded):
        replay.writer.commit_ahead(rt)
        accepting.keep_unread(rt, replay.history.bookmarks[wait.key], replay.history.load(wait.outcome.value))
    elif wait.outcome.event_id:
        replay.writer.commit_ahead(rt)
        replies.close(rt, replies.of(replay.head, wait.outcome.event_id), replies.ReplyState.UNANSWERED)


def _note_unused(rt: Runtime, replay: Replay, task: Bookmark) -> None:
    """The journal that shows it is about to go."""
    if not task.unused:
        replay.writer.commit_ahead(rt)
        task.amend([Bookmark.unused.set(True)], Bookmark.unused.does_not_exist())
        if rt.deadline.near:
            raise Halt(Yielded())


def _tell_parent(rt: Runtime, head: Head, state: State, result: Any, fault_id: str | None = None) -> None:
    """It needs no outbox item: until it has ended the run is due, and would tell again."""
    if row := bookmark.of_parent(head):
        closing.answer(rt, row, state, result, [assign(Bookmark.result_digest, fault_id)])
