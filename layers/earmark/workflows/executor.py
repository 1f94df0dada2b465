"""Calls the workflow function, brings its branches and steps to a stop, and says how the replay ended."""

from contextlib import nullcontext, suppress
from functools import partial
from typing import cast

from earmark.core import failures, telemetry
from earmark.core.codec.encoded import Encoded
from earmark.core.errors import Refusal
from earmark.core.failures import Returned
from earmark.runs.operations import Operation
from earmark.workflows import changed_code, kinds, mistakes, retry_plan
from earmark.workflows.context import Context
from earmark.workflows.operations import branch, child, hold, step
from earmark.workflows.outcomes import (
    Aborted,
    Faulted,
    Finished,
    Halt,
    Interrupted,
    ReplayOutcome,
    Restarted,
    Suspended,
    WasCancelled,
    Yielded,
)
from earmark.workflows.replay import STORAGE_ERRORS, Replay

kinds.load()  # For Context. Inside a workflow, an import that failed would count as its fault.


def execute(replay: Replay) -> ReplayOutcome:
    with replay.reporter or nullcontext():
        return _execute(replay)


def _execute(replay: Replay) -> ReplayOutcome:
    head = replay.head
    workflow = replay.catalog.workflows.get(head.workflow)
    if workflow is None:
        return Interrupted(f"The app no longer has a workflow named {head.workflow!r}.")
    try:
        input = workflow.input.decode(replay.journal.load_encoded(head.input))
    except Refusal as refusal:
        return Interrupted(f"The recorded input no longer validates. {refusal.detail}")
    ended: Returned[Encoded] | BaseException | None = None
    watching = mistakes.on_direct_call.set(replay.warn_of_direct_call)
    try:
        with suppress(Halt):
            ended = failures.call(lambda: workflow.output.encode(workflow.call(Context(replay), input)))
            _after_root(replay, ended)
        # Whatever a bare `except` made of a halt, the halt is what happened.
        halted = replay.scheduler.halt and replay.scheduler.halt.outcome
        replay.scheduler.unwind()
        goes_on = isinstance(halted, Restarted) if halted else not _may_be_retried(replay, ended)
        if outcome := _record_steps(replay, begin_the_rest=goes_on) or halted:
            return outcome
    finally:
        replay.scheduler.unwind()
        replay.pool.close()
        mistakes.on_direct_call.reset(watching)
    assert ended is not None
    return _raised(replay, ended) if isinstance(ended, BaseException) else Finished(ended.value)


def _after_root(replay: Replay, ended: Returned[Encoded] | BaseException) -> None:
    if not replay.scheduler.halt:
        with replay.operation():
            branch.let_others_end(replay)
            error = ended if isinstance(ended, BaseException) else None
            changed_code.check_end(replay, replay.scheduler.root, error)


def _may_be_retried(replay: Replay, ended: Returned[Encoded] | BaseException | None) -> bool:
    if not isinstance(ended, BaseException) or changed_code.is_cancellation(ended):
        return False
    return not replay.scheduler.root.retry_plan.cause_of(ended, "").compensated


def _record_steps(replay: Replay, *, begin_the_rest: bool) -> ReplayOutcome | None:
    """Wait for the attempts that are under way, and record each. Returns an outcome if that changes it.

    A run that ends for good first has each step that it started tried once, however long that must wait.
    """
    pool, outcome = replay.pool, None
    pool.accepts = step.is_owed_an_attempt if begin_the_rest else lambda _: False
    waiting = not replay.dry
    while waiting:
        try:
            waiting = pool.wait()
        except (Halt, *STORAGE_ERRORS) as error:
            outcome = outcome or (error.outcome if isinstance(error, Halt) else Aborted(error))
            pool.accepts = lambda _: False
    pool.give_back_places()
    if pool.under_way:  # One has overrun, and ends with this process.
        return outcome if isinstance(outcome, Aborted) else Yielded()
    if outcome or replay.dry:
        return outcome
    child.note_compensations(replay)
    if not (owed := [cast(step.StepFuture, each) for each in pool.unfinished if pool.accepts(each)]):
        return None
    if replay.head.cancellation and not replay.scheduler.root.cancelled:
        return WasCancelled()
    hold.give_up_for(replay, owed)
    return Yielded() if replay.scheduler.out_of_time else Suspended()


def _raised(replay: Replay, error: BaseException) -> ReplayOutcome:
    if changed_code.is_cancellation(error):
        return WasCancelled()
    if not replay.dry:
        telemetry.log_app_failure(replay.rt.settings, "workflow raised", error)
    cause = replay.scheduler.root.retry_plan.cause_of(error, "")
    described = retry_plan.describe(error, cause) | (
        {"operation": cause.operation} if cause.operation else {}
    )
    # A step that failed unseen would fault the run again as soon as a retry came to it.
    to_redo = cause.redoing(*replay.unread.values()).rows()
    to_redo += [around for row in to_redo for around in replay.holds_around.get(row.sk, ())]
    reopens = partial(_reopens, cause.compensating_since, replay.positions.begun)
    return Faulted(described, to_redo, cause.compensated, reopens)


def _reopens(compensating_since: dict[str, int], begun: dict[str, int], row: Operation) -> bool:
    """If a compensation is what failed, the waits from before it stay cancelled, with their branches'."""
    path, position = row.branch or "", row.position
    while position > compensating_since.get(path, 0):
        if not path:
            return True
        path, position = path.rpartition("/")[0], begun.get(path, position)
    return False
