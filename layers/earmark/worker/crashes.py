"""Finds the run whose workflow code, and no step, keeps killing the worker.

A killed worker records nothing. So a replay whose wake has been delivered before first leaves a note on the
head, of how long the journal is. Whatever it then appends makes the note stale, and that includes beginning
a step, which after a crash is counted first. A change of the run's state removes it. If the next delivery
finds the note still true, this one died in the workflow's own code.

So did one that was seen in that code just before its time ran out, whatever steps it had begun.
"""

import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from earmark.core import bounds
from earmark.core.clock import SECOND
from earmark.messaging.batches import Record
from earmark.replay.endings import Ending, Interrupted
from earmark.replay.replay import Replay
from earmark.runs import entries, transitions
from earmark.runs.heads import Head
from earmark.runtime import Runtime
from earmark.storage.rows import FAILED_CALL
from earmark.values import failures, jsontext

_MOST_KILLS = 3
_LAST_LOOK_MS = 2 * SECOND


def execute_counting_crashes(replay: Replay, wake: Record, execute: Callable[[], Ending]) -> Ending:
    """How `execute` ends, or without calling it an interruption, if it has killed too many workers."""
    if wake.receive_count == 1:
        return execute()
    rt, journal, head = replay.live(), replay.journal, replay.head
    caught_hanging = jsontext.digest(wake.message_id, head.cancellation)
    note = jsontext.digest(caught_hanging, journal.length)
    if head.replay_note in (note, caught_hanging):
        kills = (head.replay_kills or 0) + 1
    else:
        # The first delivery left no note, and the second records again the steps that the first had run.
        # Unless one showed a step running, each is taken to have died alike.
        open_steps = (each.progress for each in journal.operations.values() if not each.closed)
        follows_a_first = wake.receive_count == 3 and head.replay_note is not None and head.replay_kills == 1
        in_a_step = any(isinstance(progress, entries.AttemptBegan) for progress in open_steps)
        kills = (
            wake.receive_count - 1 if (wake.receive_count == 2 or follows_a_first) and not in_a_step else 0
        )
    if kills >= _MOST_KILLS:
        return Interrupted(_cause(rt, head))
    transitions.note_replay(head, note, kills, replay.history.log.fence)
    thread, blank = threading.get_ident(), Head(head.pk, head.sk)  # The replay's copy is not for this thread.

    def look() -> None:
        in_own_code = not (replay.branch.busy or replay.scheduler.halt)
        with suppress(*FAILED_CALL):
            transitions.note_hang(blank, note, caught_hanging if in_own_code else note, _line_of(thread))

    last_look = rt.threads.reminder(max(0, rt.deadline.remaining_ms - _LAST_LOOK_MS), look)
    try:
        return execute()
    finally:
        last_look.cancel()


def clear_note(head: Head) -> bool:
    """Withdraw the note of a replay that failed without being killed. False if it may still be there."""
    try:
        if head.replay_note is not None:
            transitions.forget_replay(head)
    except FAILED_CALL:
        return False
    return True


def _line_of(thread: int) -> str:
    """The innermost line of the app that a thread is at."""
    stack = traceback.walk_stack(sys._current_frames()[thread])  # noqa: SLF001
    in_app = (
        f"{frame.f_code.co_filename}:{line} in {frame.f_code.co_name}"
        for frame, line in stack
        if failures.is_app_file(frame.f_code.co_filename)
    )
    return bounds.printable(next(in_app, "an unknown line"), 500)


def _cause(rt: Runtime, head: Head) -> str:
    how = "it ran out of memory, exited, or hung in a call that lets no other thread run"
    if head.hung_at:
        how = f"after {rt.settings.worker_timeout_seconds} s it was still at {head.hung_at}"
    advice = "Fix it, or move the work into a step, and then retry the run."
    return f"The workflow's own code killed the worker {_MOST_KILLS} times: {how}. {advice}"
