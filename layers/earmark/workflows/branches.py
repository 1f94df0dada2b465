"""A workflow's branches, and the scheduler that runs one of them at a time, each until it must wait.

The workflow function itself is the root branch. It runs on the caller's stack, and runs the scheduler
whenever it waits. Every other branch has a greenlet. The order in which they advance may differ on a
replay, so all that identifies an operation is kept for each branch.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from earmark.runs.operations import Operation
from earmark.workflows.outcomes import Halt, Suspended, Yielded
from earmark.workflows.retry_plan import RetryPlan


@dataclass(eq=False)
class Branch:
    path: str = ""
    """Its ancestors' ids and its own, each after a slash. The root's is empty."""
    scope: tuple[str, ...] = ()
    outer_scopes: int = 0
    """How many of those it began with."""
    position: int = 0
    saw_new_input: bool = False
    """It has learnt something that no earlier replay knew."""
    cancelled: bool = False
    """The run's cancellation has been raised in it, or in its parent before it began."""
    reissued_at: int = 0
    """When a retry made the newest of the handles whose id or token it has asked for."""
    lenders: tuple[str, ...] = ()
    """The holds and turns that it is inside of, outermost first."""
    holds: tuple[Operation, ...] = ()
    """The rows of those that are this run's own holds."""
    open_bookmarks: int = 0
    read_until_ms: int = 0
    """When the latest of the answers that it has read came. For a race, that is when the branch ended."""
    steps_under_way: int = 0
    busy: bool = False
    """It is inside a call of `ctx`."""
    ended: bool = False
    """Its function has returned or raised, or its handle was cancelled."""
    host: "tuple[Branch, str] | None" = None
    """For an item of a map that has no code of its own: the branch that runs the map, and the map's point."""
    occurrences: Counter[tuple[object, ...]] = field(default_factory=Counter)
    retry_plan: RetryPlan = field(default_factory=RetryPlan)
    greenlet: Any = None

    @property
    def runner(self) -> "Branch":
        """The branch whose code acts for it."""
        return self.host[0] if self.host else self


def is_under(path: str, ancestor: str) -> bool:
    return path == ancestor or path.startswith(f"{ancestor}/")


class Scheduler:
    def __init__(
        self, root: Branch, wait_for_steps: Callable[[], bool], choose: Callable[[int], int]
    ) -> None:
        """`wait_for_steps` is called when no branch can go on. It says whether waiting again may help."""
        self.root = self.current = root
        self.halt: Halt | None = None
        """Set once the replay is over. Every later call of `ctx` raises it."""
        self.out_of_time = False
        """Something was left for the next invocation."""
        self.branches: dict[Branch, None] = {}
        """Those besides the root whose function has yet to unwind."""
        self._wait_for_steps, self._choose = wait_for_steps, choose
        self._ready: dict[Branch, None] = {}
        self._catching_up: dict[Branch, None] = {}
        self._watching_steps: list[Branch] = []
        self._home: Any = None

    @property
    def has_live_branches(self) -> bool:
        return any(not branch.ended for branch in self.branches)

    def fork(self, branch: Branch, body: Callable[[], None]) -> None:
        """Begin a branch, and let it have its first go."""
        import greenlet  # Here, so that an app without branches does not load it.

        def run() -> None:
            try:
                body()
            finally:
                branch.ended = True
                self.branches.pop(branch, None)

        self._home = self._home or greenlet.getcurrent()
        branch.greenlet = greenlet.greenlet(run, self._home)
        branch.greenlet.gr_context = copy_context()
        self.branches[branch] = None
        self._ready.pop(self.current.runner, None)
        self.wake(branch)
        self.wake(self.current)
        self.block()

    def wake(self, branch: Branch) -> None:
        """Have a branch go on. It checks again what it waits for, so a wake too many does no harm."""
        self._ready[branch.runner] = None

    def wake_all(self) -> None:
        self._ready = dict.fromkeys([*self.branches, self.root])

    def block(self) -> None:
        """Let the others run until this branch is woken. If nothing can wake it, the replay is over."""
        caller = self.current
        try:
            if caller.runner is self.root:
                self._run_others()
            else:
                self._home.switch()
        finally:
            self.current = caller

    def catch_up(self, *, or_until: Callable[[], bool] = lambda: False) -> None:
        """Let every other branch get as far as it can without waiting."""
        if self.branches:
            self._catching_up[caller := self.current.runner] = None
            while caller in self._catching_up and not or_until():
                self.block()
            self._catching_up.pop(caller, None)

    def block_for_steps(self) -> None:
        """Like `block`, but whatever happens next to a step wakes this branch too."""
        self._watching_steps.append(self.current)
        self.block()

    @contextmanager
    def acting_as(self, item: Branch) -> Iterator[None]:
        host, self.current = self.current, item
        try:
            yield
        finally:
            self.current = host

    def unwind(self) -> None:
        """End the replay, and raise that in each branch that has not ended."""
        self.halt = self.halt or Halt(Suspended())
        for branch in list(self.branches):
            self.current = branch
            with suppress(Halt):
                branch.greenlet.throw(Halt(self.halt.outcome))
        self.current = self.root

    def _run_others(self) -> None:
        while True:
            if self.halt:
                raise self.halt
            if self._ready:
                branch = next(islice(self._ready, self._choose(len(self._ready)), None))
                del self._ready[branch]
                if branch is self.root:
                    return
                if not branch.ended:
                    self.current = branch
                    branch.greenlet.switch()
                    self.current = self.root
            elif self._catching_up:
                # The innermost first, since its parent may be waiting to see how it ends.
                branch = max(self._catching_up, key=lambda waiting: len(waiting.path))
                del self._catching_up[branch]
                self.wake(branch)
            elif self._wait_for_steps():
                while self._watching_steps:
                    self.wake(self._watching_steps.pop())
            elif not self._ready:
                raise Halt(Yielded() if self.out_of_time else Suspended())
