"""Ending, interrupting or restarting a run. The head is written last, so a crash repeats the rest."""

from collections.abc import Callable

from pynamodb.expressions.update import Action

from earmark.bookmarks import closing, events, mailboxes
from earmark.core import telemetry
from earmark.core.codec.encoded import Encoded
from earmark.core.failures import Failure
from earmark.core.runtime import Runtime
from earmark.outbox import delivery, items
from earmark.outbox.commands import Report, RunInstance
from earmark.outbox.execution import cancellation_of, execute
from earmark.runs import heads, transitions
from earmark.runs.heads import Cancellation, Head, RunState, claimant_of
from earmark.runs.operations import Operation, State
from earmark.storage.rows import Row
from earmark.workflows import announcing, kinds
from earmark.workflows.journal import Journal
from earmark.workflows.outcomes import Faulted, Finished, Halt, Restarted, WasCancelled, Yielded

_DELETE_BATCH = 25
_RECENT_ROWS_KEPT = 50


def cancel_bookmark(
    rt: Runtime,
    row: Operation,
    *,
    even_detached: bool = False,
    forced: bool = False,
    ended_in: int | None = None,
    stopped_by: str | None = None,
) -> None:
    """Cancel an operation. The same write commits its kind's cancel command, unless it is detached."""
    extra: list[Action] = [] if ended_in is None else [Operation.ended_in.set(ended_in)]
    extra += [] if stopped_by is None else [Operation.stopped_by.set(stopped_by)]
    staged = []
    if (even_detached or not row.detached) and (command := kinds.of(row).cancel_command(row, forced=forced)):
        staged = items.stage(rt, row, [command], on_cancel=True)
        extra.append(Operation.cancel_marker.set(staged[0].marker))
    has_place = row.state is State.RUNNING
    if has_place:
        leave_limit(rt, row)
    closing.cancel(rt, row, extra)
    if not has_place:
        leave_limit(rt, row)
    if staged and row.cancel_marker == staged[0].marker:
        delivery.after_commit(rt, staged)
    elif staged:
        items.remove(staged[0])


def leave_limit(rt: Runtime, row: Operation) -> None:
    """Give up a hold's place, or one that a waiter was offered.

    A hold does so before its row is closed, so that after a crash the next replay does it again.
    """
    if row.waits_at:
        from earmark.limits import claims  # Here, so that an app without limits does not load it.

        claims.leave(rt, row.waits_at, claimant_of(row))


def stop_mark(head: Head, path: str) -> str:
    """Marks the rows that are cancelled along with a branch, or with the run. See `Operation.stopped_by`."""
    return f"{head.retries} {path}"


def cancel_open(
    rt: Runtime,
    journal: Journal,
    *,
    keep_detached: bool = True,
    reopens: Callable[[Operation], bool] = lambda row: True,
) -> None:
    """Cancel the open operations. A retry opens anew those that `reopens` says.

    A detached child's bookmark stays open, so that a retry of the run does not start another.
    """
    head = journal.head
    forced = head.cancellation is Cancellation.FORCED
    for row in journal.operations.values():
        if not row.closed and not (row.detached and keep_detached):
            ended_in = head.retries if reopens(row) else None
            stopped_by = stop_mark(head, "") if row.branch else None
            cancel_bookmark(rt, row, forced=forced, ended_in=ended_in, stopped_by=stopped_by)
            if rt.deadline.near:
                raise Halt(Yielded())


def end(rt: Runtime, journal: Journal, outcome: Finished | Faulted | WasCancelled) -> None:
    if journal.head.turn is None:
        return _end(rt, journal, outcome)
    from earmark.limits import keyed_starts, turns

    if isinstance(outcome, WasCancelled) and journal.head.epoch == 0 and not journal.operations:
        keyed_starts.start_owed(rt, journal.head)
    with turns.ending(rt, journal.head):
        return _end(rt, journal, outcome)


def _end(rt: Runtime, journal: Journal, outcome: Finished | Faulted | WasCancelled) -> None:
    head = journal.head
    cancel_open(rt, journal, reopens=outcome.reopens if isinstance(outcome, Faulted) else lambda row: True)
    match outcome:
        case Finished():
            _report(rt, head, outcome.output, failed=False)
            told = announcing.prepare(rt, head, RunState.FINISHED, output=outcome.output)
            ended = transitions.finish(rt, head, outcome.output, told)
        case Faulted():
            for row in {row.sk: row for row in outcome.to_redo}.values():
                row.amend([Operation.ended_in.set(head.retries)], Operation.state == row.state)
            _report(rt, head, Encoded(outcome.error), failed=True, fault_mark=head.fault_mark)
            told = announcing.prepare(rt, head, RunState.FAULTED, error=outcome.error)
            ended = transitions.fault(rt, head, outcome.error, told, compensated=outcome.compensated)
        case WasCancelled():
            _report(rt, head, Encoded(cancellation_of(head)), failed=True)
            told = announcing.prepare(rt, head, RunState.CANCELLED)
            ended = transitions.end_cancelled(rt, head, told)
    if not ended:
        raise Halt(Yielded())
    telemetry.log.info(f"run {head.state.lower()}", workflow=head.workflow)
    telemetry.emit(rt.settings, "worker", {f"Runs{head.state}": 1})
    delivery.after_commit(rt, told)
    events.expire_signals(rt, head)


def interrupt(rt: Runtime, journal: Journal, error: Failure) -> bool:
    """Stop a run until it is retried. False if its head has changed since the journal was read."""
    told = announcing.prepare(rt, journal.head, RunState.INTERRUPTED, error=error)
    if won := transitions.interrupt(rt, journal.head, error, journal.head_unchanged, told):
        delivery.after_commit(rt, told)
    return won


def restart(rt: Runtime, journal: Journal, outcome: Restarted) -> None:
    cancel_open(rt, journal, keep_detached=False)
    for row in journal.operations.values():
        if row.sk not in outcome.read:
            kinds.of(row).keep_unread(rt, journal, row)
    if not transitions.restart(rt, journal.head, outcome.input, outcome.busy_restarts):
        raise Halt(Yielded())
    telemetry.log.info("run restarted", workflow=journal.head.workflow)


def delete_retired(rt: Runtime, journal: Journal) -> None:
    """Delete the rows from before a restart, but for those whose marker an undelivered command needs."""
    pk, owners = journal.head.pk, {item.owner_sk for item in journal.items}
    # A stale worker that never saw a row would make it anew once it was gone, so the recent ones stay.
    recent = sorted(journal.retired, key=lambda row: row.created_at)[-_RECENT_ROWS_KEPT:]
    kept = owners | {row.sk for row in recent if row.created_at + rt.settings.writer_lifetime_ms > rt.now()}
    unneeded = []
    for row in journal.retired:
        if not row.closed:  # Only a stale worker leaves one open.
            cancel_bookmark(rt, row)
        elif row.sk not in kept:
            unneeded.append(row)
    for start in range(0, len(unneeded), _DELETE_BATCH):
        batch = unneeded[start : start + _DELETE_BATCH]
        for row in batch:
            kinds.of(row).before_delete(rt, row)
        Row.remove_many([key for row in batch for key in mailboxes.waiter_keys(row)])
        Row.remove_many((pk, row.sk) for row in batch)
        if rt.deadline.near:
            raise Halt(Yielded())
    # Side rows are shared within an incarnation, so they go with the last of its rows and commands.
    staying = {row.sk for row in journal.retired} - {row.sk for row in unneeded}
    in_use = {sk.split("/")[1] for sk in staying | owners if sk}
    folders = {sk: sk.split("/")[1] for sk in journal.blobs}
    Row.remove_many(
        (pk, sk) for sk, name in folders.items() if journal.is_retired(name) and name not in in_use
    )


def _report(rt: Runtime, head: Head, result: Encoded, *, failed: bool, fault_mark: str | None = None) -> None:
    """Tell the parent. It needs no outbox item: until it has ended the run is due, and reports again."""
    if head.parent_pk and head.parent_sk:
        report = Report(
            bookmark_sk=head.parent_sk,
            failed=failed,
            fault_mark=fault_mark,
            quiet=head.quiet,
            result=result.json,
        )
        parent_id = heads.instance_id_of(head.parent_pk)
        execute(rt, head.tenant, RunInstance(instance_id=parent_id, cause=report, marks=result.marks))
