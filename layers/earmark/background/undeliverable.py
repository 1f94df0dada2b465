"""The dead-letter queues' consumer: writes a dead letter for each message whose work is still undone.

A message's rows are still due, so after an outage the processors do its work without it. It therefore
stays in the dead-letter queue until they have had two ticks, counted from when DynamoDB first answers.
"""

import re
from collections.abc import Mapping
from enum import Enum, auto
from itertools import islice
from typing import Any

from pynamodb.attributes import UnicodeSetAttribute
from pynamodb.expressions.condition import Condition

from earmark import received
from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import DAY, MINUTE, SECOND
from earmark.core.resources import DELIVERY_QUEUE, WAKE_QUEUE
from earmark.messaging import batches, dead_letters, messages
from earmark.messaging.batches import Record
from earmark.messaging.dead_letters import Source
from earmark.messaging.messages import Notice, Wake
from earmark.runs import heads
from earmark.runtime import Runtime
from earmark.storage.attributes import IntegerAttribute
from earmark.storage.due import Lane
from earmark.storage.rows import SYSTEM, NewerFormat, Row, tenant_of, ttl_at
from earmark.tenants import closed_ids
from earmark.values import jsontext

UNKNOWN_TENANT = "_unknown"
"""Where a message that names no tenant is filed. A key made for this tenant reads those letters."""

_ROW = re.compile(r'"sk":\s*"([^"]+)"')
_NEEDS_REMEMBERED = 20
_LONGER_THAN_A_BACKOFF_MS = 10 * MINUTE
_UNREADABLE = "?"


class Verdict(Enum):
    DONE = auto()
    UNDONE = auto()
    TOO_EARLY = auto()


class FirstLook(Row, discriminator="undeliverable"):
    needs = UnicodeSetAttribute()
    """The versions of the rows that were waiting for the message."""
    judge_at = IntegerAttribute()


def handle_batch(rt: Runtime, event: Mapping[str, Any]) -> dict[str, Any]:
    kept: list[str] = []

    def handle(rt: Runtime, record: batches.Record) -> None:
        match _judge(rt, record):
            case Verdict.UNDONE:
                _write_letter(rt, record)
            case Verdict.TOO_EARLY:
                kept.append(record.message_id)

    reply = batches.process(rt, event, handle, queue_url=None)
    reply["batchItemFailures"] += [{"itemIdentifier": message_id} for message_id in kept]
    return reply


def _judge(rt: Runtime, record: Record) -> Verdict:
    try:
        message = received.message_in(record)
    except (ValueError, NewerFormat):
        return Verdict.UNDONE
    # A feed and a page stand for no row of their own, and the next tick sends another.
    if not isinstance(message, Wake | Notice) or not (needs := _needs(rt, message)):
        return Verdict.DONE
    judge_at = rt.resend_at() + int(2 * rt.settings.tick_seconds * SECOND)
    pk = f"{SYSTEM}/undeliverable/{jsontext.digest(record.message_id)}"
    first = FirstLook(pk, "look", needs=needs, judge_at=judge_at, ttl=ttl_at(judge_at + DAY))
    first.create()
    if rt.now() < first.judge_at:
        return Verdict.TOO_EARLY
    return Verdict.UNDONE if needs & first.needs or _UNREADABLE in needs | first.needs else Verdict.DONE


def _needs(rt: Runtime, message: Wake | Notice) -> set[str]:
    """The rows are not decoded, as a later version may have written them."""
    waiting: Condition
    if isinstance(message, Wake):
        which, waiting = None, Row.due_shard.startswith(f"{Lane.RESUME}/")
    else:
        which, waiting = Row.sk == message.sk, Row.due_at < rt.now() + _LONGER_THAN_A_BACKOFF_MS
    items = Row.items(
        message.pk,
        range_key_condition=which,
        filter_condition=waiting,
        attributes_to_get=[Row.write_id],
        consistent_read=True,
    )
    try:
        return {item["w"]["S"] for item in islice(items, _NEEDS_REMEMBERED)}
    except AWS_ERRORS:
        # If all of DynamoDB is down, storing this fails too, and the message comes back.
        return {_UNREADABLE}


def _write_letter(rt: Runtime, record: batches.Record) -> None:
    """Report a message that SQS gave up on. The row behind it is still due, and will be resent."""
    queue = WAKE_QUEUE if record.ordered else DELIVERY_QUEUE
    subject, row = messages.subject_of(record.body), _ROW.search(record.body)
    if subject and closed_ids.is_closed(rt, tenant_of(subject)):
        return
    dead_letters.create(
        rt,
        tenant_of(subject) if subject else UNKNOWN_TENANT,
        (queue.name, subject, row and row[1]) if subject else record.message_id,
        source=Source.QUEUE,
        name=queue.name,
        reason="Undeliverable",
        detail=f"The {queue.name} queue gave up on a message. The function's log has the error.",
        attempts=queue.max_receives,
        content={"queue": queue.name, "body": record.body},
        instance_id=heads.instance_id_of(subject) if subject and "/run/" in subject else None,
    )
