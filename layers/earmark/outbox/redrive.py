"""Dead letters for the messages that SQS gave up on, and the replay of every kind of dead letter."""

import re
from collections.abc import Mapping
from typing import Any

from earmark.bookmarks import tasks
from earmark.core import bounds
from earmark.core.errors import Conflict, NotFound
from earmark.core.resources import DELIVERY_QUEUE, WAKE_QUEUE
from earmark.events import accepting, queued_events
from earmark.messaging import batches, dead_letters, queues, undeliverable
from earmark.messaging.dead_letters import DeadLetter, Source
from earmark.messaging.undeliverable import Verdict
from earmark.outbox import delivery, items, webhooks
from earmark.runs import heads
from earmark.runs.journal import State
from earmark.runtime import Runtime
from earmark.storage import listings, payloads
from earmark.storage.rows import Transaction
from earmark.tenants import marks
from earmark.values.codec.encoded import Encoded

UNKNOWN_TENANT = "_unknown"
"""Where a message that names no tenant is filed. A key made for this tenant reads those letters."""

# Not parsed as JSON: a message may be here just because it cannot be.
_PARTITION = re.compile(rf'"pk":\s*"(({bounds.ID_PATTERN})/[^"]+)"')
_ROW = re.compile(r'"sk":\s*"([^"]+)"')

_FATES = {
    State.COMPLETED: "it was completed",
    State.FAILED: "it was reported as failed",
    State.TIMED_OUT: "it timed out",
    State.CANCELLED: "it was cancelled",
}


def handle_batch(rt: Runtime, event: Mapping[str, Any]) -> dict[str, Any]:
    kept: list[str] = []

    def handle(rt: Runtime, record: batches.Record) -> None:
        match undeliverable.judge(rt, record):
            case Verdict.UNDONE:
                _write_letter(rt, record)
            case Verdict.TOO_EARLY:
                kept.append(record.message_id)

    reply = batches.process(rt, event, handle, queue_url=None)
    reply["batchItemFailures"] += [{"itemIdentifier": message_id} for message_id in kept]
    return reply


def replay_dead_letter(rt: Runtime, tenant: str, letter_id: str) -> None:
    letter = dead_letters.get(rt, tenant, letter_id)
    if letter.replayed_at is not None:
        raise _already_replayed()
    stored = payloads.load_encoded(letter.pk, letter.content)
    content = stored.json
    match letter.source:
        case Source.OUTBOX:
            if isinstance(content, dict) and content.get("event_type") == webhooks.RUN_TASK:
                _refuse_if_closed(rt, tenant, content["payload"]["taskId"])
            item = items.standalone(rt, tenant, stored)
            _mark_replayed(rt, letter, Transaction().create(item))
            delivery.enqueue(rt, item)
        case Source.EVENT:
            draft = queued_events.Draft(
                name=content["name"],
                payload=Encoded(content["input"], stored.marks),
                correlation_id=content["correlationId"],
                instance_id=content["workflowInstanceId"],
                only_workflow=content["workflow"],
                correlated=content.get("correlated", False),
                origin=content.get("origin"),
                starts=content["start"],
                from_handler=content.get("fromHandler"),
            )
            event = queued_events.compose(rt, tenant, draft)
            _mark_replayed(rt, letter, queued_events.storing(rt, event))
            accepting.match_now(rt, event)
        case Source.QUEUE:
            queue = WAKE_QUEUE if content["queue"] == WAKE_QUEUE.name else DELIVERY_QUEUE
            partition = _PARTITION.search(content["body"])
            queues.send_again(rt, queue, partition[1] if partition else tenant, content["body"])
            _mark_replayed(rt, letter, Transaction())


def _refuse_if_closed(rt: Runtime, tenant: str, task_id: str) -> None:
    """A task is announced again only if it can still be answered, or its receiver would work for nothing."""
    try:
        task = tasks.get(rt, tenant, task_id)
        fate = _FATES.get(State.TIMED_OUT if task.overdue(rt.now()) else task.state)
    except NotFound:
        fate = "its run was purged"
    if fate:
        detail = f"The task has since closed ({fate}), so nothing was sent. Discard the dead letter."
        raise Conflict(detail, code="task_closed")


def _write_letter(rt: Runtime, record: batches.Record) -> None:
    """Report a message that SQS gave up on. The row behind it is still due, and will be resent."""
    queue = WAKE_QUEUE if record.ordered else DELIVERY_QUEUE
    partition, row = _PARTITION.search(record.body), _ROW.search(record.body)
    if partition and marks.is_marked(rt, partition[2]):
        return
    dead_letters.create(
        rt,
        partition[2] if partition else UNKNOWN_TENANT,
        (queue.name, partition[1], row and row[1]) if partition else record.message_id,
        source=Source.QUEUE,
        name=queue.name,
        reason="Undeliverable",
        detail=f"The {queue.name} queue gave up on a message. The function's log has the error.",
        attempts=queue.max_receives,
        content={"queue": queue.name, "body": record.body},
        instance_id=heads.instance_id_of(partition[1]) if partition and "/run/" in partition[1] else None,
    )


def _mark_replayed(rt: Runtime, letter: DeadLetter, work: Transaction) -> None:
    """Mark a letter in one transaction with its new work, so that the work is neither lost nor doubled."""
    actions = [DeadLetter.replayed_at.set(rt.now()), *listings.leave()]
    if not work.change(letter, actions, DeadLetter.replayed_at.does_not_exist()).commit():
        raise _already_replayed()


def _already_replayed() -> Conflict:
    return Conflict("The dead letter has been replayed already. If that failed, there is a new one.")
