"""Every change of a run's state. Each is one conditional write of the head, and nothing else writes one.

| State       | Meaning                                         | Entered by                            |
|-------------|-------------------------------------------------|---------------------------------------|
| Pending     | Waiting for a worker                            | `start`, `restart`, `retry`, `resume` |
| Executing   | A worker has been at it for a second or more    | `mark_executing`                      |
| Suspended   | Waiting for a bookmark, or for its key          | `suspend`, `await_turn`               |
| Interrupted | The code does not fit the journal, or hangs     | `interrupt`                           |
| Finished    | The workflow returned                           | `finish`                              |
| Cancelled   | Its worker carried out `request_cancellation`   | `end_cancelled`                       |
| Faulted     | The workflow raised                             | `fault`                               |

The first four are running, and may become any other. The last three have ended: `retry` and `resume` make
a Faulted run Pending again, and otherwise only `hide` and `remove` follow. `call_to_turn` makes a run that
awaits its turn Pending.

A function that returns a bool says whether its write won. Either way, `head` then shows the stored row.
Rows that are given as `along` are created by the same write, or not at all.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action

from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import DAY, milliseconds
from earmark.core.codec.encoded import Encoded
from earmark.core.runtime import Runtime
from earmark.core.telemetry import log
from earmark.messaging import queues
from earmark.runs import heads, tags
from earmark.runs.heads import Cancellation, Head, RunState, Turn
from earmark.storage import due, listings, payloads
from earmark.storage.attributes import assign
from earmark.storage.due import Lane
from earmark.storage.rows import Contention, Key, Row, Transaction, ttl_at

_ALIAS_MS = 30 * DAY
_CANCEL_TRIES = 10
_SIGNAL_MAILBOXES = 32


@dataclass(frozen=True, kw_only=True)
class Start:
    workflow: str
    instance_id: str
    input: Encoded
    correlation_id: str | None = None
    request_digest: str | None = None
    """Of a dispatch through the API. Without one, the id counts as derived."""
    parent: Key | None = None
    quiet: bool | None = None
    depth: int = 0
    from_handler: bool | None = None
    tags: Mapping[str, str] | None = None
    lenders: tuple[str, ...] = ()
    anonymous: bool = False
    """Its id is random, so no request can repeat it."""
    sent_at: int | None = None
    """For an event, when it was accepted. Events may be matched in another order."""


def start(rt: Runtime, tenant: str, request: Start, *, cancelled: bool = False) -> tuple[Head, bool]:
    """Create a run and wake it, or give the run that has its id. The bool says whether it is new."""
    pk = heads.partition_key(tenant, request.instance_id)
    # Side rows are written before the head, and must not land in a partition that is being purged.
    if payloads.is_large(request.input) and (existing := Head.find(pk, heads.HEAD)):
        return existing, False
    head = draft(rt, tenant, request)
    head.cancellation = Cancellation.FORCED if cancelled else None
    nonce, stored_input = head.nonce, head.input
    if created := head.create() or head.nonce == nonce:
        note_start(head)
    else:
        payloads.remove(pk, stored_input)
    if due.lane_of(head) == Lane.RESUME:
        queues.wake(rt, head)
    return head, created


def draft(rt: Runtime, tenant: str, request: Start) -> Head:
    """The head of a new run, not yet stored."""
    now, pk = rt.now(), heads.partition_key(tenant, request.instance_id)
    nonce = rt.new_id(heads.NONCE_CHARACTERS)
    stored_input = payloads.store(pk, request.input, folder=heads.incarnation(nonce, 0))
    head = Head(
        pk,
        heads.HEAD,
        workflow=request.workflow,
        correlation_id=request.correlation_id,
        state=RunState.PENDING,
        nonce=nonce,
        quiet=request.quiet,
        depth=request.depth,
        from_handler=_from_handler(rt, request),
        derived=request.request_digest is None or None,
        request_digest=request.request_digest,
        tags=request.tags or None,
        trace=rt.catalog.tracer.current(),
        lenders=" ".join(request.lenders) or None,
        input=stored_input,
        created_at=now,
        updated_at=now,
    )
    if request.parent:
        head.parent_pk, head.parent_sk = request.parent
    due.mark(head, Lane.RESUME, rt.resend_at())
    suffix = heads.CHILD_SUFFIX if request.parent else ""
    listings.enter(head, heads.listing(tenant), listings.by_time(head, now) + suffix)
    return head


def note_start(head: Head) -> None:
    parent = heads.instance_id_of(head.parent_pk) if head.parent_pk else None
    log.info("run started", tenant_id=head.tenant, instance_id=head.id, workflow=head.workflow, parent=parent)
    with suppress(*AWS_ERRORS, Contention):  # The run's worker writes those that are missing.
        tags.index(head)


def alias(rt: Runtime, tenant: str, request: Start, instance_id: str, *, skipped: bool) -> Head:
    """The row, not yet stored, by which a repeat of a start that made no run gets the same answer."""
    now = rt.now()
    return Head(
        heads.partition_key(tenant, request.instance_id),
        heads.HEAD,
        format=2,
        workflow=request.workflow,
        state=RunState.CANCELLED,
        nonce=rt.new_id(heads.NONCE_CHARACTERS),
        request_digest=request.request_digest,
        alias_of=instance_id,
        skipped=skipped or None,
        ttl=ttl_at(now + _ALIAS_MS),
        created_at=now,
        updated_at=now,
        purged_at=now,
    )


def merge(rt: Runtime, head: Head, request: Start, alias: Head | None) -> bool:
    """Give a run that has yet to begin another input. Its version stays, so a burst cannot hold it up."""
    # In a folder of its own, so that removing the input before it cannot touch an equal one after it.
    stored = payloads.store(head.pk, request.input, folder=f"{head.incarnation}/{rt.new_id()}")
    actions = [Head.input.set(stored), assign(Head.correlation_id, request.correlation_id)]
    actions += [assign(Head.from_handler, _from_handler(rt, request))]
    actions += [Head.depth.set(request.depth)] if request.depth > head.depth else []
    actions += [Head.input_at.set(request.sent_at or rt.now())]
    may_take_it = _yet_to_begin(head)
    if request.sent_at:
        has_no_newer = Head.input_at.does_not_exist() | (Head.input_at <= request.sent_at)
        may_take_it &= has_no_newer
    replaced, transaction = head.input, Transaction().amend(head, actions, may_take_it)
    merged = (transaction.create(alias) if alias else transaction).commit()
    payloads.remove(head.pk, replaced if merged else stored)
    return merged


def displace(rt: Runtime, head: Head, by: str, transaction: Transaction) -> None:
    """Cancel a run that has yet to begin, in the transaction that makes the run which takes its place."""
    cancelling = [Head.cancellation.set(Cancellation.FORCED), Head.displaced_by.set(by)]
    as_read = _yet_to_begin(head) & (Head.input == head.input) & _owes_the_same(head)
    transaction.change(head, cancelling + due.at(head, Lane.RESUME, rt.resend_at()), as_read)


def owe(head: Head, start: bytes, transaction: Transaction) -> None:
    """Have a child that has yet to begin hold a start which gives way to it."""
    transaction.amend(head, [Head.owed.set(start)], _yet_to_begin(head) & _owes_the_same(head))


def await_turn(rt: Runtime, head: Head, as_read: Condition) -> bool:
    """Suspend a run before its replay, while another has its key."""
    return head.change([*_entering(RunState.SUSPENDED, rt.now()), *due.never()], head.still_current & as_read)


def call_to_turn(rt: Runtime, head: Head) -> None:
    waiting = head.still_current & (Head.turn != Turn.HELD)
    _change_and_wake(rt, head, _entering(RunState.PENDING, rt.now()), waiting)


def begin_turn(head: Head, as_read: Condition) -> bool:
    """It races with `merge`, so `head` then has the input that stands."""
    return head.change([Head.turn.set(Turn.HELD)], head.still_current & as_read)


def mark_executing(head: Head, as_read: Condition) -> None:
    """Show the run as Executing, unless a rival worker has suspended it: nothing would change it back."""
    if not head.amend([Head.state.set(RunState.EXECUTING)], head.still_current & as_read):
        head.reload()


def note_replay(head: Head, note: str, kills: int, as_read: Condition) -> None:
    """Like the next two, it is no change of state."""
    head.replay_note = note  # If the call fails, the note may be stored all the same.
    head.amend([Head.replay_note.set(note), Head.replay_kills.set(kills), Head.hung_at.remove()], as_read)


def note_hang(head: Head, note: str, new_note: str, line: str) -> None:
    head.amend([Head.replay_note.set(new_note), Head.hung_at.set(line)], Head.replay_note == note)


def forget_replay(head: Head) -> None:
    head.amend([Head.replay_note.remove()], Head.replay_note.exists())


def suspend(rt: Runtime, head: Head, started_children: str | None, as_read: Condition) -> bool:
    """Write this even if the run is Suspended already, so that only one of two rival workers clears needs."""
    actions = [Head.error.remove(), assign(Head.started_children, started_children)]
    return _wait(rt, head, RunState.SUSPENDED, actions, as_read)


def interrupt(
    rt: Runtime, head: Head, error: dict[str, Any], as_read: Condition, along: Sequence[Row]
) -> bool:
    return _wait(rt, head, RunState.INTERRUPTED, [Head.error.set(head.store(error))], as_read, along)


def restart(rt: Runtime, head: Head, input: Encoded, busy_restarts: int) -> bool:
    """Begin the next incarnation, with a new input and an empty journal."""
    epoch = head.epoch + 1
    actions = [
        Head.epoch.set(epoch),
        Head.input.set(payloads.store(head.pk, input, folder=heads.incarnation(head.nonce, epoch))),
        assign(Head.busy_restarts, busy_restarts or None),
        Head.has_waited.remove(),
        Head.linked_from.set(Head.linked_from | (f"{rt.now() + 1:014d}" if head.epoch else heads.ALL_LINKED)),
        *_entering(RunState.PENDING, rt.now()),
    ]
    return _change_and_wake(rt, head, actions, head.still_current)


def finish(rt: Runtime, head: Head, output: Encoded, along: Sequence[Row]) -> bool:
    output = output if head.parent_pk else output.only_to_show()
    return _end(rt, head, RunState.FINISHED, along, Head.output.set(head.store(output)), Head.error.remove())


def fault(rt: Runtime, head: Head, error: dict[str, Any], along: Sequence[Row], *, compensated: bool) -> bool:
    actions = Head.error.set(head.store(error)), *([Head.compensated.set(True)] if compensated else [])
    return _end(rt, head, RunState.FAULTED, along, *actions)


def end_cancelled(rt: Runtime, head: Head, along: Sequence[Row]) -> bool:
    return _end(rt, head, RunState.CANCELLED, along, Head.error.remove())


def request_cancellation(rt: Runtime, head: Head, how: Cancellation) -> None:
    """Flag the run and wake it. Its own worker carries the cancellation out, so nothing races a step."""
    not_forced = Head.cancellation.does_not_exist() | (Head.cancellation != Cancellation.FORCED)
    for _ in range(_CANCEL_TRIES):
        if head.vanished or not head.running or head.cancellation in (how, Cancellation.FORCED):
            return
        flag: list[Action] = [Head.cancellation.set(how), Head.updated_at.set(rt.now())]
        if _change_and_wake(rt, head, flag, head.still_current & not_forced):
            log.info("run cancellation requested", tenant_id=head.tenant, instance_id=head.id)
            return
    raise Contention("The run kept restarting while it was being cancelled.")


def request_replay(rt: Runtime, head: Head) -> None:
    """Wake a run for a row that cannot be due itself. One that is interrupted waits for its retry."""
    replayable = Head.state.is_in(RunState.PENDING, RunState.EXECUTING, RunState.SUSPENDED)
    _change_and_wake(rt, head, [Head.updated_at.set(rt.now())], replayable)


def retry(rt: Runtime, head: Head) -> bool:
    """Continue a faulted or interrupted run."""
    return _change_and_wake(rt, head, _retrying(rt, head), head.unchanged)


def resume(rt: Runtime, head: Head, parent_sk: str, lenders: tuple[str, ...]) -> bool:
    """Have a child report to a new bookmark of its retried parent, and retry it if it has faulted.

    A child that is running is woken too: a worker that is ending it now reports to the old bookmark.
    """
    retrying = [] if head.running else _retrying(rt, head)
    adopting = [Head.parent_sk.set(parent_sk), assign(Head.lenders, " ".join(lenders) or None)]
    return _change_and_wake(rt, head, adopting + retrying, head.unchanged)


def note_compensation(head: Head) -> None:
    """A run above it has made up for its fault, which it has reported and may have yet to store."""
    head.change([Head.compensated.set(True)], (Head.nonce == head.nonce) & (Head.retries == head.retries))


def note_signal(head: Head, mailbox: str) -> None:
    """Record where a signal waits for a running run. Either its end sees that, or `head` then shows the end.

    It is no change of state. Past a bound nothing is recorded, and such signals wait out their expiry.
    """
    known = head.signal_mailboxes or set()
    if head.running and mailbox not in known and len(known) < _SIGNAL_MAILBOXES:
        running = Head.state.is_in(*heads.RUNNING) & (Head.nonce == head.nonce)
        if not head.amend([Head.signal_mailboxes.add({mailbox})], running):
            head.reload()


def set_tags(head: Head, values: Mapping[str, str], as_read: Condition) -> bool:
    """Replace a running run's tags. The version changes, so that an overtaken worker cannot set them back."""
    return head.change([Head.tags.set(values)], head.still_current & as_read)


def note_trace(head: Head, trace: str, as_read: Condition) -> None:
    head.amend([Head.trace.set(trace)], as_read & Head.trace.does_not_exist())


def note_linked(head: Head, order: str) -> bool:
    shown = (Head.nonce == head.nonce) & Head.purged_at.does_not_exist()
    return head.amend([Head.linked_from.set(order)], shown)


def hide(rt: Runtime, head: Head, *, due_now: bool = False) -> bool:
    """Begin the purge of a run that has ended. From here on it is not shown, retried or replaced."""
    actions = [Head.purged_at.set(rt.now()), *listings.leave()]
    return head.change(actions + (due.at(head, Lane.PURGE, rt.now()) if due_now else []), head.unchanged)


def remove(rt: Runtime, head: Head, tombstone_ms: int) -> None:
    """End a purge. An id that Earmark derived leaves a tombstone, so that a late start finds it taken."""
    if not head.derived:
        head.remove(head.unchanged)
        return
    fields = {
        name: getattr(head, name) for name in ("workflow", "state", "nonce", "created_at", "updated_at")
    }
    fields["purged_at"] = head.purged_at or rt.now()
    Head(head.pk, head.sk, ttl=ttl_at(rt.now() + tombstone_ms), **fields).create(or_replace=head.unchanged)


def _from_handler(rt: Runtime, request: Start) -> bool | None:
    return request.from_handler or rt.catalog.handles_failures(request.workflow) or None


def _yet_to_begin(head: Head) -> Condition:
    not_cancelled = Head.cancellation.does_not_exist()
    waiting: Condition = head.still_current & (Head.turn == Turn.FIRST) & not_cancelled
    return waiting


def _owes_the_same(head: Head) -> Condition:
    same: Condition = Head.owed == head.owed if head.owed else Head.owed.does_not_exist()
    return same


def _entering(state: RunState, now_ms: int) -> list[Action]:
    return [Head.state.set(state), Head.updated_at.set(now_ms), Head.replay_note.remove()]


def _retrying(rt: Runtime, head: Head) -> list[Action]:
    """Raising the count of retries sets aside the operations that the fault marked.

    The next replay makes new rows beside them, so a command that is still undelivered keeps its marker.
    """
    faulted = head.state is RunState.FAULTED
    actions: list[Action] = [Head.retries.set(head.retries + faulted)]
    if faulted and head.turn_since:
        # A new age, so that the worker which ended it cannot give up the turn that it takes now.
        actions += [Head.turn.set(Turn.AGAIN), Head.turn_since.set(max(rt.now(), head.turn_since + 1))]
    return [*actions, *_entering(RunState.PENDING, rt.now()), Head.finished_at.remove(), Head.error.remove()]


def _change_and_wake(rt: Runtime, head: Head, actions: list[Action], condition: Condition) -> bool:
    if won := head.change(actions + due.at(head, Lane.RESUME, rt.resend_at()), condition):
        queues.wake(rt, head)
    return won


def _wait(
    rt: Runtime,
    head: Head,
    state: RunState,
    details: Sequence[Action],
    as_read: Condition,
    along: Sequence[Row] = (),
) -> bool:
    actions = [*_entering(state, rt.now()), Head.has_waited.set(True), *details, *due.never()]
    return _change(head, actions, head.still_current & as_read, along)


def _end(rt: Runtime, head: Head, state: RunState, along: Sequence[Row], *outcome: Action) -> bool:
    now = rt.now()
    purge = due.at(head, Lane.PURGE, now + milliseconds(rt.catalog.retention))
    actions = [*outcome, *_entering(state, now), Head.finished_at.set(now), *purge]
    same_parent = Head.parent_sk == head.parent_sk if head.parent_sk else Head.parent_sk.does_not_exist()
    return _change(head, actions, head.still_current & same_parent, along)


def _change(head: Head, actions: list[Action], condition: Condition, along: Sequence[Row]) -> bool:
    if not along:
        return head.change(actions, condition)
    transaction = Transaction().change(head, actions, condition)
    for row in along:
        transaction.create(row)
    won = transaction.commit()
    head.reload()
    return won
