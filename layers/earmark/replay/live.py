"""What happens when all of the workflow is blocked, and its journal has no more outcomes to give."""

from contextlib import suppress

from earmark.bookmarks import closing
from earmark.replay.endings import Halt, Suspended, WasCancelled, Yielded
from earmark.replay.futures import Watch
from earmark.replay.operations import hold
from earmark.replay.operations.bookmarks import BookmarkFuture
from earmark.replay.operations.timer import TimerFuture
from earmark.replay.replay import Replay
from earmark.runs import interventions, pauses
from earmark.runs.heads import Cancellation, RunState
from earmark.runtime import Runtime
from earmark.storage.rows import FAILED_CALL


def go_on(replay: Replay) -> None:
    """Do the next thing that may let a branch go on. If there is none, the replay is over."""
    rt = replay.rt
    if rt is None:
        if not _collect(None, replay):
            raise Halt(Suspended())
    elif not (
        work(rt, replay)
        or _listen(rt, replay)
        or hold.drop_unreached(replay)
        or replay.cancel_a_branch(anew=True)
    ):
        raise Halt(Suspended(wake_at(replay)))


def work(rt: Runtime, replay: Replay, *, for_steps_alone: bool = False) -> bool:
    """Do one round of what the workflow has asked for. False if all that is left is to wait."""
    pool, head = replay.pool, replay.head
    if interventions.has_pending_redo(head) or pauses.in_force(rt, head.tenant, head.workflow):
        raise Halt(Yielded())
    replay.writer.flush(rt)
    if pool.is_time_to_look_around(rt):
        _look_around(rt, replay)
    if replay.head.cancellation is Cancellation.FORCED:
        raise Halt(WasCancelled())
    if for_steps_alone:
        replay.waits.look_at_steps(rt)
    elif _collect(rt, replay) or replay.cancel_a_branch():
        return True
    if pool.begin_ready(rt) or pool.wait(rt, None if for_steps_alone else replay.waits.next_deadline):
        if pool.overran:
            raise Halt(Yielded())
        return True
    if pool.left_work:
        raise Halt(Yielded())
    return False


def wake_at(replay: Replay) -> int | None:
    """When time alone lets the run go on. A timer that no branch is blocked on can fire later."""
    times = [replay.pool.next_pause_end]
    for watch in _watches(replay):
        timers = (future for future in watch.open if isinstance(future, TimerFuture))
        deadlines = [timer.deadline for timer in timers if not timer.operation.closed]
        times.append((max if watch.needs_all else min)(deadlines, default=None))
    return min((at_ms for at_ms in times if at_ms is not None), default=None)


def _collect(rt: Runtime | None, replay: Replay) -> bool:
    outcomes = replay.waits.collect(rt)
    for outcome in outcomes:
        replay.close(outcome, urgent=not _would_come_again(replay, outcome.key))
    return bool(outcomes)


def _would_come_again(replay: Replay, key: str) -> bool:
    """Whether a replay would get this answer here without its entry: it stands, and nothing else is open."""
    row = replay.history.bookmarks.get(key)
    return row is not None and row.closed and not row.typed and replay.futures.keys() == {key}


def _look_around(rt: Runtime, replay: Replay) -> None:
    """In a slow invocation, show what is running, and notice a request, a rival or an answer.

    It only informs, so a failure here must not cost an attempt its result.
    """
    with suppress(*FAILED_CALL):
        if replay.pool.note_slow_attempts(rt) or replay.head.state is not RunState.EXECUTING:
            replay.writer.commit(rt)
        else:
            replay.head.reload()
        replay.waits.poll()
    if replay.history.log.is_lost:
        raise Halt(Yielded())


def _listen(rt: Runtime, replay: Replay) -> bool:
    """Make sure that the run is woken when a branch can go on. Returns whether one can already.

    A failure always wakes it. So a branch that needs all of n quiet bookmarks listens to just one. Picked at
    random, that takes about ln(n) replays in any order.
    """
    found = False
    for watch in _watches(replay):
        quiet = [each.row for each in watch.open if isinstance(each, BookmarkFuture) and each.is_quiet]
        if watch.needs_all and quiet:
            quiet = [rt.random.choice(quiet)] if len(quiet) == len(watch.open) else []
        for row in quiet:
            if rt.deadline.near:
                raise Halt(Yielded())
            closing.listen(row)
            if row.closed:
                replay.waits.note_change(row.key)
                found = True
    return found


def _watches(replay: Replay) -> list[Watch]:
    branches = (replay.scheduler.root, *replay.scheduler.branches)
    return [*(each.watch for each in branches if each.watch and not each.ended), *replay.scheduler.awaited]
