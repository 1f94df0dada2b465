"""`ctx.branch`: run a function of the workflow beside the rest of it.

A branch has no row of its own, since every replay runs its function again. Only cancelling it writes one,
because whether it had ended by then depends on timing.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from earmark.core import bounds, failures
from earmark.core.errors import ConfigurationError, OperationFailed
from earmark.core.failures import Returned, failure
from earmark.runs.operations import Operation, State
from earmark.workflows import changed_code, ending
from earmark.workflows.branches import Branch, is_under
from earmark.workflows.futures import Future
from earmark.workflows.handles import Handle, handle_of
from earmark.workflows.kinds import Kind
from earmark.workflows.operations import step
from earmark.workflows.outcomes import Halt, Yielded
from earmark.workflows.replay import Replay, Site
from earmark.workflows.retry_plan import Cause

_ID_CHARACTERS = 12
_CANCELLED = failure("Cancelled", "The branch was cancelled.")


class BranchEnd(Kind):
    name = "branch"
    format = 2
    has_effect = True


class BranchFuture(Future):
    is_replayed = True

    def __init__(
        self, replay: Replay, identity: str, name: str, branch: Branch, site: Site | None = None
    ) -> None:
        """An item of a map has no `site`: nobody has its handle, so nobody can cancel it alone."""
        super().__init__(replay, identity, name)
        self.branch, self._site = branch, site
        self._outcome: Returned[Any] | BaseException | None = None

    def begin(self, function: Callable[[], Any]) -> None:
        replay, branch = self.replay, self.branch

        def body() -> None:
            with suppress(Halt):
                outcome = failures.call(function)
                if not replay.scheduler.halt:
                    with replay.operation():
                        changed_code.check_end(
                            replay, branch, outcome if isinstance(outcome, BaseException) else None
                        )
                    self._outcome = outcome
                    self.changed()
                    if replay.scheduler.root.cancelled:
                        replay.scheduler.wake(replay.scheduler.root)

        if self._cancelled:
            stop(replay, branch.path)
        else:
            replay.retry_plans.append(branch.retry_plan)
            replay.scheduler.fork(branch, body)

    def refuse(self, error: Exception) -> None:
        """Close it with an error, without running any code."""
        self._outcome = error

    @property
    def _row(self) -> Operation | None:
        return self._site.row if self._site else None

    @property
    def _cancelled(self) -> bool:
        return self._row is not None and self._row.state is State.CANCELLED

    @property
    def id(self) -> str:
        return f"{self.replay.head.id}.{self.replay.head.incarnation}{self.identity}"

    @property
    def closed(self) -> bool:
        return self._cancelled or self._outcome is not None

    @property
    def failed(self) -> bool:
        return self._cancelled or isinstance(self._outcome, BaseException)

    @property
    def closing_time(self) -> int:
        return (self._row.closed_at or 0) if self._row and self._cancelled else self.branch.read_until_ms

    @property
    def ended_by_cancellation(self) -> bool:
        return isinstance(self._outcome, BaseException) and changed_code.is_cancellation(self._outcome)

    @property
    def got_cancellation(self) -> bool:
        return self.branch.cancelled or self.ended_by_cancellation

    def cancel(self) -> None:
        replay, site = self.replay, self._site
        assert site
        if site.row is None:
            replay.scheduler.catch_up()
        if site.row is None:
            row = replay.row_for(site, State.COMPLETED if self.closed else State.CANCELLED)
            row.result = None if self.closed else row.store(_CANCELLED)
            replay.commit(site, row)
        if self._cancelled:
            stop(replay, self.branch.path)
            self.changed()
        if replay.branch.ended:  # It has cancelled itself, or a branch that it is in.
            replay.stop_branch()

    def mark_read(self) -> None:
        self.was_read = True
        self.replay.unread.pop(self.identity, None)
        if not self._cancelled:
            reader, ended = self.replay.branch, self.branch
            reader.position = max(reader.position, ended.position)
            reader.saw_new_input |= ended.saw_new_input
            reader.reissued_at = max(reader.reissued_at, ended.reissued_at)
            reader.read_until_ms = max(reader.read_until_ms, ended.read_until_ms)

    def to_redo(self) -> list[Operation]:
        """What it has compensated for must stay failed, or a retry would do it after it was undone."""
        cause = self._error()[1] if self.failed else None
        return cause.rows() if cause and not cause.compensated else []

    def unseen_failure(self) -> list[Operation]:
        return [] if self._row else self.to_redo()

    def cancelled_rows(self) -> list[Operation]:
        return (
            [self._row, *stopped_rows(self.replay, self.branch.path)] if self._row and self._cancelled else []
        )

    def _value(self) -> Any:
        assert isinstance(self._outcome, Returned)
        return self._outcome.value

    def _error(self) -> tuple[BaseException, Cause]:
        if self._cancelled:
            error = OperationFailed(self.name, _CANCELLED["type"], _CANCELLED["message"])
            return error, Cause(self.name, [self.cancelled_rows])
        assert isinstance(self._outcome, BaseException)
        cause = self.branch.retry_plan.cause_of(self._outcome, self.branch.path)
        # Its row says that it had ended, which after a retry is no longer so.
        return self._outcome, cause.redoing(lambda: [self._row] if self._row else [])

    def __repr__(self) -> str:
        return f"<branch {self.name!r}>"


def start(replay: Replay, key: str, function: Callable[[], Any]) -> Handle[Any]:
    site = replay.site(BranchEnd, key)
    if site.occurrence > 1:
        raise ConfigurationError(
            f"There is already a branch with the key {key!r} here. Give each its own key or ctx.scope."
        )
    future = BranchFuture(replay, site.identity, key, inside(replay, path_of(replay, site), key), site)
    replay.unread[site.identity] = future.unseen_failure
    future.begin(function)
    return handle_of(future)


def path_of(replay: Replay, site: Site) -> str:
    """Begin a branch or a map: take its place in the parent's order, and give its path."""
    if site.branch.path.count("/") >= bounds.BRANCH_DEPTH:
        raise ConfigurationError(
            f"Branches and maps are nested {bounds.BRANCH_DEPTH} deep, which is the limit."
        )
    path = f"{site.branch.path}/{site.identity[:_ID_CHARACTERS]}"
    replay.positions.begun[path] = 0  # So that the place that is kept for it is free.
    replay.positions.begun[path] = replay.take_position(site)
    return path


def inside(replay: Replay, path: str, *scope: str, **fields: Any) -> Branch:
    """A new branch inside the running one.

    One that has rows has run before, so it takes its parent's news for its own only after a crash.
    """
    parent = replay.branch
    is_new = not replay.replaying and (replay.after_crash or not replay.journal.under(path))
    inherited: dict[str, Any] = {
        "position": parent.position,
        "cancelled": parent.cancelled,
        "lenders": parent.lenders,
        "holds": parent.holds,
        "reissued_at": parent.reissued_at,
    }
    scope = (*parent.scope, *scope)
    return Branch(path, scope, len(scope), saw_new_input=is_new, **inherited | fields)


def stop(replay: Replay, path: str, *, but: str | None = None) -> None:
    """Run no more of a branch or a map, and cancel what it opened. Every replay does, in case of a crash."""

    def is_stopped(other: str) -> bool:
        return is_under(other, path) and not (but and is_under(other, but))

    for branch in replay.scheduler.branches:
        branch.ended |= is_stopped(branch.path)
    mark = ending.stop_mark(replay.head, path)
    under_way = step.stop_all(replay, is_stopped, mark)
    for row in [row for row in replay.journal.under(path) if is_stopped(row.branch or "")]:
        replay.positions.unreached.pop(row.key, None)
        replay.news.read.add(row.sk)
        holds_for_a_step = bool(under_way and row.waits_at and row.state is State.RUNNING)
        if holds_for_a_step:
            replay.pool.after_next_outcome[path] = partial(stop, replay, path, but=but)
        elif not (row.closed or row.detached or row.sk in under_way):
            if replay.rt.deadline.near:
                raise Halt(Yielded())
            ending.cancel_bookmark(replay.rt, row, stopped_by=mark)


def stopped_rows(replay: Replay, path: str) -> list[Operation]:
    """The rows that `stop` cancelled."""
    return [row for row in replay.journal.under(path) if (row.stopped_by or "").partition(" ")[2] == path]


def let_others_end(replay: Replay) -> None:
    """Before the root ends: let the branches catch up, and after a cancellation let them compensate."""
    scheduler = replay.scheduler
    while scheduler.root.cancelled and scheduler.has_live_branches:
        scheduler.block()
    scheduler.catch_up()
