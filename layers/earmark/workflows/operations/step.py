"""`ctx.step` and `ctx.start`: run a function until a result or a failure is recorded."""

import copy
from collections.abc import Callable, Container
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any, cast

from earmark.core import failures, jsontext, telemetry
from earmark.core.catalog import Catalog, StepSpec
from earmark.core.clock import SECOND, milliseconds
from earmark.core.codec.encoded import Encoded
from earmark.core.errors import GateClosed, Invalid, StepFailed
from earmark.core.failures import Failure, failure
from earmark.runs.heads import RunState
from earmark.runs.operations import BookmarkKind, Operation, State
from earmark.workflows import current, pool, retrying, signatures
from earmark.workflows.attempts import Attempt
from earmark.workflows.futures import RowFuture
from earmark.workflows.kinds import Kind
from earmark.workflows.outcomes import Halt
from earmark.workflows.replay import Replay, Site
from earmark.workflows.step_rows import StepRow

_RECORDING_MS = 2 * SECOND
"""Kept back from an invocation's end, to record a timeout in."""
_CRASHED = failure("Crashed", "The step's function was killed: it timed out, ran out of memory or exited.")
_UNKNOWN = "It may or may not have had its effect, and it runs at most once."
_GAVE_UP = failure("TimedOut", "The step's give_up_after passed before its next attempt could begin.")


class Step(Kind):
    name = BookmarkKind.STEP
    has_effect = True
    failure = StepFailed

    def declared_names(self, catalog: Catalog) -> Container[str]:
        return catalog.steps

    def waiting_for(self, row: Operation) -> str:
        if row.waits_at:
            return f"a place of the {row.limit_label}, for step {row.name!r}"
        if row.gate:
            return f"{row.gate} to work again, for step {row.name!r}"
        return f"the next attempt of step {row.name!r}"


def run(replay: Replay, spec: StepSpec, call: signatures.Call) -> Any:
    """With nothing beside it a step runs on this thread, where code that is not made for threads works."""
    scheduler = replay.scheduler
    alone = not (scheduler.has_live_branches or replay.pool.unfinished) and not spec.has_time_limit
    future = start(replay, spec, call, inline=alone)
    future.wait(future.identity)
    if scheduler.halt:
        raise scheduler.halt
    return future.value()


def start(replay: Replay, spec: StepSpec, given: signatures.Call, *, inline: bool = False) -> RowFuture:
    site, call = replay.site(Step, spec.name), None
    if spec.match_arguments or not (site.row and site.row.closed):
        with replay.checking_arguments(site):
            call, arguments = signatures.bind(spec, given)
            if spec.match_arguments:
                replay.match(site, arguments)
    if site.row is None:
        replay.check_new(site)
        site.branch.saw_new_input |= not replay.positions.is_behind(site.branch)
    if site.row is None and not replay.dry:
        spec.check_timeout(replay.rt.settings.worker_timeout_seconds)
        # A started step can be unrecorded though its branch went on, and has things to compensate for.
        if not replay.positions.is_behind(site.branch):
            replay.frontier(site.identity, working=False)
    replay.take_position(site)
    future = StepFuture(replay, spec, site, call, inline=inline)
    replay.unread[site.identity] = future.unseen_failure
    if not future.row.closed and not replay.dry:
        replay.pool.submit(future)
    return future


def is_owed_an_attempt(step: pool.Step) -> bool:
    """It has had none that counts, and the workflow has not called it off."""
    future = cast(StepFuture, step)
    row, called_off = future.row, future.replay.scheduler.root.cancelled and not future.wanted
    ended = (row.attempts or 0) - (row.state is State.RUNNING)
    return ended == 0 and not (future.stopping or called_off or row.closed)


def stop_all(replay: Replay, is_stopped: Callable[[str], bool], mark: str) -> set[str]:
    """Give no more attempts to the steps of some branches. Returns the sort keys of those under way."""
    steps = [cast(StepFuture, step) for step in replay.pool.unfinished if is_stopped(step.branch.path)]
    for step in steps:
        step.stopping, step.writer.stopped_by = True, mark
        if step not in replay.pool.under_way:
            replay.pool.drop(step)
    return {step.row.sk for step in steps if step in replay.pool.under_way}


class StepFuture(RowFuture):
    """A step that has begun. The pool calls `prepare` before each attempt, and `record` after it."""

    def __init__(
        self, replay: Replay, spec: StepSpec, site: Site, call: partial[Any] | None, *, inline: bool
    ):
        self.writer = StepRow(replay, site)
        super().__init__(replay, site.identity, self.writer.row, spec.output)
        self.spec, self.site, self.branch, self.inline = spec, site, site.branch, inline
        self.stopping = False
        """It was cancelled, so the attempt that is under way is its last."""
        self.suspect = not self.row.closed and (
            self.row.state is State.RUNNING or bool(self.row.suspect) or self.writer.last_crashed()
        )
        self.wanted = site.branch.runner.cancelled
        """It goes on after the run's cancellation, because a compensation began it or waits for it."""
        self.lenders = site.branch.lenders
        self._context = copy_context()
        self._tried = False
        self._call = call
        if call and not inline and not self.row.closed:
            with suppress(Exception):  # The attempt's own copy then fails, as the step's failure.
                self._call = partial(call.func, *copy.deepcopy(call.args), **copy.deepcopy(call.keywords))
        self._admission = None
        if self._call and (spec.limits or self.row.waits_at) and not (self.row.closed or replay.dry):
            from earmark.workflows.admission import Admission

            self._admission = Admission(replay, self, spec, self.writer, self._call, self._context)

    @property
    def stored(self) -> bool:
        return self.site.row is not None

    @property
    def closed(self) -> bool:
        """One that has timed out is recorded at once, and the workflow hears of it when it has returned."""
        return super().closed and self not in self.replay.pool.under_way

    def refresh(self) -> None:
        """Whichever worker runs it records it, or adopts the row that it finds."""
        self.wanted = True
        self.replay.pool.review(self)

    def on_awaited(self) -> None:
        self.wanted |= self.replay.branch.cancelled
        self.replay.pool.review(self)

    def mark_read(self) -> None:
        super().mark_read()
        self.replay.unread.pop(self.identity, None)

    def unseen_failure(self) -> list[Operation]:
        return [self.row] if self.row.state is State.FAILED and not self.stopping else []

    def cancel(self) -> None:
        self.stopping = True
        if not self.row.closed and self.replay.dry:
            self.replay.stop_branch()
        self.replay.pool.review(self)

    def is_over(self) -> bool:
        if self.stopping and not self.row.closed and self.writer.stopped_by is None:
            self.writer.cancel()
        if self.row.state is State.OPEN:
            self.replay.news.listen(self.row, partial(self.replay.pool.review, self))
        self.changed()
        return self.row.closed or self.stopping

    def is_due(self) -> bool:
        """Any wake tries a parked step again, once."""
        row = self.row
        out_of_line = row.waits_at is not None and not row.registered
        parked_before = row.gate is not None and not self._tried
        return row.state is not State.OPEN or out_of_line or parked_before or row.overdue(self._now)

    def may_begin(self) -> bool:
        replay = self.replay
        replay.refresh_if_stale(working=True)
        if replay.head.cancellation and not self.wanted:
            return False
        timeout_ms = self.spec.timeout_ms
        if not replay.has_time(0 if timeout_ms is None else timeout_ms + _RECORDING_MS):
            replay.scheduler.out_of_time = True
            return False
        replay.begin_work()
        if self._admission is None or self._failure_before_beginning():
            return True
        try:
            return self._admission.ask(self._gives_up_at)
        except Invalid as refusal:
            self._fail(self.row.attempts or 0, failure("Invalid", refusal.detail), final=True)
            replay.pool.review(self)
            return False

    def let_go(self) -> None:
        if self._admission:
            self._admission.let_go()

    def prepare(self) -> Attempt | None:
        """None if no attempt is to be made just now, because the row has changed."""
        replay, row, spec, rt = self.replay, self.row, self.spec, self.replay.rt
        self._tried, made = True, row.attempts or 0
        row.created_at = row.created_at if self.stored else self._now
        self.writer.first_attempt_at = self.writer.first_attempt_at or self._now
        if error := self._failure_before_beginning():
            self._fail(made, error, final=error is not _CRASHED)
            return None
        # One that shared its worker may have died with another step, so that attempt is not counted.
        self.suspect |= row.state is State.RUNNING
        number = made if row.state is State.RUNNING else made + 1
        # An attempt that kills its function records nothing. So once that may have happened, count first.
        counts_first = self.suspect or spec.at_most_once or (self.inline and number > 1)
        if (
            counts_first or row.overdue(self._now) or (row.waits_at and row.state is State.OPEN)
        ) and not self._write_running(number):
            return None
        if self._admission:
            self._admission.pace()
        head, timeout_ms = replay.head, self._timeout_ms()
        key = jsontext.digest(head.pk, row.incarnation, self.site.identity + self.site.variant)
        ends_ms = rt.deadline.ends_ms if timeout_ms is None else self._now + timeout_ms
        step = current.CurrentStep(
            rt,
            head.tenant,
            head.id,
            key,
            number,
            name=spec.name,
            workflow=head.workflow,
            ends_ms=ends_ms,
            report=replay.reporter.for_step(row.key) if replay.reporter else None,
        )
        assert self._call
        middleware = replay.catalog.tracer.attempt, *replay.catalog.middleware
        return Attempt(step, self._call, spec.output, self._context, middleware, timeout_ms)

    def show_running(self, attempt: Attempt) -> None:
        scheduler = self.replay.scheduler
        try:
            if self.row.state is not State.RUNNING and not self.row.closed:
                self._write_running(attempt.step.attempt)
            if self.inline or self.replay.head.state is not RunState.EXECUTING:
                self.replay.refresh(working=True)
        except Halt as halt:  # It takes effect once the attempt is recorded.
            scheduler.halt = scheduler.halt or halt

    def record(self, attempt: Attempt) -> None:
        number, outcome = attempt.step.attempt, attempt.outcome
        if not isinstance(outcome, BaseException):
            assert outcome
            self._complete(number, outcome.value)
        elif self.row.closed or (self.row.attempts or 0) > number:
            pass  # A rival worker has got further with it.
        elif outcome is attempt.refusal:
            # Its side effects have happened, and another attempt would only repeat them.
            refused = failure(type(outcome).__name__, current.redacted(attempt.step, str(outcome)))
            self._fail(number, refused, final=True)
        elif attempt.timed_out and self.spec.at_most_once:
            self._fail(number, failure("OutcomeUnknown", f"{attempt.timeout_message} {_UNKNOWN}"), final=True)
        else:
            self._raised(attempt, outcome)
        self.suspect = False
        if self._admission:
            self._admission.recorded()
        self.replay.news.fresh.add(self.row.sk)

    @property
    def _now(self) -> int:
        return self.replay.rt.now()

    @property
    def _gives_up_at(self) -> int | None:
        limit, since = self.spec.retry.give_up_after, self.writer.first_attempt_at
        return None if limit is None or since is None else since + milliseconds(limit)

    def _failure_before_beginning(self) -> Failure | None:
        if self.row.state is State.RUNNING and self.spec.at_most_once:
            return failure("OutcomeUnknown", f"{_CRASHED['message']} {_UNKNOWN}")
        if self.row.state is State.RUNNING and not self.row.shared:
            return _CRASHED
        return _GAVE_UP if self._gives_up_by(self._now) else None

    def _gives_up_by(self, at_ms: int) -> bool:
        return self._gives_up_at is not None and self._gives_up_at <= at_ms

    def _timeout_ms(self) -> int | None:
        """A `give_up_after` beyond this invocation does not cut an attempt short of it."""
        left_ms = self.replay.rt.deadline.remaining_ms - _RECORDING_MS
        bounds_ms = [] if self.spec.timeout_ms is None else [min(self.spec.timeout_ms, max(left_ms, 1))]
        if self._gives_up_at is not None and self._gives_up_at - self._now < left_ms:
            bounds_ms.append(self._gives_up_at - self._now)
        return min(bounds_ms, default=None)

    def _write_running(self, number: int) -> bool:
        shared = not (self.inline or self.suspect)
        return self.writer.write(State.RUNNING, attempts=number, shared=shared or None)

    def _complete(self, number: int, data: Encoded) -> None:
        if self.writer.complete(number, data):
            telemetry.log_outcome(
                "step completed", routine=number == 1, operation=self.spec.name, attempt=number
            )

    def _raised(self, attempt: Attempt, error: BaseException) -> None:
        number, verdict = attempt.step.attempt, retrying.verdict(self.spec.retry, error)
        if isinstance(verdict, retrying.Postpone) and self._admission:
            self._admission.pause(self._now + verdict.delay_ms)
        if isinstance(verdict, GateClosed):
            self._park(number - 1, verdict)
        elif isinstance(verdict, retrying.Postpone) and not self._gives_up_by(self._now + verdict.delay_ms):
            self.writer.pause(verdict.delay_ms, attempts=number - 1)
        else:
            redact = partial(current.redacted, attempt.step)
            message = f"step {self.spec.name} failed on attempt {number}"
            telemetry.log_app_failure(self.replay.rt.settings, message, error, redact)
            failed = verdict if isinstance(verdict, retrying.Fail) else retrying.Fail(final=True)
            described = failures.describe(error, chosen=failed.error, redact=redact)
            described |= {"message": attempt.timeout_message} if attempt.timed_out else {}
            self._fail(number, described, final=failed.final)

    def _fail(self, number: int, error: Failure, *, final: bool) -> None:
        final = final or number >= self.spec.retry.attempts
        pause_ms = 0 if final else retrying.pause_ms(self.spec.retry, number, self.replay.rt.random)
        self.writer.fail(
            number, error, None if final or self._gives_up_by(self._now + pause_ms) else pause_ms
        )
        self.suspect |= error is _CRASHED

    def _park(self, attempts: int, closed: GateClosed) -> None:
        """Write the row, then the waiter, then check the gate again, so that no opening of it is missed."""
        if self.writer.park(attempts, closed.gate, self._gives_up_at):
            self._tried = not closed.is_open()
            if self._tried:
                telemetry.log.info("step parked", operation=self.spec.name, reason=closed.reason)
