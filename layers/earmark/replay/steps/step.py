"""`ctx.step` and `ctx.start`: a step, from its opening to its outcome, as one state machine.

| Phase   | It                                          | And then                                          |
|---------|---------------------------------------------|---------------------------------------------------|
| READY   | waits for its turn in the pool              | `begin`: RUNNING, PACED, PARKED, or it fails      |
| PACED   | has its places, and a start time            | `begin` again, at that time                       |
| RUNNING | has an attempt under way                    | `end`: OVER, PAUSED, PARKED or READY              |
| PAUSED  | waits out a backoff or a `RetryAfter`       | `begin`, at its end                               |
| PARKED  | has a bookmark at a gate or a limit         | `look`: READY; or `begin`, when it is to give up  |
| OVER    | has its outcome                             |                                                   |

A quick step has two entries, its opening and its outcome. The others are recorded only when there is a
reason to wait, or to count an attempt that may not come back.
"""

import copy
from contextlib import suppress
from contextvars import copy_context
from enum import Enum, auto
from functools import partial
from typing import TYPE_CHECKING, Any

from earmark import telemetry
from earmark.core.clock import SECOND, milliseconds
from earmark.core.errors import Abort, GateClosed, Invalid, StepFailed
from earmark.declarations.catalog import StepSpec
from earmark.outbox import cancelling
from earmark.replay.arguments import Arguments, Passed, bind
from earmark.replay.attempts import current
from earmark.replay.attempts.attempt import Attempt
from earmark.replay.futures import OperationFuture
from earmark.replay.replay import Replay, Site
from earmark.replay.steps import backoff, parking
from earmark.runs import entries
from earmark.runs.entries import Closed
from earmark.runs.heads import Cancellation
from earmark.runs.journal import Operation, State
from earmark.runtime import Runtime
from earmark.values import failures, jsontext
from earmark.values.failures import Failure, failure

if TYPE_CHECKING:
    from earmark.replay.steps.admission import Admission

_RECORDING_MS = 2 * SECOND
"""Kept back from an invocation's end, to record a timeout in."""
_BATCHING_MS = 250
_CRASHED = failure("Crashed", "The step's function was killed: it timed out, ran out of memory or exited.")
_UNKNOWN = "It may or may not have had its effect, and it runs at most once."
_GAVE_UP = failure("TimedOut", "The step's give_up_after passed before its next attempt could begin.")


class Phase(Enum):
    READY = auto()
    PACED = auto()
    RUNNING = auto()
    PAUSED = auto()
    PARKED = auto()
    OVER = auto()


def run(replay: Replay, spec: StepSpec, passed: Passed, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    step = start(replay, spec, passed, args, kwargs, awaited=True)
    step.wait(step.identity)
    return step.value()


def start(
    replay: Replay,
    spec: StepSpec,
    passed: Passed,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    awaited: bool = False,
    matched: Arguments | None = None,
) -> "StepFuture":
    """`awaited` says that the branch does nothing else before it waits for the step.

    `matched` is recorded, and compared with the journal, in the place of its arguments.
    """
    site, calls = replay.site(entries.Step, spec.name), []

    def arguments() -> Arguments:
        call, checked = bind(spec, passed, args, kwargs)
        calls.append(call)
        return matched or checked

    if spec.match_arguments or not (site.operation and site.operation.closed):
        replay.match(site, arguments)
    is_behind = bool(site.branch.ahead)
    if site.operation is None:
        if spec.at_most_once and site.superseded:
            replay.redoing.check_may_try_again(site.superseded)
        if replay.rt:
            spec.check_timeout(replay.rt.settings.worker_timeout_seconds)
        replay.open(site)
        # Should this attempt die and a deploy put a step before it, only its opening keeps its branch's turn.
        has_company = replay.scheduler.has_live_branches or replay.scheduler.tasks > 0
        replay.writer.is_urgent |= has_company and not site.branch.item
    step = StepFuture(replay, site, spec.output)
    if not awaited:
        replay.unread[site.identity] = step.unread_failure
    if not step.operation.closed:
        step.resume(spec, site, calls[0], awaited=awaited, is_behind=is_behind)
    return step


class StepFuture(OperationFuture):
    failure = StepFailed
    phase = Phase.OVER
    resume_at: int | None = None
    suspect = had_turn = False
    is_awaited = True

    def resume(
        self, spec: StepSpec, site: Site, call: partial[Any], *, awaited: bool, is_behind: bool
    ) -> None:
        """Go on from where the journal says that it stands."""
        replay, operation, progress = self.replay, self.operation, self.operation.progress
        self.spec, self._site, self._call, self._context = spec, site, call, copy_context()
        self._alone = awaited and not (replay.scheduler.has_live_branches or spec.has_time_limit)
        self._after = site.branch.after
        if not self._alone:
            with suppress(Exception):  # The attempt's own copy then fails, as the step's failure.
                self._call = partial(call.func, *copy.deepcopy(call.args), **copy.deepcopy(call.keywords))
        self._attempts = progress.attempts if progress else 0
        self._first_attempt_at = progress.first_attempt_at if progress else None
        is_in_the_way = (operation.opening.inserted and is_behind) or operation.turn is not None
        self.is_wanted = site.branch.cancelled or is_in_the_way
        """It goes on after the run's cancellation: it compensates, or a compensation may rely on it."""
        self.suspect = (
            replay.pool.suspects_all
            or (replay.after_crash and self._alone)
            or isinstance(progress, entries.AttemptBegan)
            or (isinstance(progress, entries.Parked) and progress.suspect)
            or any(replay.history.load(last.value).json == _CRASHED for last in operation.failures[-1:])
        )
        self._admission: Admission | None = None
        if spec.limits and replay.rt:
            from earmark.replay.steps import admission  # Only an app with limits loads it.

            self._admission = admission.Admission(replay, spec, operation, self._call, self._context)
        replay.pool.add(self, inserted=operation.opening.inserted and site.superseded is None)
        if parking.is_in_line(replay, operation):
            self._enter(Phase.PARKED, self._gives_up_at)
            replay.waits.watch(self)
        elif isinstance(progress, entries.AttemptEnded) and progress.resume_at > replay.now():
            self._enter(Phase.PAUSED, progress.resume_at)
        else:  # Any wake tries a step at a gate again, once.
            self._enter(Phase.PAUSED)
            replay.once_closed(self._after, lambda: None if operation.closed else self._enter(Phase.READY))

    @property
    def holds_back_later_outcomes(self) -> bool:
        """An inserted step does, except where it could otherwise wait for its own run for ever."""
        replay, cancelling = self.replay, self.replay.head.cancellation
        if self._awaited_holds:
            return False
        if self.phase is Phase.PARKED:
            return not (cancelling or any(each.holds_a_place for each in replay.journal.operations.values()))
        return self.is_wanted or not cancelling

    @property
    def is_owed_an_attempt(self) -> bool:
        """It has had none that counts, and the workflow has not called it off."""
        called_off = self.cancelling or (self.replay.scheduler.root.cancelled and not self.is_wanted)
        return self._attempts == 0 and not (called_off or self._awaited_holds)

    @property
    def awaited_limits(self) -> list[str | None]:
        """That at which it last waited, and those of the holds that must come first."""
        parked = self.operation.last_at_limit
        return [parked.limit if parked else None, *(hold.opening.name for hold in self._awaited_holds)]

    @property
    def _awaited_holds(self) -> list[Operation]:
        return [each for each in self._after if isinstance(each.opening, entries.Hold) and not each.closed]

    def on_awaited(self) -> None:
        if self.phase is not Phase.OVER and self.replay.branch.cancelled and not self.is_wanted:
            self.is_wanted = True
            if self.phase is Phase.READY:
                self._enter(Phase.READY)

    def unread_failure(self) -> list[Operation]:
        return [self.operation] if self.operation.ended_as(State.FAILED) and not self.cancelling else []

    def begin(self, rt: Runtime) -> Attempt | None:
        """The attempt to make now, if there is to be one."""
        replay, spec, pool = self.replay, self.spec, self.replay.pool
        replay.writer.commit_ahead(rt)
        pool.paced.pop(self, None)
        replay.waits.open.pop(self.operation.key, None)
        self.phase, self.resume_at = Phase.READY, None
        how, needed_ms = replay.head.cancellation, spec.timeout_ms and spec.timeout_ms + _RECORDING_MS
        if how and (how is Cancellation.FORCED or not self.is_wanted):
            self.give_back_places(rt)
            return None
        if not pool.has_time(rt, needed_ms or 0):
            pool.left_work = True
            self.give_back_places(rt)
            return None
        replay.writer.note_work(rt)
        if self._site.branch.is_task:  # Only now is it known what else the workflow waits for.
            self._alone = replay.scheduler.is_all_that_is_awaited(self) and not spec.has_time_limit
            is_first_try = self._alone and len(pool.unfinished) == 1 and not self.had_turn
            self.suspect |= replay.after_crash and is_first_try
        self.had_turn = True
        if self._fails_before_beginning(rt) or not self._is_admitted(rt):
            return None
        self._first_attempt_at = self._first_attempt_at or rt.now()
        self._inline = self._alone and len(pool.unfinished) == 1
        self._is_noted = False
        # An attempt that kills its function records nothing. So once that may have happened, count first.
        if self.suspect or spec.at_most_once:
            self.note_running(rt)
            replay.writer.commit(rt)
        if self._admission:
            self._admission.pace(rt)
        self.phase = Phase.RUNNING
        self._site.branch.attempts_under_way += 1
        return self._attempt(rt)

    def note_running(self, rt: Runtime) -> bool:
        if not (was_noted := self._is_noted):
            self._is_noted = True
            self._note(entries.AttemptBegan, shared=not (self._inline or self.suspect))
        return not was_noted

    def end(self, rt: Runtime, attempt: Attempt) -> None:
        """Record how an attempt ended."""
        outcome, is_precious = attempt.outcome, self.suspect or self.spec.at_most_once
        self._site.branch.attempts_under_way -= 1
        if isinstance(outcome, Abort):
            raise outcome
        self.suspect = False
        try:
            if isinstance(outcome, BaseException):
                self._raised(rt, attempt, outcome)
            else:
                assert outcome
                self._complete(rt, attempt, outcome.value)
        finally:
            if stream := self.replay.writer.stream:
                stream.end(attempt, counts=self.operation.ended_as(State.COMPLETED))
        if attempt.returned:
            self.give_back_places(rt)
        if is_precious:  # Before the workflow's code runs, which may be what kills the worker.
            self.replay.writer.commit(rt)

    def look(self, rt: Runtime | None) -> None:
        if self.replay.history.bookmarks[self.operation.key].state is not State.OPEN:
            self._enter(Phase.READY)

    def give_back_places(self, rt: Runtime) -> None:
        if self._admission:
            self._admission.give_back(rt)

    def ask_for_places_again(self, rt: Runtime) -> None:
        self.give_back_places(rt)
        self._enter(Phase.READY)

    def try_to_cancel(self, *, stopped: bool = False) -> bool:
        """An attempt that died with its worker may have had its effect too."""
        operation = self.operation
        if operation.replaces and not (operation.closed or operation.replaces.ended_as(State.CANCELLED)):
            return False  # As it was before the redo.
        if not (operation.closed or operation.cancelled_late) and self._may_have_begun:
            if not isinstance(operation.progress, entries.AttemptBegan):
                self._is_noted = True
                self._note(entries.AttemptBegan, shared=True)
            self.replay.writer.record(entries.CancelledLate(operation.key))
        return super().try_to_cancel(stopped=stopped)

    @property
    def _may_have_begun(self) -> bool:
        if self.phase is Phase.RUNNING or isinstance(self.operation.progress, entries.AttemptBegan):
            return True
        was_due = self.phase is Phase.READY and self.operation.position < self.replay.history.log.length
        return was_due and self.suspect and not self.had_turn  # A quick attempt dies unrecorded.

    def _cancel(self) -> None:
        """An attempt that is under way runs to its end, and is the last."""
        if self.phase is Phase.PACED:
            self.replay.writer.after_commit(self.give_back_places)
        if self.phase is not Phase.RUNNING:
            self._finish(cancelling.cancelled(self.operation, self.replay.now(), stopped=self.stopped))

    def _enter(self, phase: Phase, until_ms: int | None = None) -> None:
        pool = self.replay.pool
        self.phase, self.resume_at = phase, until_ms
        if self.cancelling:
            self._cancel()
        elif phase is Phase.READY:
            pool.queue(self)
        elif until_ms is not None:
            pool.queue_at(self, until_ms)

    def _finish(self, outcome: Closed, *, urgent: bool = True) -> None:
        self.phase, self.resume_at = Phase.OVER, None
        self.replay.pool.remove(self)
        self.replay.waits.open.pop(self.operation.key, None)
        self.replay.close(outcome, urgent=urgent)

    def _note(self, kind: type[entries.Progress], value: bytes | None = None, **fields: Any) -> None:
        replay = self.replay
        entry = kind(
            self.operation.key, replay.now(), value, self._attempts, self._first_attempt_at, **fields
        )
        replay.writer.record(entry)

    def _fails_before_beginning(self, rt: Runtime) -> bool:
        """An attempt that shared its worker may have died with another step, so it is not counted."""
        began = self.operation.progress
        if isinstance(began, entries.AttemptBegan) and self.spec.at_most_once:
            self._fail(rt, failure("OutcomeUnknown", f"{_CRASHED['message']} {_UNKNOWN}"), final=True)
        elif isinstance(began, entries.AttemptBegan) and not began.shared:
            self._fail(rt, _CRASHED, final=False)
        elif self._gives_up_by(rt.now()):
            self.give_back_places(rt)
            self._fail(rt, _GAVE_UP, final=True, counts=False)
        else:
            return False
        return True

    def _is_admitted(self, rt: Runtime) -> bool:
        admission, pool = self._admission, self.replay.pool
        if admission is None:
            return True
        try:
            blocked = admission.take(rt)
        except Invalid as refusal:
            self._fail(rt, failure("Invalid", refusal.detail), final=True, counts=False)
            return False
        if blocked:
            places = blocked.places
            where = {"limit": places.limit, "limit_key": places.key or None, "asked_at": admission.since}
            self._park(partial(admission.wait_in_line, blocked), suspect=self.suspect, **where)
        elif not admission.has_places:
            pool.behind_own[self] = admission.priority
        elif admission.starts_at > rt.now():
            self._enter(Phase.PACED, admission.starts_at)
            pool.paced[self] = None
        else:
            return True
        return False

    def _park(self, wait: parking.Wait, **where: Any) -> None:
        def make_bookmark(rt: Runtime) -> None:
            if self.phase is Phase.PARKED and wait(rt):
                self.replay.waits.watch(self)
            elif self.phase is Phase.PARKED:
                self._enter(Phase.READY)

        # Noting it again would cost a rival the fence, and that one's next wake would do the same.
        last = self.operation.progress
        if not (isinstance(last, entries.Parked) and where.items() <= vars(last).items()):
            self._note(entries.Parked, **where)
        self._enter(Phase.PARKED, self._gives_up_at)
        self.replay.writer.after_commit(make_bookmark)

    def _attempt(self, rt: Runtime) -> Attempt:
        replay, head, site, timeout_ms = self.replay, self.replay.head, self._site, self._timeout_ms(rt)
        step = current.CurrentStep(
            rt,
            head.tenant,
            head.id,
            jsontext.digest(head.pk, head.incarnation, site.identity + site.variant),
            self._attempts + 1,
            name=self.name,
            workflow=head.workflow,
            ends_ms=rt.deadline.ends_ms if timeout_ms is None else rt.now() + timeout_ms,
            report=replay.reporter.for_step(site.key) if replay.reporter else None,
            emit=lambda value: replay.writer.open_stream(rt).emit(attempt, value),
        )
        middleware = replay.catalog.tracer.attempt, *replay.catalog.middleware
        attempt: Attempt = Attempt(step, self._call, self.spec.output, self._context, middleware, timeout_ms)
        attempt.inline, attempt.began_ms = self._inline, rt.now()
        return attempt

    def _timeout_ms(self, rt: Runtime) -> int | None:
        """A `give_up_after` beyond this invocation does not cut an attempt short of it."""
        left_ms, gives_up_at = rt.deadline.remaining_ms - _RECORDING_MS, self._gives_up_at
        bounds_ms = [] if self.spec.timeout_ms is None else [min(self.spec.timeout_ms, max(left_ms, 1))]
        if gives_up_at is not None and gives_up_at - rt.now() < left_ms:
            bounds_ms.append(gives_up_at - rt.now())
        return min(bounds_ms, default=None)

    @property
    def _gives_up_at(self) -> int | None:
        limit, since = self.spec.retry.give_up_after, self._first_attempt_at
        return None if limit is None or since is None else since + milliseconds(limit)

    def _gives_up_by(self, at_ms: int) -> bool:
        return self._gives_up_at is not None and self._gives_up_at <= at_ms

    def _complete(self, rt: Runtime, attempt: Attempt, result: Any) -> None:
        """No item of a map depends on another's result, so that may wait a little for company."""
        replay, number = self.replay, self._attempts + 1
        is_item = self._site.path != self._site.branch.path
        source = replay.writer.stream.source_of(attempt) if replay.writer.stream else None
        outcome = Closed(self.operation.key, rt.now(), replay.store(result), attempts=number, source=source)
        self._finish(outcome, urgent=not is_item)
        if is_item and replay.writer.write_by_ms is None:
            replay.writer.write_by_ms = rt.now() + _BATCHING_MS
        telemetry.log_outcome("step completed", routine=number == 1, operation=self.name, attempt=number)

    def _raised(self, rt: Runtime, attempt: Attempt, error: BaseException) -> None:
        redact, verdict = partial(current.redacted, attempt.step), backoff.verdict(self.spec.retry, error)
        if isinstance(verdict, backoff.Postpone) and self._admission:
            self._admission.pause(rt, rt.now() + verdict.delay_ms)
        if error is attempt.refusal:  # Its side effects have happened, and another attempt would repeat them.
            self._fail(rt, failure(type(error).__name__, redact(str(error))), final=True)
        elif attempt.timed_out and self.spec.at_most_once:
            self._fail(rt, failure("OutcomeUnknown", f"{attempt.timeout_message} {_UNKNOWN}"), final=True)
        elif isinstance(verdict, GateClosed):
            self._park(partial(parking.wait_at_gate, self.replay, self.operation, verdict), gate=verdict.gate)
        elif isinstance(verdict, backoff.Postpone) and not self._gives_up_by(rt.now() + verdict.delay_ms):
            self._pause(rt, verdict.delay_ms)
        else:
            message = f"step {self.name} failed on attempt {attempt.step.attempt}"
            telemetry.log_app_failure(rt.settings, message, error, redact)
            failed = verdict if isinstance(verdict, backoff.Fail) else backoff.Fail(final=True)
            described = failures.describe(error, chosen=failed.error, redact=redact)
            described |= {"message": attempt.timeout_message} if attempt.timed_out else {}
            if details := self.spec.details and self.spec.details(error):
                described["details"] = redact(details)
            self._fail(rt, described, final=failed.final)

    def _fail(self, rt: Runtime, error: Failure, *, final: bool, counts: bool = True) -> None:
        self._attempts += counts
        retry, stored = self.spec.retry, self.replay.store(error)
        final = final or self._attempts >= retry.attempts
        pause_ms = 0 if final else backoff.pause_ms(retry, self._attempts, rt.random)
        if final or self._gives_up_by(rt.now() + pause_ms):
            self._finish(Closed(self.operation.key, rt.now(), stored, State.FAILED, self._attempts))
        else:
            self._pause(rt, pause_ms, stored)

    def _pause(self, rt: Runtime, delay_ms: int, error: bytes | None = None) -> None:
        self._note(entries.AttemptEnded, error, resume_at=rt.now() + delay_ms)
        self._enter(Phase.PAUSED, rt.now() + delay_ms)
