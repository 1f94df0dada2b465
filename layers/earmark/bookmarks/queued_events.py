"""An event's row: making it, moving it between stages, removing it, and its dead letters."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pynamodb.expressions.update import Action

from earmark.bookmarks import mailboxes
from earmark.bookmarks.mailboxes import QueuedEvent, Stage
from earmark.core.clock import milliseconds
from earmark.core.codec.encoded import Encoded
from earmark.core.errors import Conflict
from earmark.core.runtime import Runtime
from earmark.messaging import dead_letters, jobs
from earmark.runs import heads
from earmark.storage import due, listings, payloads
from earmark.storage.due import Lane
from earmark.storage.rows import Transaction


@dataclass(frozen=True, kw_only=True)
class Draft:
    name: str
    payload: Encoded
    correlation_id: str | None = None
    instance_id: str | None = None
    starts: bool = True
    only_workflow: str | None = None
    correlated: bool = False
    sent_at: int | None = None
    depth: int = 0
    from_handler: bool | None = None


@dataclass(frozen=True)
class Mismatch:
    """A run or a workflow that the event was meant for, and why it could not take it."""

    detail: str
    instance_id: str | None = None
    workflow: str | None = None


def listing(tenant: str) -> str:
    return f"{tenant}/events"


def expiry(rt: Runtime) -> int:
    return rt.now() + milliseconds(rt.catalog.event_ttl)


def compose(rt: Runtime, tenant: str, draft: Draft) -> QueuedEvent:
    """The row for an event, for `storing`. A signal is for one run, and so begins as kept."""
    now, event_id = rt.now(), rt.new_id(24)
    mailbox, stage = mailboxes.for_event(tenant, draft.name, draft.correlation_id), Stage.FRESH
    if draft.instance_id is not None:
        head = heads.get(tenant, draft.instance_id)
        if not head.running:
            raise Conflict(f"The run {head.id!r} has ended ({head.state}).", code="finished")
        mailbox, stage = mailboxes.for_signal(tenant, head.id, head.nonce, draft.name), Stage.KEPT
    payload, guard = store_guarded(rt, mailbox, draft.payload)
    event = QueuedEvent(
        mailbox,
        f"event/{draft.sent_at or now:014d}/{event_id}",
        name=draft.name,
        correlation_id=draft.correlation_id,
        instance_id=draft.instance_id,
        payload=payload,
        starts=draft.starts,
        only_workflow=draft.only_workflow,
        correlated=draft.correlated or None,
        depth=draft.depth,
        from_handler=draft.from_handler,
        trace=rt.catalog.tracer.current(),
        stage=stage,
        expires_at=expiry(rt) if stage is Stage.KEPT else None,
    )
    event.guard = guard
    due.mark(event, Lane.EVENT, rt.resend_at())
    listings.enter(event, listing(tenant), listings.by_time(event, now))
    return event


def store_guarded(rt: Runtime, mailbox: str, value: Any) -> tuple[bytes, QueuedEvent | None]:
    """Store a payload in a mailbox. If that takes side rows, a guard is stored before them, and returned.

    The write that refers to the side rows must `release` it. A guard is an event that is spent already, and
    due once its writer is dead. So after a kill, matching removes it and its side rows like any other.
    """
    folder = rt.new_id(24)
    guard = QueuedEvent(
        mailbox,
        f"guard/{rt.now():014d}/{folder}",
        name="guard",
        starts=False,
        stage=Stage.ASSIGNED,
        targets=payloads.store(mailbox, {}),
        taken=True,
    )

    def store_guard(reference: bytes) -> None:
        guard.payload = reference
        due.mark(guard, Lane.EVENT, rt.now() + rt.settings.writer_lifetime_ms)
        Transaction().create(guard).commit()

    stored = payloads.store(mailbox, value, folder=folder, before_side_rows=store_guard)
    return stored, guard if guard.payload else None


def release(guard: QueuedEvent | None, transaction: Transaction) -> Transaction:
    return transaction.remove(guard, guard.unchanged) if guard else transaction


def discard(guard: QueuedEvent | None) -> None:
    """Remove side rows that nothing came to refer to."""
    if guard:
        removing(guard).commit()


def storing(event: QueuedEvent, transaction: Transaction | None = None) -> Transaction:
    return release(event.guard, transaction or Transaction()).create(event)


def removing(event: QueuedEvent, transaction: Transaction | None = None) -> Transaction:
    transaction = (transaction or Transaction()).remove(event, QueuedEvent.stage == event.stage)
    for sk in {*payloads.side_rows(event.payload), *payloads.side_rows(event.targets)}:
        transaction.remove(payloads.Blob(event.pk, sk))
    return transaction


def keep(rt: Runtime, event: QueuedEvent, *, skipped: bool = False) -> bool:
    """Keep an event that nobody took, for the next wait."""
    noted = [QueuedEvent.skipped.set(True)] if skipped else []
    return _move(rt, event, Stage.KEPT, QueuedEvent.expires_at.set(expiry(rt)), *noted)


def reject(rt: Runtime, event: QueuedEvent, reason: str, detail: str) -> bool:
    """Put an event that nobody took on its way to the dead letters."""
    return _move(rt, event, Stage.REJECTED, QueuedEvent.reason.set(reason), QueuedEvent.detail.set(detail))


def mask(event: QueuedEvent, payload: Encoded, masked: Callable[[Any], Any]) -> None:
    """Note the secrets that a wait's type finds in it. The API cannot know that type."""
    shown = _with_masks(event, payload).shown
    if (hidden := masked(shown)) != shown:
        event.masks = payloads.inline(Encoded(payload.json).showing(hidden).marks["shown"])
        # On a blank copy, as an update would bring `event` up to date behind its caller's back.
        QueuedEvent(event.pk, event.sk).amend([QueuedEvent.masks.set(event.masks)], QueuedEvent.pk.exists())


def write_letter(rt: Runtime, event: QueuedEvent, reason: str, mismatch: Mismatch) -> None:
    """Write a dead letter. One for a single run or workflow names it, so that a replay reaches no other."""
    payload = _with_masks(event, payloads.load_encoded(event.pk, event.payload))
    content = {
        "name": event.name,
        "input": payload.json,
        "correlationId": event.correlation_id,
        "workflowInstanceId": mismatch.instance_id,
        "correlated": bool(event.correlated or (mismatch.instance_id and not event.instance_id)),
        "workflow": mismatch.workflow,
        "start": event.starts,
    } | ({"fromHandler": True} if event.from_handler else {})
    dead_letters.create(
        rt,
        event.tenant,
        (event.id, mismatch.instance_id, mismatch.workflow),
        source=dead_letters.Source.EVENT,
        name=event.name,
        reason=reason,
        detail=mismatch.detail,
        content=Encoded(content, payload.marks),
        instance_id=mismatch.instance_id,
        correlation_id=event.correlation_id,
    )


def _with_masks(event: QueuedEvent, payload: Encoded) -> Encoded:
    masks = {"shown": payloads.load(event.pk, event.masks)} if event.masks else {}
    return Encoded(payload.json, payload.marks | masks)


def _move(rt: Runtime, event: QueuedEvent, stage: Stage, *actions: Action) -> bool:
    soon = due.at(event, Lane.EVENT, rt.resend_at())
    not_taken = QueuedEvent.taken.does_not_exist()
    moved = [QueuedEvent.stage.set(stage), *actions, *soon, *jobs.forget_place()]
    return event.change(moved, event.unchanged & not_taken)
