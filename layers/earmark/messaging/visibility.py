"""How long a message stays hidden from other invocations. On a FIFO queue, its whole group waits as long."""

from collections.abc import Iterator
from contextlib import contextmanager

from earmark.core.aws import AWS_ERRORS, Aws
from earmark.core.clock import SECOND
from earmark.core.threads import Cancellable
from earmark.runtime import Runtime

HELD_SECONDS = 100
"""How soon after its last renewal a killed invocation's message comes back."""

_FIRST_RENEWAL_MS = SECOND
_RENEWAL_MS = 20 * SECOND
_RETRY_MS = 5 * SECOND
_PAST_TIMEOUT_SECONDS = 10


def change(aws: Aws, queue_url: str, receipt_handle: str, seconds: int) -> bool:
    """Have a message come back in so many seconds from now. False if SQS did not agree."""
    try:
        aws.client("sqs").change_message_visibility(
            QueueUrl=queue_url, ReceiptHandle=receipt_handle, VisibilityTimeout=seconds
        )
    except AWS_ERRORS:
        return False
    return True


@contextmanager
def held(rt: Runtime, queue_url: str, receipt_handle: str) -> Iterator[None]:
    """Keep a message hidden while the block runs, and for little longer if the process is killed.

    A queue's own visibility timeout cannot be shorter than its function's. So once the block has lasted a
    second, this shortens the message's, and then keeps renewing it. A quicker block costs no call.
    """
    reminders: list[Cancellable] = []

    def renew() -> None:
        for_good = rt.deadline.remaining_ms // SECOND + _PAST_TIMEOUT_SECONDS
        if not change(rt.aws, queue_url, receipt_handle, min(HELD_SECONDS, for_good)):
            reminders.append(rt.threads.reminder(_RETRY_MS, renew))
        elif for_good > HELD_SECONDS:
            reminders.append(rt.threads.reminder(_RENEWAL_MS, renew))

    reminders.append(rt.threads.reminder(_FIRST_RENEWAL_MS, renew))
    try:
        yield
    finally:
        while reminders:  # One that is ringing adds the next before it is cancelled.
            reminders.pop().cancel()
