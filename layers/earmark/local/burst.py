"""The demo's burst: start many expense claims, approve each twice at once, and count the outcomes."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

from earmark.client import Client
from earmark.local.inbox import Inbox

T = TypeVar("T")
R = TypeVar("R")

THREADS = 16

Bar = Callable[[str, int], Callable[[int], None]]
"""Takes a label and a total, and returns a function that is told how many are done."""


@dataclass(frozen=True)
class Count:
    name: str
    found: int
    expected: int

    @property
    def right(self) -> bool:
        return self.found == self.expected


@dataclass(frozen=True)
class Burst:
    client: Client
    inbox: Inbox
    printed: Sequence[str]
    """What the handlers have printed so far. The payment step prints a line each time that it runs."""
    size: int
    bar: Bar = lambda label, total: lambda done: None
    timeout_seconds: float = 90
    """How long to wait without progress before counting anyway."""

    def start(self) -> None:
        claims = [{"employee": f"e{n}", "cents": 1000 + n} for n in range(self.size)]
        self._each("Starting runs", lambda claim: self.client.dispatch("expense", claim), claims)
        self._until(self.bar("Receiving webhooks", self.size), lambda: len(self.inbox.tasks))

    def approve_twice(self) -> Counter[str]:
        """Complete each task twice. The two requests are sent back to back, so that they race."""
        twice = [task_id for task_id in list(self.inbox.tasks) for _ in range(2)]
        receipts = self._each(
            "Completing, twice", lambda id: self.client.complete(id, {"approved": True}), twice
        )
        return Counter(receipt.outcome for receipt in receipts)

    def count(self, receipts: Counter[str]) -> list[Count]:
        self._until(self.bar("Paying", self.size), lambda: len(self._payments()))
        self._until(lambda _: None, lambda: self.size - self._running() - self._backlog(), pause_seconds=0.5)
        finished = sum(1 for _ in self.client.instances(sub_status="Finished"))
        payments = self._payments()
        owed = {(f"e{n}", str(1000 + n)) for n in range(self.size)}
        return [
            Count("finished", finished, self.size),
            Count("accepted", receipts["accepted"], self.size),
            Count("duplicate", receipts["duplicate"], self.size),
            Count("payments made", len(payments), self.size),
            Count("claims unpaid", len(owed - set(payments)), 0),
            Count("backlog left", self._backlog(), 0),
        ]

    def _payments(self) -> list[tuple[str, ...]]:
        found = (re.match(r"Paid (\d+) cents to (\S+)", line) for line in list(self.printed))
        return [(payment[2], payment[1]) for payment in found if payment]

    def _running(self) -> int:
        return sum(1 for _ in self.client.instances(status="Running"))

    def _backlog(self) -> int:
        stats = self.client.stats()
        return stats.pending_resumes + stats.queued_events + stats.outbox_items + stats.dead_letters

    def _each(self, label: str, call: Callable[[T], R], items: Sequence[T]) -> list[R]:
        show, results = self.bar(label, len(items)), []
        pool = ThreadPoolExecutor(THREADS)
        try:
            for result in pool.map(call, items):
                results.append(result)
                show(len(results))
        finally:
            pool.shutdown(cancel_futures=True)
        return results

    def _until(
        self, show: Callable[[int], None], done: Callable[[], int], pause_seconds: float = 0.05
    ) -> None:
        last, moved_at = None, time.monotonic()
        while time.monotonic() - moved_at < self.timeout_seconds:
            show(now := done())
            if now >= self.size:
                return
            if now != last:
                last, moved_at = now, time.monotonic()
            time.sleep(pause_seconds)
