"""Sharing a tick's threads fairly between tenants, environments and providers.

An environment has at most one batch open, and goes to the back of its tenant's queue when that closes.
Several batches are open at once and are served round-robin, a candidate at a time, so a slow call holds
up only its own thread.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from earmark import telemetry
from earmark.connections.oauth import calls, replies
from earmark.connections.reconciler import batches, breaker, candidates
from earmark.connections.reconciler.batches import Backlog, Batch, Tally
from earmark.connections.reconciler.candidates import Endpoint
from earmark.connections.records import CandidateOutcome, Code, ConnectionRow, Need
from earmark.core.outbound import NoReply, NotSent, Reply
from earmark.core.threads import Inbox
from earmark.runtime import Runtime
from earmark.storage.due import Hit
from earmark.storage.rows import Key, tenant_of

K = TypeVar("K")
T = TypeVar("T")

_USUALLY_OPEN = 16
# More batches are opened while every candidate in the open ones is waiting for a slow provider.
_MOST_OPEN = 512


def _pop_round_robin(queues: dict[K, deque[T]], key: K) -> T:
    """Pop the first item of one queue, and move that queue behind the others."""
    queue = queues.pop(key)
    head = queue.popleft()
    if queue:
        queues[key] = queue
    return head


class Scheduler:
    def __init__(self, rt: Runtime, tally: Tally) -> None:
        self.postponed: set[Key] = set()
        """Connections that were postponed because their endpoint tripped. This tick skips them."""
        self._rt, self._tally = rt, tally
        self._breaker = breaker.Breaker(rt.settings.reconciler_concurrency, calls.call_limit_ms(rt))
        self._backlogs: dict[str, deque[Backlog]] = {}
        """By tenant, so that having more environments gives a tenant no larger share."""
        self._first_delayed: dict[str, Hit | None] = {}
        self._open: deque[Batch] = deque()
        self._jobs_running = 0
        self._aborted = False
        self._lock = threading.Lock()
        self._idle: list[Inbox] = []
        """One for each thread that is waiting for a job."""

    def serve(self, backlogs: Iterable[Backlog]) -> None:
        """Process the backlogs until they are empty, or there is no time for another call."""
        rt, threads = self._rt, self._rt.settings.reconciler_concurrency
        self._backlogs, self._first_delayed = {}, {}
        for backlog in backlogs:
            self._enqueue(backlog)
        rt.concurrently(lambda _: self._work(), range(threads), threads)
        rt.concurrently(lambda batch: batches.close_batch(rt, batch, self._tally), list(self._open), threads)
        self._open.clear()

    def finish(self) -> None:
        self._breaker.save_outages(self._rt)

    def _enqueue(self, backlog: Backlog) -> None:
        self._backlogs.setdefault(tenant_of(backlog.key), deque()).append(backlog)

    def _work(self) -> None:
        while job := self._next_job():
            try:
                job()
            except BaseException:
                self._aborted = True  # Or the other threads would wait for this job for ever.
                raise
            finally:
                with self._lock:
                    self._jobs_running -= 1
                    self._wake_idle()

    def _next_job(self) -> Callable[[], None] | None:
        while True:
            with self._lock:
                if self._aborted or not calls.time_for_a_call(self._rt):
                    return None
                if job := self._choose():
                    self._jobs_running += 1
                    return job
                if not self._jobs_running:
                    return None
                self._idle.append(inbox := self._rt.threads.wakeup())
            inbox.get()

    def _wake_idle(self) -> None:
        while self._idle:
            self._idle.pop().put(None)

    def _choose(self) -> Callable[[], None] | None:
        for batch in self._open:
            if batch.later and not batch.looked_ahead and self._only_slow_left(batch):
                slow, batch.waiting, batch.looked_ahead = batch.waiting, {}, True
                batch.running += 1
                return partial(self._requeue_slow, batch, slow)
        ready = [(batch, end) for batch in self._open for end in batch.waiting if self._breaker.admits(end)]
        if self._backlogs and len(self._open) < (_USUALLY_OPEN if ready else _MOST_OPEN):
            return partial(self._open_batch, _pop_round_robin(self._backlogs, next(iter(self._backlogs))))
        if not ready:
            return None
        batch, endpoint = min(ready, key=lambda choice: self._breaker.running[choice[1]])
        row = _pop_round_robin(batch.waiting, endpoint)
        batch.running += 1
        self._breaker.running[endpoint] += 1
        self._open.remove(batch)
        self._open.append(batch)
        return partial(self._process, batch, endpoint, row, self._breaker.tripped(endpoint))

    def _only_slow_left(self, batch: Batch) -> bool:
        slow = [self._breaker.slow(end) and not self._breaker.tripped(end) for end in batch.waiting]
        return bool(slow) and all(slow)

    def _open_batch(self, backlog: Backlog) -> None:
        batch = batches.open_batch(self._rt, backlog, self._tally)
        if batch and batch.waiting:
            new = [end for end in batch.waiting if end and end not in self._breaker.had_outage]
            outages = {end: breaker.has_outage(self._rt, end) for end in new}
            with self._lock:
                for endpoint, had_outage in outages.items():
                    self._breaker.add(endpoint, had_outage=had_outage)
                self._open.append(batch)
        elif batch:
            self._close_batch(batch)

    def _process(self, batch: Batch, endpoint: Endpoint | None, row: ConnectionRow, tripped: bool) -> None:
        rt = replace(self._rt, post=partial(self._post, endpoint)) if endpoint else self._rt
        if tripped:
            self.postponed.add((row.pk, row.sk))
            self._run_counted(batch, partial(candidates.postpone, rt, row))
        elif self._run_counted(batch, partial(candidates.process, rt, row)) != CandidateOutcome.OUT_OF_TIME:
            batch.environment.served_at = rt.now()
        with self._lock:
            self._breaker.running[endpoint] -= 1
        self._finish_job(batch)

    def _requeue_slow(self, batch: Batch, slow: dict[Endpoint | None, deque[ConnectionRow]]) -> None:
        """Requeue the batch's remaining rows, all for slow endpoints, if they delay other work."""
        if self._delays_others(batch):
            for row in (row for rows in slow.values() for row in rows):
                if not calls.time_for_a_call(self._rt):
                    batch.unfinished = True
                    break
                self._run_counted(batch, partial(candidates.requeue, self._rt, row))
        else:
            with self._lock:
                batch.waiting = slow
        self._finish_job(batch)

    def _delays_others(self, batch: Batch) -> bool:
        """Look ahead for delayed work. The result is cached, so a long backlog is read only once."""
        key = batch.environment.pk
        known = self._first_delayed.get(key, batch.last)
        if known is not None and known not in batch.later:
            try:
                self._first_delayed[key] = batches.first_delayed(self._rt, batch, self._breaker.slow)
            except Exception as error:
                telemetry.log_failure("an environment could not be read ahead", error)
                return False
        return self._first_delayed.get(key) is not None

    def _run_counted(self, batch: Batch, act: Callable[[], CandidateOutcome]) -> CandidateOutcome | None:
        try:
            outcome = act()
        except Exception as error:
            telemetry.log_failure("a candidate's failure was not recorded", error)
            batch.failed = True
            return None
        self._tally.add(outcome)
        if outcome == CandidateOutcome.OUT_OF_TIME:
            batch.unfinished = True
        return outcome

    def _finish_job(self, batch: Batch) -> None:
        with self._lock:
            batch.running -= 1
            if over := not batch.running and not batch.waiting:
                self._open.remove(batch)
        if over:
            self._close_batch(batch)

    def _close_batch(self, batch: Batch) -> None:
        if rest := batches.close_batch(self._rt, batch, self._tally):
            with self._lock:
                self._enqueue(rest)

    def _post(
        self, endpoint: Endpoint, url: str, body: bytes, headers: Mapping[str, str], timeout_seconds: float
    ) -> Reply:
        """Call a provider, and tell the breaker how it answered."""
        began, failed, working = self._rt.now(), False, False
        try:
            reply = self._rt.post(url, body, headers, timeout_seconds)
        except (NotSent, NoReply) as error:
            failed = isinstance(error, NoReply) or error.args == ("TimeoutError",)
            raise
        else:
            answer = (
                replies.of_revocation(reply, began)
                if endpoint[1] == Need.OFFBOARDING
                else replies.of_token_request(self._rt.catalog.providers[endpoint[0]], reply, began)
            )
            failure = answer if isinstance(answer, replies.Failure) else None
            failed = failure is not None and failure.unknown
            working = failure is None or failure.code == Code.INVALID_GRANT
            return reply
        finally:
            with self._lock:
                self._breaker.observe(endpoint, self._rt.now() - began, failed=failed, working=working)
                self._wake_idle()
