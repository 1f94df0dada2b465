"""Stores the progress that a workflow and its steps report, from any thread, at most once a second."""

from collections.abc import Callable, Container
from contextlib import suppress

from earmark.core.clock import SECOND
from earmark.core.threads import Cancellable
from earmark.history import History
from earmark.runs import reports
from earmark.runs.reports import Report
from earmark.runtime import Runtime
from earmark.storage.rows import FAILED_CALL

_INTERVAL_MS = SECOND


class Reporter:
    """A report is written at once, unless one was within the second. Then it waits, and may be replaced."""

    def __init__(self, rt: Runtime, history: History) -> None:
        self._rt, self._history = rt, history
        self._pk, self._epoch = history.head.pk, history.head.epoch
        self._stored = self._latest = history.progress and history.progress.report
        self._next_write_ms = 0
        self._alarm: Cancellable | None = None
        self._closed = False
        self._lock = rt.threads.lock()

    @property
    def has_report(self) -> bool:
        return self._latest is not None

    def report(self, report: Report) -> None:
        with self._lock:
            if self._closed:
                return
            self._latest = report
            if self._alarm is None and (wait_ms := self._next_write_ms - self._rt.now()) > 0:
                self._alarm = self._rt.threads.alarm(wait_ms, self._on_alarm)
            elif self._alarm is None:
                self._try_to_write()

    def for_step(self, key: str) -> Callable[[object], None]:
        return lambda value: self.report(Report.of(value, key))

    def recover(self, report: Report, steps_to_come: Container[str]) -> None:
        """Take a replayed report that a dead worker may have held back, unless a later step's is stored."""
        with self._lock:
            if self._next_write_ms == 0 and not (self._stored and self._stored.step_key in steps_to_come):
                self._latest = report

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        """Write the last report. The head comes after it, so whoever sees the run's end sees that too."""
        with self._lock:
            self._closed, alarm = True, self._alarm  # A step that has timed out may still be running.
        if alarm:
            alarm.cancel()
        if not any(error):
            self._write()

    def _write(self) -> None:
        latest, history = self._latest, self._history
        if latest and latest != self._stored:
            self._next_write_ms = self._rt.now() + _INTERVAL_MS
            self._stored, history.is_only_head = None, False  # A write that fails may have landed.
            if reports.write(self._pk, latest, epoch=self._epoch, position=history.log.length):
                self._stored = latest

    def _on_alarm(self) -> None:
        with self._lock:
            self._alarm = None
            self._try_to_write()

    def _try_to_write(self) -> None:
        """It only informs, so a failure must not fail the step that reported."""
        with suppress(*FAILED_CALL):
            self._write()
