"""Interrupts a run when a branch ends in a way that only a change of the code explains."""

from earmark.core import failures
from earmark.core.errors import Cancelled
from earmark.workflows import retry_plan
from earmark.workflows.branches import Branch
from earmark.workflows.outcomes import Halt, Interrupted
from earmark.workflows.replay import Replay


def check_returned(replay: Replay, path: str) -> None:
    if row := replay.positions.abandoned_wait(path, replay.news.fresh):
        advice = "Restore it, and guard its removal with ctx.patched."
        raise Halt(Interrupted(f"The code no longer reaches the {row.label}. {advice}", row.name))


def check_raised(replay: Replay, branch: Branch, error: BaseException) -> None:
    """An error on a stretch that the branch has got past before comes from the code, not from the run."""
    positions = replay.positions
    skipped, abandoned = (
        positions.skipped(branch.path),
        positions.abandoned_wait(branch.path, replay.news.fresh),
    )
    if abandoned or (skipped and positions.is_behind(branch)):
        row = min(skipped or filter(None, [abandoned]), key=lambda row: row.position)
        raised = retry_plan.describe(error, branch.retry_plan.cause_of(error, branch.path))
        problem = (
            f"The code now raises before it reaches the {row.label}: {raised['type']}: {raised['message']}"
        )
        raise Halt(Interrupted(problem, row.name, raised))


def check_end(replay: Replay, branch: Branch, error: BaseException | None) -> None:
    """After a cancellation a branch takes another path on purpose, so nothing is concluded then."""
    if branch.cancelled or (error is not None and is_cancellation(error)):
        return
    if error is None:
        check_returned(replay, branch.path)
    else:
        check_raised(replay, branch, error)


def is_cancellation(error: BaseException) -> bool:
    return all(isinstance(member, Cancelled) for member in failures.members(error))
