"""SQS batches, with failures reported message by message."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from earmark import telemetry
from earmark.core.aws import AWS_ERRORS, Aws
from earmark.messaging import visibility
from earmark.runtime import Runtime

_LONGEST_PAUSE_SECONDS = 60


class Record(NamedTuple):
    """A message. Powertools has a class for it, but importing one of its event classes imports them all."""

    message_id: str
    receipt_handle: str
    body: str
    ordered: bool
    group: str | None
    receive_count: int
    sent_at: int


def process(
    rt: Runtime,
    event: Mapping[str, Any],
    handle: Callable[[Runtime, Record], None],
    *,
    queue_url: str | None,
    concurrency: int = 1,
) -> dict[str, Any]:
    """Handle each record, and return the failures as Lambda wants them.

    On a FIFO queue, a failure also fails the rest of its group, and of no other. Failed messages
    are made visible again soon: left alone, one blocks its group for longer than a function may run.
    Powertools' processors do neither that nor threads, and raise when a whole batch fails.
    """
    groups: dict[str, list[Record]] = {}
    for record in map(_record, event["Records"]):
        group = record.group if record.ordered else None
        groups.setdefault(group or record.message_id, []).append(record)

    def handle_group(records: list[Record]) -> list[Record]:
        for position, record in enumerate(records):
            if rt.deadline.near and record is not first:
                return records[position:]
            try:
                handle(rt, record)
            except Exception as error:
                telemetry.log_failure("message failed and will be redelivered", error)
                return records[position:]
        return []

    first = next((records[0] for records in groups.values()), None)
    failed = [r for rest in rt.concurrently(handle_group, list(groups.values()), concurrency) for r in rest]
    if queue_url:
        for record in failed:
            redeliver_soon(rt, queue_url, record)
    return {"batchItemFailures": [{"itemIdentifier": record.message_id} for record in failed]}


def redeliver_soon(rt: Runtime, queue_url: str, record: Record) -> None:
    seconds = min(2 ** (record.receive_count - 1), _LONGEST_PAUSE_SECONDS)
    visibility.change(rt.aws, queue_url, record.receipt_handle, seconds)


def put_off(aws: Aws, queue_url: str, event: Mapping[str, Any]) -> None:
    """Have a batch come back in a minute. It is for a function that cannot start, and so has no runtime."""
    for record in map(_record, event["Records"]):
        visibility.change(aws, queue_url, record.receipt_handle, _LONGEST_PAUSE_SECONDS)


def acknowledge(rt: Runtime, queue_url: str, record: Record) -> None:
    """Delete a message that was handled, as Lambda does when the function returns."""
    with suppress(*AWS_ERRORS):
        rt.aws.client("sqs").delete_message(QueueUrl=queue_url, ReceiptHandle=record.receipt_handle)


def _record(given: Mapping[str, Any]) -> Record:
    return Record(
        message_id=given["messageId"],
        receipt_handle=given["receiptHandle"],
        body=given["body"],
        ordered=given["eventSourceARN"].endswith(".fifo"),
        group=given["attributes"].get("MessageGroupId"),
        receive_count=int(given["attributes"]["ApproximateReceiveCount"]),
        sent_at=int(given["attributes"].get("SentTimestamp", 0)),
    )
