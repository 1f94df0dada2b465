"""How an event joins its batch. `cutting.py` makes runs of those that have.

An event that is for batches alone is stored as their member in the first place. Any other joins while it is
handed out, in one transaction with the row that says so.
"""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import count

from pynamodb.expressions.update import Action

from earmark import telemetry
from earmark.core import bounds
from earmark.core.clock import DAY
from earmark.core.errors import Refusal
from earmark.declarations import limits
from earmark.declarations.catalog import WorkflowSpec
from earmark.events import batch_rows, targets
from earmark.events.batch_rows import Member, Tally
from earmark.events.queued_events import QueuedEvent
from earmark.messaging import queues
from earmark.runtime import Runtime
from earmark.starts import starting
from earmark.storage import due, payloads
from earmark.storage.due import Lane
from earmark.storage.rows import FAILED_CALL, Row, Transaction, ttl_at
from earmark.values import jsontext

_INLINE_BYTES = 16 * 1024
"""More than other rows hold, since a member is never updated, and an object takes several calls."""


def members_of(rt: Runtime, event: QueuedEvent, workflows: Iterable[str]) -> list[Member]:
    """What stands for the event in these batches. Nothing if one refuses it, and so needs a dead letter."""
    try:
        return [_member(rt, event, rt.catalog.workflows[name]) for name in workflows]
    except Refusal:
        return []


def join(rt: Runtime, event: QueuedEvent, workflow: WorkflowSpec) -> None:
    """Add an event that is being handed out. It may be repeated."""
    member = with_payload(_member(rt, event, workflow))
    joined = targets.handed(rt, event.tenant, event.id, f"#batch-{jsontext.digest(workflow.name)}")
    Transaction().create(joined).create(member).commit()
    announce(rt, [member])


def with_payload(member: Member) -> Member:
    """Call it right before the member is written."""
    packed = payloads.Packed(member.unsaved)
    fits = len(packed.data) <= _INLINE_BYTES
    member.payload = packed.inline if fits else payloads.store(member.pk, member.sk, member.unsaved)
    return member


def announce(rt: Runtime, stored: Sequence[Member]) -> None:
    """Count members, and have their batches started in time. If this fails, the members are due anyway."""
    by_batch: dict[str, list[Member]] = {}
    for member in stored:
        by_batch.setdefault(member.pk, []).append(member)

    def add(members: list[Member]) -> None:
        try:
            if len(by_batch) == 1 or not rt.deadline.near:
                _count(rt, members)
        except FAILED_CALL as error:
            telemetry.log_failure("a batch was not told of its events, and may start late", error)

    with queues.batching(rt):
        rt.concurrently(add, list(by_batch.values()), rt.settings.batch_concurrency)


def look_at(rt: Runtime, tally: Tally, at_ms: int) -> None:
    """Have the members looked at by then. Only whoever brings that time forward sends a message."""
    if tally.due_at is None or tally.due_at > at_ms:
        is_later = Row.due_at.does_not_exist() | (Row.due_at > at_ms)
        if tally.amend(due.at(tally, Lane.TIMER, at_ms), is_later):
            _send(rt, tally)


def _count(rt: Runtime, members: list[Member]) -> None:
    pk, name = members[0].pk, members[0].workflow
    batch = rt.catalog.workflows[name].batch
    assert batch
    ttl, starts_by = ttl_at(rt.now() + batch.within_ms + DAY), members[0].sent_at + batch.within_ms
    tally = Tally(pk, batch_rows.TALLY, workflow=name, waiting=len(members), ttl=ttl)
    adding: list[Action] = [Tally.waiting.add(len(members)), Tally.ttl.set(ttl)]
    if not (tally.amend(adding, Row.pk.exists()) or tally.create()):
        tally.amend(adding, Row.pk.exists())
    look_at(rt, tally, min(starts_by, rt.now()) if tally.waiting >= batch.size else starts_by)


def _send(rt: Runtime, tally: Tally) -> None:
    """What is too far off for SQS is sent by the bookmark processor, as any timer is."""
    if (tally.due_at or 0) - rt.now() <= queues.MAX_DELAY_MS:
        queues.hand_over(rt, Lane.TIMER, [due.hit_for(tally)])


def _member(rt: Runtime, event: QueuedEvent, workflow: WorkflowSpec) -> Member:
    """Raises a Refusal if the event could not be a batch even by itself."""
    batch, key = workflow.batch, ""
    assert batch
    payload = batch.item.admit(event.load())
    jsontext.check_payload(f"{batch.item.what}, in a list,", [payload.json])
    if batch.by:
        key = limits.key_of(f"the batch of {workflow.name!r}", partial(batch.by, batch.item.decode(payload)))
    if workflow.keyed:
        starting.check_key(workflow, workflow.input.listing(batch.item, [payload]))
    # The events of one millisecond keep the order in which this process took them.
    number = next(rt.cache.setdefault(_member, count()))
    member = Member(
        f"{event.tenant}/batch/{jsontext.digest(workflow.name, key)}",
        f"{batch_rows.MEMBERS}{event.sent_at:014d}/{number:010x}/{event.id}",
        workflow=workflow.name,
        name=event.name,
        correlation_id=event.correlation_id,
        depth=bounds.check_depth(event.depth),
        from_handler=event.from_handler,
        trace=event.trace,
    )
    due.enter(member, Lane.EVENT, rt.resend_at(event.sent_at + batch.within_ms))
    member.unsaved = payload
    return member
