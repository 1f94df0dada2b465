"""Decides when each step's next attempt begins, and brings its outcome back to the replay's thread.

An attempt has three parts. The step prepares and records it on the replay's thread, and `Attempt.invoke`
runs on a thread of its own. A step that has nothing beside it is invoked on the replay's thread too.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Protocol

from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import SECOND
from earmark.core.errors import Abort
from earmark.core.runtime import Runtime
from earmark.core.threads import Cancellable, Inbox
from earmark.storage.rows import Contention
from earmark.workflows.attempts import Attempt
from earmark.workflows.branches import Branch

SLOW_MS = SECOND
"""An attempt that lasts this long is shown as running, and the worker looks for news this often."""

# Lambda allows a process 1,024 threads and as many open files.
_MOST_UNDER_WAY = 500
_OVERRUN_GRACE_MS = 5 * SECOND


class Step(Protocol):
    """What the pool needs of a step."""

    branch: Branch
    inline: bool
    """Its workflow does nothing else meanwhile, and it has no timeout."""
    suspect: bool
    """It may have killed a worker. It runs alone and is counted first, so that it takes no other down."""

    def is_due(self) -> bool: ...

    def may_begin(self) -> bool: ...

    def prepare(self) -> Attempt | None: ...

    def show_running(self, attempt: Attempt) -> None: ...

    def record(self, attempt: Attempt) -> None: ...

    def is_over(self) -> bool: ...

    def let_go(self) -> None:
        """Give back the places that `may_begin` took. Nothing of an attempt is running."""


@dataclass
class _UnderWay:
    attempt: Attempt
    alarms: list[Cancellable] = field(default_factory=list)
    overruns: bool = False
    """It timed out and is recorded. Its step is not over, and has no retry, until it returns."""


class Pool:
    def __init__(self, rt: Callable[[], Runtime], on_slow: Callable[[], None], *, after_crash: bool) -> None:
        """`on_slow` is called every second while an attempt is under way."""
        self.unfinished: dict[Step, None] = {}
        self.under_way: dict[Step, _UnderWay] = {}
        self.accepts: Callable[[Step], bool] = lambda step: True
        """Narrowed once the workflow has ended."""
        self.after_next_outcome: dict[object, Callable[[], None]] = {}
        self._rt, self._on_slow = rt, on_slow
        self._paced: dict[Step, int] = {}
        """Steps that have their places, and the start time that a rate gave each."""
        self._after_crash = after_crash
        self._recorded_one = False
        self._queued: dict[Step, None] = {}
        self._grace_ends_ms: int | None = None
        self._tick: Cancellable | None = None

    @cached_property
    def _inbox(self) -> Inbox:
        """Functions for the replay's thread to call."""
        return self._rt().threads.inbox()

    def submit(self, step: Step) -> None:
        # What the dead worker had under way is what this replay comes to before it records anything.
        step.suspect |= self._after_crash and (step.inline or not self._recorded_one)
        self.unfinished[step] = None
        self.review(step)
        self.begin_queued()

    def review(self, step: Step) -> None:
        """Take note of a change to the step, or to the time."""
        if step in self.unfinished and step not in self.under_way:
            if step.is_over():
                self.drop(step)
            elif step.is_due():
                self._queued[step] = None

    def drop(self, step: Step) -> None:
        self.unfinished.pop(step, None)
        self._queued.pop(step, None)
        self._paced.pop(step, None)
        step.let_go()

    def review_all(self) -> None:
        for step in list(self.unfinished):
            self.review(step)

    def review_at(self, step: Step, at_ms: int) -> None:
        self._paced[step] = at_ms

    def take_back_paced(self) -> None:
        """Have each step that waits for its start time ask again."""
        while self._paced:
            step, _ = self._paced.popitem()
            step.let_go()
            self.review(step)

    def begin_queued(self) -> None:
        while self._queued and len(self.under_way) < _MOST_UNDER_WAY:
            step = next(iter(self._queued))
            if self.under_way and (step.suspect or next(iter(self.under_way)).suspect):
                return
            del self._queued[step]
            if not (self.accepts(step) and step.may_begin()):
                continue
            if attempt := step.prepare():
                (self._run_inline if step.inline else self._run_on_thread)(step, attempt)
            if step not in self.under_way:
                step.let_go()
            self.review(step)

    def wait(self) -> bool:
        """Begin what can begin, and deal with the next thing that happens.

        False if nothing is under way, or only attempts that timed out and have had their grace.
        """
        self.begin_queued()
        if not (self.under_way or self._paced):
            return False
        rt, first = self._rt(), min(self._paced, key=self._paced.__getitem__, default=None)
        delay_ms = self._paced[first] - rt.now() if first else None
        if first and delay_ms is not None and (delay_ms <= 0 or not self.under_way):
            rt.clock.sleep(max(0, delay_ms) / SECOND)
            del self._paced[first]
            self.review(first)
            return True
        if first or not all(each.overruns for each in self.under_way.values()):
            self._grace_ends_ms = None
        else:
            grace_ms = min(_OVERRUN_GRACE_MS, rt.deadline.remaining_ms // 2)
            self._grace_ends_ms = self._grace_ends_ms or rt.now() + grace_ms
            if (delay_ms := self._grace_ends_ms - rt.now()) <= 0:
                return False
        self._tick = self._tick or self._alarm(SLOW_MS, self._on_tick)
        alarm = delay_ms and self._alarm(delay_ms, lambda: None)
        happened = self._inbox.get()
        if alarm:
            alarm.cancel()
        happened()
        return True

    @property
    def has_overrun(self) -> bool:
        """Whether an attempt that timed out is still running."""
        return any(each.overruns and not each.attempt.returned for each in self.under_way.values())

    def close(self) -> None:
        """Stop the alarms. An attempt is still under way only if it overran, or the invocation was killed."""
        for under_way in self.under_way.values():
            under_way.attempt.abandon()
        for alarm in [self._tick, *(alarm for each in self.under_way.values() for alarm in each.alarms)]:
            if alarm:
                alarm.cancel()

    def give_back_places(self) -> None:
        for step in list(self.unfinished):  # Giving a place back reviews the others, and may drop one.
            if step not in self.under_way or self.under_way[step].attempt.returned:
                step.let_go()

    def _run_inline(self, step: Step, attempt: Attempt) -> None:
        """The replay's thread is inside the step, so the alarm's thread may use the replay meanwhile."""
        alarm = self._rt().threads.alarm(SLOW_MS, partial(self._show_running, step, attempt))
        try:
            attempt.invoke()
        finally:
            alarm.cancel()
        self._record(step, attempt)

    def _run_on_thread(self, step: Step, attempt: Attempt) -> None:
        threads, inbox = self._rt().threads, self._inbox
        self.under_way[step] = under_way = _UnderWay(attempt)
        step.branch.runner.steps_under_way += 1

        def then_report(action: Callable[[], None]) -> None:
            action()
            inbox.put(partial(self._on_outcome, step, attempt))

        under_way.alarms.append(self._alarm(SLOW_MS, partial(self._show_running, step, attempt)))
        if attempt.timeout_ms is not None:
            under_way.alarms.append(threads.alarm(attempt.timeout_ms, partial(then_report, attempt.cut_off)))
        threads.start(partial(then_report, attempt.invoke))

    def _alarm(self, delay_ms: int, function: Callable[[], None]) -> Cancellable:
        return self._rt().threads.alarm(delay_ms, partial(self._inbox.put, function))

    def _on_outcome(self, step: Step, attempt: Attempt) -> None:
        """Called when an attempt times out, and when it returns."""
        under_way, returned = self.under_way.get(step), attempt.returned
        if under_way is None or under_way.attempt is not attempt:
            return
        if returned:
            del self.under_way[step]
            step.branch.runner.steps_under_way -= 1
        if not under_way.overruns:
            under_way.overruns = True
            for alarm in under_way.alarms:
                alarm.cancel()
            self._record(step, attempt)
        if returned:
            step.let_go()
        self.review(step)
        waiting, self.after_next_outcome = self.after_next_outcome, {}
        for function in waiting.values():
            function()

    def _record(self, step: Step, attempt: Attempt) -> None:
        if isinstance(attempt.outcome, Abort):
            raise attempt.outcome
        self._recorded_one = True
        step.record(attempt)

    def _show_running(self, step: Step, attempt: Attempt) -> None:
        """It only informs, so a failure here must not cost the attempt its result."""
        if attempt.outcome is None:
            with suppress(*AWS_ERRORS, Contention):
                step.show_running(attempt)

    def _on_tick(self) -> None:
        self._tick = None
        with suppress(*AWS_ERRORS, Contention):
            self._on_slow()
        self.review_all()
