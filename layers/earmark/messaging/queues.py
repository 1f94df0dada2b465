"""Sends messages. One that cannot be sent is logged: its rows are due, so a processor sends it again."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from typing import Any

from earmark import telemetry
from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import SECOND
from earmark.core.resources import DELIVERY_QUEUE, WAKE_QUEUE, Queue
from earmark.messaging.messages import Feed, Message, Notice, Page, Wake
from earmark.runtime import Runtime
from earmark.storage.due import Hit
from earmark.storage.rows import Row, tenant_of
from earmark.values import jsontext

MAX_DELAY_MS = 900 * SECOND
PAGE_ROWS = 50
"""Ten pages fit one call to SQS, and one invocation of the delivery function."""

_ROWS_AT_ONCE = 2000
_BATCH = 10
_TRIES = 3
_NOT_SENT = "message not sent; it will be sent again"


@dataclass
class _Unsent:
    """The messages that a `batching` block holds back. The block's threads share it."""

    requests: dict[Queue, list[dict[str, Any]]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)


_unsent: ContextVar[_Unsent | None] = ContextVar("earmark_unsent_messages", default=None)


def wake(rt: Runtime, cause: Row, *, resent: bool = False, may_be_stale: bool = False) -> bool:
    """Wake the run that `cause` belongs to. Wakes for one state of one row collapse into one.

    SQS remembers a dedup id for five minutes, so each resend carries its number. Postpone the row first.
    """
    sk, request_id = cause.sk if may_be_stale else None, telemetry.request_id()
    message = Wake(pk=cause.pk, cause=sk, resent=resent, due_at=cause.due_at, request_id=request_id)
    dedup_id = jsontext.digest(cause.pk, cause.sk, cause.write_id, cause.resends if resent else 0)
    return _send(rt, WAKE_QUEUE, message, MessageDeduplicationId=dedup_id)


def send_wake(rt: Runtime, pk: str, dedup_id: str, *, resent: bool = False) -> bool:
    message = Wake(pk=pk, resent=resent, request_id=telemetry.request_id())
    return _send(rt, WAKE_QUEUE, message, MessageDeduplicationId=dedup_id)


def send_wakes(rt: Runtime, wakes: Sequence[Wake], cause: object) -> None:
    """Send wakes to several runs. Those for one `cause` and one run collapse."""
    requests = [_request(WAKE_QUEUE, w, MessageDeduplicationId=jsontext.digest(w.pk, cause)) for w in wakes]
    _send_all(rt, WAKE_QUEUE, requests)


def send_feed(rt: Runtime, feed: Feed, *, resend: int = 0) -> None:
    dedup_id = jsontext.digest(feed.tenant, feed.write_id, resend)
    _send_all(rt, WAKE_QUEUE, [_request(WAKE_QUEUE, feed, MessageDeduplicationId=dedup_id)])


def notify(rt: Runtime, pk: str, sk: str, *, at_ms: int = 0) -> bool:
    """Send a notice that arrives no earlier than `at_ms`. What is too far off is left to the processors."""
    delay_ms = max(0, at_ms - rt.now())
    if delay_ms > MAX_DELAY_MS:
        return False
    message = Notice(pk=pk, sk=sk, request_id=telemetry.request_id())
    return _send(rt, DELIVERY_QUEUE, message, DelaySeconds=math.ceil(delay_ms / SECOND))


def hand_over(rt: Runtime, lane: str, hits: Iterable[Hit]) -> None:
    """Have the delivery function process rows of a lane, in pages, as they come due."""
    hits = iter(hits)
    while some := list(islice(hits, _ROWS_AT_ONCE)):
        now, groups = rt.now(), defaultdict[tuple[str, int], list[Hit]](list)
        for hit in some:
            groups[tenant_of(hit.pk), math.ceil(max(0, hit.due_at - now) / SECOND)].append(hit)
        requests = []
        for (tenant, delay_seconds), group in groups.items():
            for start in range(0, len(group), PAGE_ROWS):
                rows = group[start : start + PAGE_ROWS]
                at_ms = max(hit.due_at for hit in rows)
                page = Page(tenant=tenant, lane=lane, rows=[hit.key for hit in rows], at=at_ms)
                delay = min(delay_seconds, MAX_DELAY_MS // SECOND)
                requests.append(_request(DELIVERY_QUEUE, page, DelaySeconds=delay))
        _send_all(rt, DELIVERY_QUEUE, requests)


@contextmanager
def batching(rt: Runtime) -> Iterator[None]:
    """Send the block's wakes and notices ten to a call, and the rest at its end.

    Each then counts as sent when it is made. One that SQS refuses is logged, and is as any lost message.
    """
    token = _unsent.set(unsent := _Unsent())
    try:
        yield
    finally:
        _unsent.reset(token)
        for queue, requests in unsent.requests.items():
            _send_all(rt, queue, requests)


def send_again(rt: Runtime, queue: Queue, subject: str, body: str) -> None:
    """Put back a message about a partition or a tenant as it was, readable or not. A failure is raised."""
    request = {"QueueUrl": getattr(rt.settings, queue.setting), "MessageGroupId": _group(queue, subject)}
    if queue.fifo:
        request["MessageDeduplicationId"] = rt.new_id(24)
    rt.aws.client("sqs").send_message(MessageBody=body, **request)


def waiting_wakes(rt: Runtime) -> int:
    """About how many wakes no worker has taken yet. Zero if SQS does not say."""
    name = "ApproximateNumberOfMessages"
    try:
        reply = rt.aws.client("sqs").get_queue_attributes(
            QueueUrl=rt.settings.wake_queue_url, AttributeNames=[name]
        )
    except AWS_ERRORS as error:
        telemetry.log_failure("could not count the waiting wakes", error)
        return 0
    return int(reply.get("Attributes", {}).get(name, 0))


def _group(queue: Queue, subject: str) -> str:
    """A FIFO queue gives a group one worker at a time. A standard queue is fair between groups."""
    return jsontext.digest(subject) if queue.fifo else tenant_of(subject)


def _request(queue: Queue, message: Message, **options: Any) -> dict[str, Any]:
    body = message.model_dump_json(exclude_none=True)
    subject = message.pk if isinstance(message, Wake | Notice) else message.tenant
    return {"MessageBody": body, "MessageGroupId": _group(queue, subject), **options}


def _send(rt: Runtime, queue: Queue, message: Message, **options: Any) -> bool:
    request = _request(queue, message, **options)
    if (unsent := _unsent.get()) is None:
        return _send_batch(rt, queue, [request], tries=1)
    with unsent.lock:
        unsent.requests.setdefault(queue, []).append(request)
        full = unsent.requests.pop(queue) if len(unsent.requests[queue]) == _BATCH else []
    _send_all(rt, queue, full)
    return True


def _send_all(rt: Runtime, queue: Queue, requests: Sequence[dict[str, Any]]) -> None:
    batches = [requests[start : start + _BATCH] for start in range(0, len(requests), _BATCH)]
    rt.concurrently(partial(_send_batch, rt, queue), batches, rt.settings.batch_concurrency)


def _send_batch(rt: Runtime, queue: Queue, requests: Sequence[dict[str, Any]], tries: int = _TRIES) -> bool:
    """Whether all were sent. A batch can fail in part with HTTP 200, which the SDK does not retry."""
    sqs, url = rt.aws.client("sqs"), getattr(rt.settings, queue.setting)
    left = {str(number): request for number, request in enumerate(requests)}
    for attempt in range(tries):
        if attempt:
            rt.clock.sleep(0.01 * 2**attempt)
        try:
            if len(requests) == 1:
                sqs.send_message(QueueUrl=url, **requests[0])
                return True
            entries = [{"Id": number, **request} for number, request in left.items()]
            failed = sqs.send_message_batch(QueueUrl=url, Entries=entries).get("Failed", [])
        except AWS_ERRORS as error:
            telemetry.log_failure(_NOT_SENT, error)
            if rt.deadline.near:
                break
            continue
        if not (left := {entry["Id"]: left[entry["Id"]] for entry in failed}):
            return True
        telemetry.log.warning(_NOT_SENT, error_code=failed[0]["Code"])
    return False
