"""Every change of a run's state. Each is one conditional write of the head.

| State       | Meaning                                         | Entered by                               |
|-------------|-------------------------------------------------|------------------------------------------|
| Pending     | Waiting for a worker                            | `start`, `restarting`, `retry`, `resume` |
| Executing   | A worker has been at it for a second or more    | an append to its journal                 |
| Suspended   | Waiting for a bookmark, a time or its key       | `suspending`, `await_turn`               |
| Interrupted | The code does not fit the journal, or hangs     | `interrupting`                           |
| Finished    | The workflow returned                           | `ending`                                 |
| Cancelled   | Its worker carried out `request_cancellation`   | `ending`                                 |
| Faulted     | The workflow raised                             | `ending`                                 |

The first four are running, and may become any other. The last three have ended: `retry` and `resume` make
a Faulted run Pending again, `redo` a Finished one too, and otherwise only `hide` and `remove` follow.
`call_to_turn` makes a run that awaits its turn Pending.

The worker's changes are parts of an append, so their functions give actions. Of the others, one that returns
a bool says whether its write won. Either way, `head` then shows the stored row.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action

from earmark.core.clock import DAY, SECOND, milliseconds
from earmark.messaging import queues
from earmark.runs import heads, tags
from earmark.runs.entries import Intervention
from earmark.runs.heads import Cancellation, Head, RunState, Turn
from earmark.runs.interventions import adding
from earmark.runtime import Runtime
from earmark.storage import due, listings, payloads
from earmark.storage.attributes import assign
from earmark.storage.due import Lane
from earmark.storage.rows import FAILED_CALL, Contention, Key, Transaction, ttl_at
from earmark.telemetry import log
from earmark.values.codec.encoded import Encoded

REMEMBERED_MS = 30 * DAY
"""How long an id stays taken for a start that may be repeated: well past the life of a dead letter."""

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
    head = draft(rt, tenant, request)
    head.cancellation = Cancellation.FORCED if cancelled else None
    nonce = head.nonce
    if created := head.create() or head.nonce == nonce:
        note_start(head)
    if due.lane_of(head) == Lane.RESUME:
        queues.wake(rt, head)
    return head, created


def draft(rt: Runtime, tenant: str, request: Start) -> Head:
    """The head of a new run, not yet stored."""
    now, pk = rt.now(), heads.partition_key(tenant, request.instance_id)
    nonce = rt.new_id(heads.NONCE_CHARACTERS)
    stored_input = heads.store(pk, heads.incarnation(nonce, 0), request.input, name=rt.new_id())
    head = Head(
        pk,
        heads.HEAD,
        workflow=request.workflow,
        correlation_id=request.correlation_id,
        state=RunState.PENDING,
        nonce=nonce,
        append_id=nonce[:6],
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
    due.enter(head, Lane.RESUME, rt.resend_at())
    suffix = heads.CHILD_SUFFIX if request.parent else ""
    listings.enter(head, heads.listing(tenant), listings.by_time(head, now) + suffix)
    return head


def note_start(head: Head) -> None:
    parent = heads.instance_id_of(head.parent_pk) if head.parent_pk else None
    log.info("run started", tenant_id=head.tenant, instance_id=head.id, workflow=head.workflow, parent=parent)
    with suppress(*FAILED_CALL):  # The run's worker writes those that are missing.
        tags.index(head)


def alias(rt: Runtime, tenant: str, request: Start, instance_id: str, *, skipped: bool) -> Head:
    """The row, not yet stored, by which a repeat of a start that made no run gets the same answer."""
    now = rt.now()
    return Head(
        heads.partition_key(tenant, request.instance_id),
        heads.HEAD,
        workflow=request.workflow,
        state=RunState.CANCELLED,
        nonce=rt.new_id(heads.NONCE_CHARACTERS),
        request_digest=request.request_digest,
        alias_of=instance_id,
        skipped=skipped or None,
        ttl=ttl_at(now + REMEMBERED_MS),
        created_at=now,
        updated_at=now,
        purged_at=now,
    )


def merge(rt: Runtime, head: Head, request: Start, alias: Head | None) -> bool:
    """Give a run that has yet to begin another input. Its version stays, so a burst cannot hold it up."""
    # Under a name of its own, so that removing the input before it cannot touch an equal one after it.
    stored = heads.store(head.pk, head.incarnation, request.input, name=rt.new_id())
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


def note_replay(head: Head, note: str, kills: int, as_read: Condition) -> None:
    """It amends the head, and so leaves its state and version as they are."""
    head.replay_note = note  # If the call fails, the note may be stored all the same.
    head.amend([Head.replay_note.set(note), Head.replay_kills.set(kills), Head.hung_at.remove()], as_read)


def note_hang(head: Head, note: str, new_note: str, line: str) -> None:
    head.amend([Head.replay_note.set(new_note), Head.hung_at.set(line)], Head.replay_note == note)


def forget_replay(head: Head) -> None:
    head.amend([Head.replay_note.remove()], Head.replay_note.exists())


def suspending(rt: Runtime, head: Head, wake_at: int | None) -> list[Action]:
    lane = due.never() if wake_at is None else due.at(head, Lane.TIMER, wake_at)
    return [
        *_entering(RunState.SUSPENDED, rt.now()),
        Head.error.remove(),
        assign(Head.wake_at, wake_at),
        *lane,
    ]


def interrupting(rt: Runtime, head: Head, error: dict[str, Any]) -> list[Action]:
    return [*_entering(RunState.INTERRUPTED, rt.now()), Head.error.set(head.store(error)), *due.never()]


def restarting(rt: Runtime, head: Head, input: Encoded, busy_restarts: int) -> list[Action]:
    """Begin the next incarnation, with a new input."""
    epoch = head.epoch + 1
    return [
        Head.epoch.set(epoch),
        Head.input.set(heads.store(head.pk, heads.incarnation(head.nonce, epoch), input)),
        assign(Head.busy_restarts, busy_restarts or None),
        Head.step_chunks.remove(),
        Head.emitted.remove(),
        *_entering(RunState.PENDING, rt.now()),
        *due.at(head, Lane.RESUME, rt.resend_at()),
    ]


def ending(rt: Runtime, head: Head, state: RunState, *, is_only_head: bool) -> list[Action]:
    """A run that is one row is left to TTL, unless its id must stay taken for longer than it is kept.

    Any id must stay taken while a request that is starting it may be repeated by the SDK.
    """
    now, kept_ms = rt.now(), milliseconds(rt.catalog.retention)
    actions = [*_entering(state, now), Head.finished_at.set(now), Head.wake_at.remove()]
    actions += [] if state is RunState.FAULTED else [Head.error.remove()]
    if is_only_head and kept_ms >= (REMEMBERED_MS if head.derived else rt.settings.writer_lifetime_ms):
        return [*actions, Head.ttl.set(ttl_at(now + kept_ms)), *due.never()]
    return actions + due.at(head, Lane.PURGE, now + kept_ms)


def wake_for_timer(rt: Runtime, head: Head) -> bool:
    is_due = (Head.due_shard == head.due_shard) & (Head.wake_at <= rt.now())
    return _change_and_wake(rt, head, [Head.updated_at.set(rt.now())], is_due)


def request_cancellation(
    rt: Runtime, head: Head, how: Cancellation, asked: Intervention | None = None
) -> None:
    """Flag the run and wake it. Its own worker carries the cancellation out, so nothing races a step."""
    not_forced = Head.cancellation.does_not_exist() | (Head.cancellation != Cancellation.FORCED)
    for _ in range(_CANCEL_TRIES):
        if head.vanished or not head.running or head.cancellation in (how, Cancellation.FORCED):
            return
        flag: list[Action] = [Head.cancellation.set(how), Head.updated_at.set(rt.now()), *adding(asked)]
        if _change_and_wake(rt, head, flag, head.still_current & not_forced):
            log.info("run cancellation requested", tenant_id=head.tenant, instance_id=head.id)
            return
    raise Contention("The run kept restarting while it was being cancelled.")


def retry(rt: Runtime, head: Head, asked: Intervention | None = None) -> bool:
    """Continue a faulted or interrupted run."""
    return _change_and_wake(rt, head, [*_retrying(rt, head), *adding(asked)], head.unchanged)


def redo(
    rt: Runtime, head: Head, asked: Intervention, transaction: Transaction, *, unless_faulted: bool = False
) -> bool:
    """Leave a redo for the run's worker. A run that has stopped is retried by the same write."""
    stays = unless_faulted and head.state is RunState.FAULTED
    is_going = head.running and head.state is not RunState.INTERRUPTED
    actions = [Head.updated_at.set(rt.now())] if is_going or stays else _retrying(rt, head)
    actions += [] if stays else due.at(head, Lane.RESUME, rt.resend_at())
    as_read = head.still_current & Head.cancellation.does_not_exist() if is_going else head.unchanged
    if (won := transaction.change(head, [*actions, *adding(asked)], as_read).commit()) and head.reload():
        queues.wake(rt, head)
    return won


def pause(rt: Runtime, head: Head, lane: str, as_read: Condition) -> bool:
    """In place of a replay. The run is due for nothing until its workflow is resumed."""
    waiting = _entering(RunState.SUSPENDED, rt.now()) if head.state is RunState.EXECUTING else []
    return head.change([*waiting, *due.at(head, lane, rt.now())], as_read)


def unpause(rt: Runtime, head: Head) -> None:
    _change_and_wake(rt, head, [Head.updated_at.set(rt.now())], Head.due_shard == head.due_shard)


def resume(rt: Runtime, head: Head, parent_sk: str, lenders: tuple[str, ...]) -> bool:
    """Have a child report to a new bookmark of its retried parent, and retry it if it has faulted.

    A child that is running is woken too: a worker that is ending it now reports to the old bookmark.
    """
    retrying = [] if head.running else _retrying(rt, head)
    as_it_was = head.still_current & (Head.parent_sk == head.parent_sk) if head.running else head.unchanged
    adopting = [Head.parent_sk.set(parent_sk), assign(Head.lenders, " ".join(lenders) or None)]
    return _change_and_wake(rt, head, adopting + retrying, as_it_was)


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


def note_trace(head: Head, trace: str, as_read: Condition) -> None:
    head.amend([Head.trace.set(trace)], as_read & Head.trace.does_not_exist())


def note_linked(head: Head, order: str) -> bool:
    shown = (Head.nonce == head.nonce) & Head.purged_at.does_not_exist()
    return head.amend([Head.linked_from.set(order)], shown)


def hide(rt: Runtime, head: Head, *, due_now: bool = False) -> bool:
    """Begin the purge of a run that has ended. From here on it is not shown, retried or replaced."""
    actions = [Head.purged_at.set(rt.now()), Head.ttl.remove(), *listings.leave()]
    return head.change(actions + (due.at(head, Lane.PURGE, rt.now()) if due_now else []), head.unchanged)


def purge_in_place_of_ttl(head: Head) -> None:
    """A run that was taken to be only its head has other rows. Its version stays, so that no retry fails."""
    assert head.ttl
    head.amend([Head.ttl.remove(), *due.at(head, Lane.PURGE, head.ttl * SECOND)], head.unchanged)


def remove(rt: Runtime, head: Head) -> None:
    """End a purge. An id that Earmark derived leaves a tombstone, so that a late start finds it taken."""
    if not head.derived:
        head.remove(head.unchanged)
        return
    fields = {
        name: getattr(head, name) for name in ("workflow", "state", "nonce", "created_at", "updated_at")
    }
    fields["purged_at"] = head.purged_at or rt.now()
    Head(head.pk, head.sk, ttl=ttl_at(rt.now() + REMEMBERED_MS), **fields).create(or_replace=head.unchanged)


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
    """Raising the count of retries supersedes the operations that the fault named."""
    has_ended = not head.running
    actions: list[Action] = [Head.retries.set(head.retries + has_ended)]
    if has_ended and head.turn_since:
        # A new age, so that the worker which ended it cannot give up the turn that it takes now.
        actions += [Head.turn.set(Turn.AGAIN), Head.turn_since.set(max(rt.now(), head.turn_since + 1))]
    gone = (Head.finished_at, Head.output, Head.error, Head.ttl)
    return [*actions, *_entering(RunState.PENDING, rt.now()), *(each.remove() for each in gone)]


def _change_and_wake(rt: Runtime, head: Head, actions: list[Action], condition: Condition) -> bool:
    if won := head.change(actions + due.at(head, Lane.RESUME, rt.resend_at()), condition):
        queues.wake(rt, head)
    return won
