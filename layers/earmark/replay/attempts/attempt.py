"""Invoking one attempt of a step. It touches no Replay, so it may run on any thread."""

import copy
import inspect
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from contextvars import Context
from functools import partial
from typing import Any

from earmark import telemetry
from earmark.core.errors import Abort, ConfigurationError, Invalid, TimedOut, TooLarge
from earmark.core.threads import Cancellable
from earmark.declarations.catalog import Middleware
from earmark.replay import mistakes
from earmark.replay.attempts import current
from earmark.replay.attempts.current import CurrentStep
from earmark.values import failures
from earmark.values.codec import Codec
from earmark.values.codec.encoded import Encoded
from earmark.values.failures import Returned

Outcome = Returned[Encoded] | BaseException


class Attempt:
    def __init__(
        self,
        step: CurrentStep,
        call: partial[Any],
        output: Codec[Any],
        context: Context,
        middleware: Sequence[Middleware],
        timeout_ms: int | None,
    ) -> None:
        """It runs in a copy of `context`, the one in which the workflow called the step."""
        self.step = step
        self.timeout_ms = timeout_ms
        self.outcome: Outcome | None = None
        """Set once: by the function's end or by the timeout, whichever is first."""
        self.inline, self.began_ms = False, 0
        """An `inline` one runs on the workflow's thread, where code that is not made for threads works."""
        self.timed_out = False
        self.returned = False
        """Nothing of it is running any more. After a timeout that comes later than the outcome."""
        self.refusal: Exception | None = None
        """Why its result cannot be stored."""
        self._call, self._output, self._context, self._middleware = call, output, context, middleware
        self._deciding = threading.Lock()
        self._awaiting: Cancellable | None = None

    @property
    def timeout_message(self) -> str:
        return f"The attempt was cut off after {(self.timeout_ms or 0) / 1000:g} s."

    def invoke(self) -> None:
        """Raises nothing. An `Abort` becomes the outcome, for the replay's thread to raise."""
        outcome = self._context.copy().run(self._as_current_step)
        with self._deciding:
            self.outcome = outcome if self.outcome is None else self.outcome
            self.returned = True

    def cut_off(self) -> None:
        """Time the attempt out, unless it has ended. An async step is cancelled; a plain one cannot be."""
        with self._deciding:
            if self.outcome is None:
                self.outcome, self.timed_out = self._timeout(), True
        self.abandon()

    def abandon(self) -> None:
        if self._awaiting:
            self._awaiting.cancel()

    def _as_current_step(self) -> Outcome:
        mistakes.on_direct_call.set(None)
        with current.running(self.step), telemetry.bound(step=self.step.name):
            try:
                return failures.outcome_of(self._through_middleware)
            except BaseException as abort:
                return abort

    def _through_middleware(self) -> Any:
        """A middleware cannot swallow an error, since there would be no result to record."""
        with ExitStack() as stack:
            for middleware in self._middleware:
                stack.enter_context(middleware(self.step))
            outcome = failures.outcome_of(self._call_with_copies)
            if isinstance(outcome, Returned) and not self.timed_out:
                outcome = failures.outcome_of(partial(self._encode, outcome.value))
            if self.timed_out:
                outcome = self._timeout()
            if not isinstance(outcome, BaseException):
                return outcome.value
            raise outcome
        raise outcome

    def _encode(self, value: Any) -> Encoded:
        """Encoding consumes a lazy result, such as a generator, and so is a part of the attempt."""
        try:
            return self._output.encode(value)
        except (Invalid, TooLarge, ConfigurationError) as refusal:
            self.refusal = refusal
            raise

    def _call_with_copies(self) -> Any:
        """A replay skips the step, so the workflow must not see what it does to its arguments."""
        args, kwargs = copy.deepcopy((self._call.args, self._call.keywords))
        value = self._call.func(*args, **kwargs)
        if not inspect.isawaitable(value):
            return value
        from earmark.replay.attempts import event_loop

        self._awaiting = call = event_loop.Call(value)
        if self.timed_out:
            call.cancel()
        try:
            return call.result()
        except BaseException as error:
            if isinstance(error, Abort):  # Ctrl-C in a test. The task must not go on into the next.
                call.cancel()
            raise

    def _timeout(self) -> TimedOut:
        return TimedOut(self.step.name, "TimedOut", self.timeout_message)
