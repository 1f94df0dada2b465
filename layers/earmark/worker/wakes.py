"""The worker: replays the run that a wake names, and only then clears the needs that woke it."""

from collections.abc import Mapping
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn

from earmark import received, telemetry
from earmark.authoring.contexts import context_for
from earmark.history import History
from earmark.messaging import backlogs, batches, queues, visibility
from earmark.messaging.messages import Feed, Wake
from earmark.outbox import delivery
from earmark.outbox.items import CommitStatus
from earmark.replay import calls as calls  # Inside a workflow, an import that failed would be its fault.
from earmark.replay import live
from earmark.replay.endings import (
    Aborted,
    Ending,
    Halt,
    Interrupted,
    Restarted,
    Suspended,
    WasCancelled,
    Yielded,
)
from earmark.replay.execution import execute
from earmark.replay.replay import STORAGE_ERRORS, Replay
from earmark.runs import heads, interventions, pauses, tags, transitions
from earmark.runs.heads import Cancellation, RunState
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.due import Lane
from earmark.storage.rows import Row
from earmark.tenants import closed_ids
from earmark.worker import crashes, ending, lineage, spans, tidying


def handle_batch(rt: Runtime, event: Mapping[str, Any]) -> dict[str, Any]:
    return batches.process(rt, event, _handle, queue_url=rt.settings.wake_queue_url)


def _handle(rt: Runtime, record: batches.Record) -> None:
    message = received.message_in(record)
    if closed_ids.is_closed(rt, message.tenant):
        return
    with (
        telemetry.bound(tenant_id=message.tenant),
        visibility.held(rt, rt.settings.wake_queue_url, record.receipt_handle),
    ):
        if isinstance(message, Feed):
            backlogs.feed(rt, message)
        elif isinstance(message, Wake):
            with telemetry.bound(request_id=message.request_id, instance_id=heads.instance_id_of(message.pk)):
                if not (backlogs.set_aside(rt, message, record) or _is_stale(message)):
                    _resume(rt.serving(message.tenant), message, record)


def _is_stale(wake: Wake) -> bool:
    """Of a fan-in's many wakes, the first sees to all. Each of the others then costs one small read."""
    if wake.cause is None:
        return False
    cause = Row.find(wake.pk, wake.cause)
    return cause is None or due.lane_of(cause) != Lane.RESUME


def _resume(rt: Runtime, wake: Wake, record: batches.Record) -> None:
    after_crash = wake.resent or record.receive_count > 1
    history = History.read(wake.pk, with_settled=after_crash)
    if history is None:
        return
    head = history.head
    if not head.running:
        tidying.after_the_end(rt, history)
    # With no need outstanding, this wake is a duplicate or was overtaken.
    if Lane.RESUME not in map(due.lane_of, [head, *history.bookmarks.values(), *history.retired]):
        tidying.accept_events(rt, history)  # The last worker may have died before that.
        return
    # Only a retry or a cancellation moves an interrupted run, and both make its head due.
    if not head.running or (head.state is RunState.INTERRUPTED and due.lane_of(head) != Lane.RESUME):
        tidying.while_at_rest(rt, history)
        return
    lineage.pass_on(rt, history)
    replay = Replay(rt.catalog, history, rt, live.go_on, after_crash=after_crash)
    try:
        with spans.of_invocation(rt, history):
            _wake(rt, replay, wake, record)
    except Exception as error:
        if replay.pool.has_overrun:
            telemetry.log_failure("message failed and will be redelivered", error)
            _end_process(rt, record, handled=False)
        raise
    backlogs.note_wake(rt)
    if replay.pool.has_overrun:
        _end_process(rt, record, handled=True)


def _wake(rt: Runtime, replay: Replay, wake: Wake, record: batches.Record) -> None:
    try:
        if outcome := _advance(rt, replay, record):
            _record(rt, replay, outcome)
    except Halt:
        # The needs stay due, so if this message is lost the run is woken all the same.
        _save_attempts(rt, replay)
        if not _leaves_it_to_a_rival(replay):
            queues.send_wake(rt, wake.pk, rt.new_id(24))
    except Exception as error:
        _save_attempts(rt, replay)
        # This wake's next delivery would take the failure for a kill, unless a new wake takes its place.
        if crashes.clear_note(replay.head) or not queues.send_wake(rt, wake.pk, rt.new_id(24), resent=True):
            raise
        telemetry.log_failure("message failed and was sent anew", error)
    finally:
        if replay.writer.stream:
            replay.writer.stream.close()


def _leaves_it_to_a_rival(replay: Replay) -> bool:
    """What that one has not seen is resent. If losers sent wakes, rivals could keep beating each other."""
    return replay.history.log.is_lost and replay.head.running


def _advance(rt: Runtime, replay: Replay, record: batches.Record) -> Ending | None:
    """Take the run as far as it goes. None if it is paused, or another run has its key."""
    history, head = replay.history, replay.head
    if history.upgrade and not history.upgrade.store(rt, history.log, history.bookmarks, history.items):
        raise Halt(Yielded())
    replay.writer.retract_dead_attempts(rt)
    _deliver_untried(rt, history)
    tidying.delete_retired(rt, history)
    history.tag_keys = tags.index(head, history.tag_keys)
    if interventions.has_pending_redo(head):  # No run can end before this, even by force.
        _begin_redos(rt, replay)
    never_began = head.cancellation and head.epoch == 0 and history.journal.has_no_calls
    if never_began or head.cancellation is Cancellation.FORCED:
        return WasCancelled()
    if (head.awaits_turn and not _takes_turn(rt, history)) or _is_paused(rt, history):
        return None
    replay.look_ahead = partial(copy_context().run, _look_ahead, replay)
    return crashes.execute_counting_crashes(replay, record, lambda: execute(replay, context_for))


def _look_ahead(replay: Replay) -> Ending:
    from earmark.worker import dry_run  # Here, so that no other run pays for loading it.

    return dry_run.follow(replay.catalog, replay).ending


def _record(rt: Runtime, replay: Replay, outcome: Ending) -> None:
    match outcome:
        case Aborted():
            raise outcome.error
        case Yielded():
            raise Halt(outcome)
        case Suspended():
            ending.suspend(rt, replay, outcome)
        case Interrupted():
            ending.interrupt(rt, replay, outcome)
        case Restarted():
            ending.restart(rt, replay, outcome)
        case _:
            ending.end(rt, replay, outcome)


def _save_attempts(rt: Runtime, replay: Replay) -> None:
    """Whatever has stopped this wake, the steps that have run must not run again."""
    with suppress(Halt, *STORAGE_ERRORS):
        if replay.writer.has_unwritten_attempts:
            replay.writer.commit(rt)


def _deliver_untried(rt: Runtime, history: History) -> None:
    """What an earlier wake committed goes out before anything that comes after it in the workflow."""
    committed = history.items_that_are(CommitStatus.COMMITTED)
    delivery.after_commit(rt, [item for item in committed if item.kind != "webhook" and item.attempts == 0])


def _begin_redos(rt: Runtime, replay: Replay) -> NoReturn:
    """Supersede what they name. The next wake replays from that."""
    from earmark.lifecycle import redo  # Here, so that no other run pays for loading it.

    head, writer = replay.head, replay.writer
    writer.record_interventions()
    for asked in (each for each in interventions.pending(head) if each.name == interventions.REDO):
        redo.tell_parent(rt, head, asked)
        named = redo.superseded_by(asked, replay.journal)
        default = replay.journal.length if asked.steps or replay.redoing.is_under_way else 0
        asked.since = min((each.turn or each.position for each in named), default=default)
        writer.record(asked)
        writer.supersede(named, anew=True)
    writer.commit(rt)
    raise Halt(Yielded())


def _is_paused(rt: Runtime, history: History) -> bool:
    head = history.head
    for pause in pauses.in_force(rt, head.tenant, head.workflow)[:1]:
        as_read = history.log.fence & head.unchanged
        if interventions.has_pending_redo(head) or not transitions.pause(rt, head, pause.lane, as_read):
            raise Halt(Yielded())
        tidying.accept_events(rt, history)
        tidying.clear_needs(rt, history)
        tidying.decline_offers(rt, history)
        return True
    return False


def _takes_turn(rt: Runtime, history: History) -> bool:
    from earmark.limits import turns  # Here, so that an app without keys does not load it.

    head = history.head
    as_read = history.log.fence & head.unchanged
    if not (
        transitions.begin_turn(head, as_read)
        if turns.ask(rt, head)
        else transitions.await_turn(rt, head, as_read)
    ):
        raise Halt(Yielded())
    return not head.awaits_turn


def _end_process(rt: Runtime, record: batches.Record, *, handled: bool) -> NoReturn:
    """Stop a step that has timed out and still runs. Lambda will not see to the message, so this does."""
    telemetry.log.warning("a step that timed out is still running, so the worker ends its process")
    rt.catalog.tracer.flush()
    # Last of all, since it frees the run for another worker, which may begin the step's next attempt.
    (batches.acknowledge if handled else batches.redeliver_soon)(rt, rt.settings.wake_queue_url, record)
    rt.threads.end_process()
