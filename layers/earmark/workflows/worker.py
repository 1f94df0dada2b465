"""The worker: replays the run that a wake names, and only then clears the needs that woke it."""

from collections.abc import Mapping
from typing import Any, NoReturn

from earmark.core import telemetry
from earmark.core.failures import failure
from earmark.core.runtime import Runtime
from earmark.messaging import backlogs, batches, queues, visibility
from earmark.messaging.queues import Wake
from earmark.outbox import delivery, items
from earmark.outbox.items import CommitStatus, Item
from earmark.runs import heads, tags, transitions
from earmark.runs.heads import Cancellation, RunState
from earmark.storage import due
from earmark.storage.due import Lane
from earmark.storage.rows import tenant_of
from earmark.tenants import marks
from earmark.workflows import ending, kills, spans
from earmark.workflows.executor import execute
from earmark.workflows.journal import Journal
from earmark.workflows.operations import hold
from earmark.workflows.outcomes import (
    Aborted,
    Halt,
    Interrupted,
    ReplayOutcome,
    Restarted,
    Suspended,
    WasCancelled,
    Yielded,
)
from earmark.workflows.replay import Replay

# Cleanup goes on past the point where work stops. What it does not reach is resent, and cleared then.
_CLEANUP_MARGIN_MS = 500


def handle_batch(rt: Runtime, event: Mapping[str, Any]) -> dict[str, Any]:
    return batches.process(rt, event, _handle, queue_url=rt.settings.wake_queue_url)


def _handle(rt: Runtime, record: batches.Record) -> None:
    wake = Wake.model_validate_json(record.body)
    if marks.is_marked(rt, tenant_of(wake.pk)):
        return
    instance_id = None if wake.feeds else heads.instance_id_of(wake.pk)
    with (
        telemetry.bound(request_id=wake.request_id, tenant_id=tenant_of(wake.pk), instance_id=instance_id),
        visibility.held(rt, rt.settings.wake_queue_url, record.receipt_handle),
    ):
        if wake.feeds:
            backlogs.feed(rt, wake)
        elif not backlogs.set_aside(rt, wake, record):
            _resume(rt, wake, record)


def _resume(rt: Runtime, wake: Wake, record: batches.Record) -> None:
    journal = Journal.read(wake.pk)
    if journal is None or journal.head.purged_at is not None:
        return
    # With no need outstanding, this wake is a duplicate or was overtaken.
    if not journal.needs and due.lane_of(journal.head) != Lane.RESUME:
        return
    replay = Replay(rt.catalog, journal, rt, after_crash=wake.resent or record.receive_count > 1)
    try:
        with spans.of_invocation(rt, journal):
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
        _advance(rt, replay, wake, record)
    except Halt:
        # The needs stay due, so if this message is lost the run is woken all the same.
        queues.send_wake(rt, replay.head.pk, rt.new_id(24))
        return
    except Exception as error:
        # This wake's next delivery would take the failure for a kill, unless a new wake takes its place.
        if kills.excuse(replay.head) or not queues.send_wake(rt, wake.pk, rt.new_id(24), resent=True):
            raise
        telemetry.log_failure("message failed and was sent anew", error)
        return
    for row in replay.journal.needs:
        if due.lane_of(row) == Lane.RESUME and rt.deadline.remaining_ms > _CLEANUP_MARGIN_MS:
            due.clear(row)


def _end_process(rt: Runtime, record: batches.Record, *, handled: bool) -> NoReturn:
    """Stop a step that has timed out and still runs. Lambda will not see to the message, so this does."""
    telemetry.log.warning("a step that timed out is still running, so the worker ends its process")
    rt.catalog.tracer.flush()
    # Last of all, since it frees the run for another worker, which may begin the step's next attempt.
    (batches.acknowledge if handled else batches.redeliver_soon)(rt, rt.settings.wake_queue_url, record)
    rt.threads.end_process()


def _advance(rt: Runtime, replay: Replay, wake: Wake, record: batches.Record) -> None:
    """Take the run as far as it goes. Returns once it is stored as suspended or ended, else raises Halt.

    A query is no snapshot: beside a rival worker it can show a closed bookmark and miss an earlier row.
    So every path that returns has seen the head unchanged since the query, or has ended the incarnation.
    """
    journal = replay.journal
    head = journal.head
    # Only a retry or a cancellation moves an interrupted run, and both make its head due.
    if not head.running or (head.state is RunState.INTERRUPTED and due.lane_of(head) != Lane.RESUME):
        if not head.reload() or head.write_id != journal.version:
            raise Halt(Yielded())
        if not head.running:
            ending.cancel_open(rt, journal)
        return
    if replay.after_crash or wake.fed:  # The wake that was set aside may have been a resent one.
        # What a dead worker committed goes out before anything that comes after it in the workflow.
        untried = [item for item in journal.items if item.kind != "webhook" and item.attempts == 0]
        delivery.after_commit(
            rt, [item for item in untried if _commit_status(journal, item) is CommitStatus.COMMITTED]
        )
    ending.delete_retired(rt, journal)
    tags.index(head, journal.blobs)
    never_began = head.cancellation and head.epoch == 0 and not journal.operations
    if never_began or head.cancellation is Cancellation.FORCED:
        _record(rt, replay, WasCancelled())
    elif not head.awaits_turn or _takes_turn(rt, journal):
        outcome = kills.counted(replay, record, execute)
        if not isinstance(outcome, Aborted | Yielded):
            replay.inbox.close(rt)
        if isinstance(outcome, Suspended):
            hold.drop_unreached(replay)
        _record(rt, replay, outcome)
    for item in journal.items:
        if _commit_status(journal, item) is CommitStatus.ORPHAN:
            items.remove(item)


def _takes_turn(rt: Runtime, journal: Journal) -> bool:
    """False if another run has its key, and it is now suspended."""
    from earmark.limits import turns  # Here, so that an app without keys does not load it.

    head = journal.head
    if turns.ask(rt, head):
        stored = transitions.begin_turn(head, journal.head_unchanged)
    else:
        stored = transitions.await_turn(rt, head, journal.head_unchanged)
    if not stored:
        raise Halt(Yielded())
    journal.version = head.write_id
    return not head.awaits_turn


def _record(rt: Runtime, replay: Replay, outcome: ReplayOutcome) -> None:
    journal, head = replay.journal, replay.head
    match outcome:
        case Aborted():
            raise outcome.error
        case Yielded():
            raise Halt(outcome)
        case Suspended():
            if not transitions.suspend(rt, head, replay.child_starts.record(), journal.head_unchanged):
                _yield_to_rival(rt, journal)
        case Interrupted():
            error = failure("Interrupted", outcome.message) | {"operation": outcome.operation}
            error |= {"cause": outcome.raised} if outcome.raised else {}
            if not ending.interrupt(rt, journal, error):
                _yield_to_rival(rt, journal)
            telemetry.log.warning("run interrupted", workflow=head.workflow, operation=outcome.operation)
            telemetry.emit(rt.settings, "worker", {"RunsInterrupted": 1})
        case Restarted():
            ending.restart(rt, journal, outcome)
        case _:
            ending.end(rt, journal, outcome)


def _yield_to_rival(rt: Runtime, journal: Journal) -> NoReturn:
    """The head has changed. If a rival worker ended the run, it may not have seen what this one opened."""
    if not journal.head.running:
        ending.cancel_open(rt, journal)
    raise Halt(Yielded())


def _commit_status(journal: Journal, item: Item) -> CommitStatus:
    owner = journal.operations.get((item.owner_sk or "").rpartition("/")[2])
    return items.commit_status(item, owner if owner and owner.sk == item.owner_sk else None)
