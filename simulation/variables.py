"""Checks that the app's context variables reach the steps that they should, and nothing else (G6)."""

from contextvars import ContextVar, copy_context

from simulation.recorder import Recorder

caller: ContextVar[str | None] = ContextVar("simulation_caller", default=None)
"""Set by a branch to the label of the step that it is about to call."""
litter: ContextVar[str | None] = ContextVar("simulation_litter", default=None)
"""Set by each step, key function, hook and source, and never reset."""


def expect_no_litter(recorder: Recorder, who: str) -> None:
    recorder.expect(litter.get() is None, "G6", f"{who} sees a variable that {litter.get()} set.")


def expect_none_left(recorder: Recorder, function: str) -> None:
    """An invocation begins with none, and Lambda would hand those that it ends with to the next."""
    left = sorted(each.name for each in copy_context() if each.name.startswith("simulation_"))
    recorder.expect(not left, "G6", f"{function} has left {left} behind for its next invocation.")
