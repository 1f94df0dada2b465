"""Whether a message that SQS gave up on deserves a dead letter.

Its rows are still due, so after an outage the processors do its work without it. The message therefore
stays in the dead-letter queue until they have had two ticks, counted from when DynamoDB first answers.
"""

from enum import Enum, auto
from itertools import islice

from pydantic import ValidationError
from pynamodb.attributes import UnicodeSetAttribute
from pynamodb.expressions.condition import Condition

from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import DAY, MINUTE, SECOND
from earmark.messaging.batches import Record
from earmark.messaging.queues import Notice, Wake
from earmark.runtime import Runtime
from earmark.storage.attributes import IntegerAttribute
from earmark.storage.due import Lane
from earmark.storage.rows import SYSTEM, Row, ttl_at
from earmark.values import jsontext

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


def judge(rt: Runtime, record: Record) -> Verdict:
    try:
        message = (Wake if record.ordered else Notice).model_validate_json(record.body)
    except ValidationError:
        return Verdict.UNDONE
    if not (needs := _needs(rt, message)):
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
