"""Lambda's event source mapping: hands a queue's messages to a function, and deletes those it handled."""

import heapq
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from earmark.core.aws import AWS_ERRORS
from earmark.core.resources import QueueTrigger
from earmark.devtools import events
from earmark.devtools.provision import queue_name
from earmark.local.children import background
from earmark.local.pools import CONCURRENCY, Pool
from earmark.local.sandboxes import InvocationFailed

Message = dict[str, Any]

_PER_CALL = 10
# Short, and renewed while a message is held, so that the messages of a killed runner soon return.
_VISIBILITY_SECONDS = 10
_RENEW_SECONDS = 3
# Sandboxes report each message that they send, so polling only has to find those from elsewhere.
_POLL_SECONDS = 0.5
_DEAD_LETTER_POLL_SECONDS = 2
# While other messages are being handled, deletions are collected for this long and sent as one batch.
_GATHER_SECONDS = 0.02
_AFTER_CRASH_SECONDS = 1


class Mapping:
    """Polls one queue. One thread makes every SQS call, so a renewal never overtakes a deletion."""

    def __init__(self, sqs: Any, trigger: QueueTrigger, pool: Pool, warn: Callable[[str], None]) -> None:
        self._name = queue_name(trigger.queue, dead_letters=trigger.dead_letters)
        self.url: str = sqs.get_queue_url(QueueName=self._name)["QueueUrl"]
        self._sqs, self._trigger, self._pool, self._warn = sqs, trigger, pool, warn
        self._threads = ThreadPoolExecutor(CONCURRENCY + _PER_CALL)
        self._changed = threading.Condition()
        self._expected: list[float] = [0]
        """A heap of the times at which there should be something to receive."""
        self._held: dict[str, float] = {}
        """When each receipt handle is to be renewed."""
        self._handled: list[str] = []
        self._returned: list[str] = []
        self._unstarted = 0
        self._taking = True
        self._stopped = False
        self._thread = background(self._run)

    def expect(self, delay_seconds: float = 0) -> None:
        with self._changed:
            heapq.heappush(self._expected, time.monotonic() + delay_seconds)
            self._changed.notify()

    def stop_taking(self) -> None:
        self._taking = False

    def stop(self) -> None:
        """Return unfinished messages to the queue, and stop. Call it after the sandboxes have ended."""
        with self._changed:
            self._stopped = True
            self._changed.notify()
        self._thread.join()
        self._threads.shutdown()
        with suppress(*AWS_ERRORS):
            self._update_messages()

    def _run(self) -> None:
        reachable = True
        while self._wait():
            try:
                self._update_messages()
                if self._taking and not self._unstarted:
                    self._receive()
                reachable = True
            except AWS_ERRORS as error:
                if reachable and self._taking:
                    self._warn(f"cannot read the queue {self._name}, and will keep trying: {error}")
                reachable = False

    def _wait(self) -> bool:
        """Wait until a message is expected and there is room, or it is time to poll. False once stopped."""
        period = _DEAD_LETTER_POLL_SECONDS if self._trigger.dead_letters else _POLL_SECONDS
        poll_at = time.monotonic() + period
        with self._changed:
            while not self._stopped:
                due = min([poll_at, *([] if self._unstarted else self._expected[:1])])
                if due <= (now := time.monotonic()):
                    while not self._unstarted and self._expected and self._expected[0] <= now:
                        heapq.heappop(self._expected)
                    return True
                self._changed.wait(due - now)
        return False

    def _update_messages(self) -> None:
        """Delete the handled messages, renew the held ones, and release those of a failed invocation."""
        now = time.monotonic()
        with self._changed:
            handled, returned, self._handled, self._returned = self._handled, self._returned, [], []
            ageing = [handle for handle, renew_at in self._held.items() if renew_at <= now]
            self._held |= dict.fromkeys(ageing, now + _RENEW_SECONDS)
        self._in_batches(self._sqs.delete_message_batch, handled)
        hide = self._sqs.change_message_visibility_batch
        self._in_batches(hide, ageing, VisibilityTimeout=_VISIBILITY_SECONDS)
        self._in_batches(hide, returned, VisibilityTimeout=_AFTER_CRASH_SECONDS)

    def _in_batches(self, call: Callable[..., object], handles: list[str], **entry: int) -> None:
        for batch in _chunks(handles, _PER_CALL):
            entries = [{"Id": str(n), "ReceiptHandle": handle, **entry} for n, handle in enumerate(batch)]
            call(QueueUrl=self.url, Entries=entries)

    def _receive(self) -> None:
        messages: list[Message] = self._sqs.receive_message(
            QueueUrl=self.url,
            MaxNumberOfMessages=_PER_CALL,
            VisibilityTimeout=_VISIBILITY_SECONDS,
            WaitTimeSeconds=0,
            MessageSystemAttributeNames=["All"],
            MessageAttributeNames=["All"],
        ).get("Messages", [])
        sequences = self._independent(messages)
        with self._changed:
            self._held |= {m["ReceiptHandle"]: time.monotonic() + _RENEW_SECONDS for m in messages}
            self._unstarted += len(sequences)
        for sequence in sequences:
            self._threads.submit(self._work, sequence)
        if len(messages) == _PER_CALL:
            self.expect()

    def _independent(self, messages: list[Message]) -> list[list[Message]]:
        """Split messages into sequences that may run at once. A FIFO group stays in one, in order."""
        if not self._trigger.queue.fifo or len(messages) <= self._trigger.batch_size:
            return _chunks(messages, self._trigger.batch_size)
        groups: dict[str, list[Message]] = {}
        for message in messages:
            groups.setdefault(message["Attributes"]["MessageGroupId"], []).append(message)
        return list(groups.values())

    def _work(self, sequence: list[Message]) -> None:
        handled: list[Message] = []
        refused: list[Message] = []
        try:
            for position, batch in enumerate(_chunks(sequence, self._trigger.batch_size)):
                on_start = self._sequence_started if position == 0 else lambda: None
                reply = self._pool.invoke(events.sqs(self._name, batch), on_start)
                failed = {item["itemIdentifier"] for item in (reply or {}).get("batchItemFailures", [])}
                for message in batch:
                    (refused if message["MessageId"] in failed else handled).append(message)
                if refused:
                    break
        except InvocationFailed:
            pass  # The pool has reported it.
        finally:
            with self._changed:
                for message in sequence:
                    self._held.pop(message["ReceiptHandle"], None)
                    if message in handled:
                        self._handled.append(message["ReceiptHandle"])
                    elif message not in refused:  # The handler has chosen when those come back.
                        self._returned.append(message["ReceiptHandle"])
                # Deleting a FIFO message may also free the next of its group.
                self.expect(_GATHER_SECONDS if self._held else 0)

    def _sequence_started(self) -> None:
        with self._changed:
            self._unstarted -= 1
            if not self._unstarted:
                self._changed.notify()


def _chunks(items: list[Any], size: int) -> list[list[Any]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
