"""Gives each unfinished step its turn for an attempt, and brings the outcome back to the replay's thread."""

import heapq
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Protocol

from earmark.core.clock import SECOND
from earmark.core.threads import Cancellable, Inbox
from earmark.replay.attempts.attempt import Attempt
from earmark.replay.endings import Halt
from earmark.replay.writer import SLOW_MS, Writer
from earmark.runs.journal import Operation
from earmark.runtime import Runtime
from earmark.storage.rows import FAILED_CALL

# Lambda allows a process 1,024 threads and as many open files.
_MOST_UNDER_WAY = 500
_OVERRUN_GRACE_MS = 5 * SECOND


class Step(Protocol):
    operation: Operation
    suspect: bool
    """It may have killed a worker. It runs alone and is counted first, so that it takes no other down."""
    resume_at: int | None

    @property
    def holds_back_later_outcomes(self) -> bool: ...

    @property
    def awaited_limits(self) -> list[str | None]: ...

    def begin(self, rt: Runtime) -> Attempt | None: ...

    def note_running(self, rt: Runtime) -> bool: ...

    def end(self, rt: Runtime, attempt: Attempt) -> None: ...

    def give_back_places(self, rt: Runtime) -> None: ...

    def ask_for_places_again(self, rt: Runtime) -> None: ...


class Pool:
    def __init__(self, writer: Writer, *, after_crash: bool) -> None:
        self.unfinished: dict[Step, None] = {}
        self.under_way: dict[Step, Attempt] = {}
        self.paced: dict[Step, None] = {}
        """Those that have their places, and wait for the start time that a rate gave them."""
        self.behind_own: dict[Step, float] = {}
        """Those whose limit is filled by this run's own attempts. They wait in memory, by priority."""
        self.accepts: Callable[[Step], bool] = lambda step: True
        """Narrowed once the workflow has ended."""
        self.suspects_all = after_crash
        """A dead worker had under way what this replay comes to before an attempt of its own has ended."""
        self.left_work = False
        """Something was left for the next invocation."""
        self.overran: dict[Step, Attempt] = {}
        """Those that timed out and were given up on. They end with this process."""
        self._writer = writer
        self._ready: dict[Step, None] = {}
        self._inserted: dict[Step, None] = {}
        self._pauses: list[tuple[int, int, Step]] = []
        self._numbers = count()
        self._returned: deque[Step] = deque()
        self._alarms: dict[Step, Cancellable] = {}
        self._inbox: Inbox | None = None
        self._looked_at_ms = 0
        self._has_begun_one = False
        self._grace_ends_ms: int | None = None

    @property
    def next_pause_end(self) -> int | None:
        while self._pauses and self._pauses[0][0] != self._pauses[0][2].resume_at:
            heapq.heappop(self._pauses)
        return self._pauses[0][0] if self._pauses else None

    @property
    def has_overrun(self) -> bool:
        return any(not attempt.returned for attempt in (self.overran | self.under_way).values())

    def holds_back(self) -> int:
        """No operation from before this position gets its outcome, until the inserted steps have theirs."""
        if not self._inserted:
            return 0
        return max(
            (step.operation.position for step in self._inserted if step.holds_back_later_outcomes), default=0
        )

    def add(self, step: Step, *, inserted: bool) -> None:
        self.unfinished[step] = None
        if inserted:
            self._inserted[step] = None

    def queue(self, step: Step) -> None:
        self._ready[step] = None

    def queue_at(self, step: Step, at_ms: int) -> None:
        heapq.heappush(self._pauses, (at_ms, next(self._numbers), step))

    def remove(self, step: Step) -> None:
        for steps in (self.unfinished, self.paced, self._ready, self._inserted):
            steps.pop(step, None)

    def has_time(self, rt: Runtime, needed_ms: int) -> bool:
        """Whether to begin an attempt. It gets half of the function's timeout, whatever came before it."""
        deadline, since_ms = rt.deadline, self._writer.busy_since_ms
        # Steps that begin together all come first, or those with the longest timeouts would never overlap.
        if since_ms is None or (
            (needed_ms or not self._has_begun_one) and deadline.elapsed_ms - since_ms < SLOW_MS
        ):
            # Another invocation would do no better, unless this one is shorter than they usually are.
            whole = deadline.ends_ms - deadline.started_ms > rt.settings.worker_timeout_seconds * SECOND * 0.9
            return whole or needed_ms <= deadline.remaining_ms
        return deadline.remaining_ms > max(deadline.elapsed_ms, needed_ms)

    def begin_ready(self, rt: Runtime) -> bool:
        """Give the steps that are due their turn. Returns whether there was one."""
        while (at_ms := self.next_pause_end) is not None and at_ms <= rt.now():
            self.queue(heapq.heappop(self._pauses)[2])
        had_turn = False
        while self._ready and len(self.under_way) < _MOST_UNDER_WAY:
            step = next(iter(self._ready))
            if self.under_way and (step.suspect or next(iter(self.under_way)).suspect):
                break
            del self._ready[step]
            had_turn = True
            if step not in self.unfinished or step in self.under_way or not self.accepts(step):
                self.paced.pop(step, None)
            elif attempt := step.begin(rt):
                self._has_begun_one = True
                if attempt.inline:
                    self._run_inline(rt, step, attempt)
                    break
                self._run_on_thread(rt, step, attempt)
        return had_turn

    def wait(self, rt: Runtime, until_ms: int | None) -> bool:
        """Deal with the next thing that happens, or wait until then. False if nothing is under way."""
        if self._returned:
            while self._returned:
                self._end(rt, self._returned.popleft())
            return True
        if not (self.under_way or self.paced):
            return False
        writer, now = self._writer, rt.now()
        if writer.is_urgent or (writer.write_by_ms or now + 1) <= now:
            writer.commit(rt)
            return True
        next_look = rt.deadline.started_ms + self._looked_at_ms + SLOW_MS
        times = [until_ms, self.next_pause_end, writer.write_by_ms, next_look, self._end_of_grace(rt)]
        if self._grace_ends_ms is not None and self._grace_ends_ms <= now:
            self.give_up_on_overruns(rt)
        elif (delay_ms := min(at_ms for at_ms in times if at_ms is not None) - now) > 0:
            self._sleep(rt, delay_ms)
        return True

    def drain(self, rt: Runtime) -> None:
        """Wait for the next attempt to end, and write nothing."""
        ends_ms = self._end_of_grace(rt)
        if self._returned:
            self._end(rt, self._returned.popleft())
        elif ends_ms is not None and ends_ms <= rt.now():
            self.give_up_on_overruns(rt)
        else:
            self._sleep(rt, ends_ms - rt.now() if ends_ms else SLOW_MS)

    def give_up_on_overruns(self, rt: Runtime) -> None:
        """Record their timeouts. Python cannot stop them, so the workflow hears of that on its next wake."""
        self.left_work, self.accepts = True, lambda step: False
        for step, attempt in list(self.under_way.items()):
            self.overran[step] = attempt
            self._end(rt, step)

    def is_time_to_look_around(self, rt: Runtime) -> bool:
        elapsed_ms = rt.deadline.elapsed_ms
        if self._writer.busy_since_ms is None or elapsed_ms - self._looked_at_ms < SLOW_MS:
            return False
        self._looked_at_ms = elapsed_ms
        self.ask_again()
        return True

    def note_slow_attempts(self, rt: Runtime) -> bool:
        """Returns whether that has recorded anything."""
        slow = [step for step, attempt in self.under_way.items() if rt.now() - attempt.began_ms >= SLOW_MS]
        return sum(step.note_running(rt) for step in slow) > 0

    def take_back_paced(self, rt: Runtime) -> None:
        while self.paced:
            self.paced.popitem()[0].ask_for_places_again(rt)

    def ask_again(self) -> None:
        self._ready |= dict.fromkeys(sorted(self.behind_own, key=self.behind_own.__getitem__, reverse=True))
        self.behind_own = {}

    def close(self) -> None:
        """An attempt is still under way here only if the invocation was killed."""
        for attempt in self.under_way.values():
            attempt.abandon()
        for alarm in self._alarms.values():
            alarm.cancel()

    def _end_of_grace(self, rt: Runtime) -> int | None:
        """Attempts that have timed out get a little longer to return, once nothing else is going on."""
        if self.paced or not all(attempt.timed_out for attempt in self.under_way.values()):
            self._grace_ends_ms = None
        elif self._grace_ends_ms is None:
            self._grace_ends_ms = rt.now() + min(_OVERRUN_GRACE_MS, rt.deadline.remaining_ms // 2)
        return self._grace_ends_ms

    def _sleep(self, rt: Runtime, delay_ms: int) -> None:
        if not (self.under_way and self._inbox):
            rt.clock.sleep(delay_ms / SECOND)
            return
        inbox, until_ms = self._inbox, rt.now() + delay_ms
        alarm = rt.threads.alarm(delay_ms, lambda: inbox.put(until_ms))
        if inbox.get() == until_ms > rt.now():  # An alarm goes by another clock.
            rt.clock.sleep(max(0, until_ms - rt.now()) / SECOND)
        alarm.cancel()

    def _run_inline(self, rt: Runtime, step: Step, attempt: Attempt) -> None:
        """The replay's thread is inside the step, so the alarm's thread may use the replay meanwhile."""

        def show_running() -> None:
            with suppress(*FAILED_CALL, Halt):
                step.note_running(rt)
                self._writer.commit(rt)

        alarm = rt.threads.alarm(SLOW_MS, show_running)
        try:
            attempt.invoke()
        finally:
            alarm.cancel()
        self.under_way[step] = attempt
        self._end(rt, step)

    def _run_on_thread(self, rt: Runtime, step: Step, attempt: Attempt) -> None:
        self._inbox = inbox = self._inbox or rt.threads.inbox()
        self.under_way[step], self._grace_ends_ms = attempt, None

        def invoke() -> None:
            attempt.invoke()
            self._returned.append(step)
            inbox.put(None)

        def cut_off() -> None:
            attempt.cut_off()
            inbox.put(None)

        if attempt.timeout_ms is not None:
            self._alarms[step] = rt.threads.alarm(attempt.timeout_ms, cut_off)
        rt.threads.start(invoke)

    def _end(self, rt: Runtime, step: Step) -> None:
        if attempt := self.under_way.pop(step, None):
            if alarm := self._alarms.pop(step, None):
                alarm.cancel()
            self.suspects_all = False
            step.end(rt, attempt)
