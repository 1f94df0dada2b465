"""`ctx.map`: a step, a child or a branch for each item, a few at a time.

Each item is a branch with its index in its path, so all that it records is found by that. The map itself
has a row only if an item failed, to say which one.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from earmark.core.errors import Cancelled
from earmark.runs.operations import Operation, State
from earmark.workflows import changed_code, joining
from earmark.workflows.branches import is_under
from earmark.workflows.futures import Future, Watch
from earmark.workflows.kinds import Kind
from earmark.workflows.operations import branch
from earmark.workflows.operations.branch import BranchFuture
from earmark.workflows.replay import STORAGE_ERRORS, Replay


class MapFailure(Kind):
    name = "map"
    format = 2
    has_effect = True


class Work(NamedTuple):
    """What is done with each item."""

    name: str
    kind: type[Kind] | None
    """That of the one operation that an item is. None if it is a branch."""
    begin: Callable[[Any], Any]
    """Gives the operation's future, or is the branch's function."""


def run(
    replay: Replay, work: Work, items: Sequence[Any], concurrency: int, return_exceptions: bool
) -> list[Any]:
    return _Map(replay, work, items, concurrency).run(return_exceptions)


class _Map:
    def __init__(self, replay: Replay, work: Work, items: Sequence[Any], concurrency: int) -> None:
        self.replay, self.work, self.items, self.concurrency = replay, work, items, concurrency
        self.parent, self.began_cancelled = replay.branch, replay.branch.cancelled
        # Renaming a plain function must not make its map new work, so such maps go by their order alone.
        self.site = replay.site(MapFailure, work.name if work.kind else "branches")
        self.point = f"{self.site.identity}/items"
        self.path = branch.path_of(replay, self.site)
        self.position = self.parent.position
        self.unfinished: dict[Future, int] = {}
        self.begun = 0

    def run(self, return_exceptions: bool) -> list[Any]:
        replay, results = self.replay, [None] * len(self.items)
        if self.work.kind and self.items and not replay.journal.under(self.path):
            replay.check_new(self.site, len(self.items))
            if old := replay.positions.renamed_item(
                self.parent, self.work.kind, self.work.name, replay.catalog
            ):
                replay.interrupt(
                    old, f"was recorded where the code now maps {self.work.name!r}. Keep the old name."
                )
        try:
            replay.raise_if_cancelled_at(self.point)
            if self.site.row is None:
                self._gather(results, return_exceptions)
        except Cancelled:
            self._after_cancellation()
            raise
        finally:
            self.parent.position = max(self.parent.position, self.position + len(self.items))
        if self.site.row:
            raise self._failure(self.site.row)
        changed_code.check_returned(replay, self.path)
        return results

    def _gather(self, results: list[Any], return_exceptions: bool) -> None:
        """Fill in the results, or record the first failure."""
        replay = self.replay
        with Watch(replay) as watch:
            while self.unfinished or self.begun < len(self.items):
                if closed := watch.take_closed():
                    if any(future.got_cancellation for future in closed):
                        replay.frontier(self.point, working=False)
                    if not return_exceptions and (failed := [future for future in closed if future.failed]):
                        self._record(self.unfinished[joining.earliest(failed)])
                        return
                    for future in closed:
                        results[self.unfinished.pop(future)] = (
                            future.error() if future.failed else future.value()
                        )
                elif self.begun < len(self.items) and len(self.unfinished) < self.concurrency:
                    watch.add(self._begin(self.begun))
                    self.begun += 1
                else:
                    watch.wait(self.point, partial(joining.listen_to_one, replay, watch))

    def _begin(self, index: int) -> Future:
        replay, work, path = self.replay, self.work, f"{self.path}/{index}"
        replay.positions.begun[path] = position = self.position + index
        item = branch.inside(
            replay, path, work.name, str(index), position=position, cancelled=self.began_cancelled
        )
        future: Future
        if work.kind is None:
            future = BranchFuture(replay, path, work.name, item)
            future.begin(partial(work.begin, self.items[index]))
        else:
            item.host = self.parent, self.point
            # With all begun at once the last to end can wake the run. Otherwise each frees a place.
            item.open_bookmarks = index if len(self.items) <= self.concurrency else 0
            try:
                with replay.scheduler.acting_as(item):
                    future = work.begin(self.items[index])
            except (Cancelled, *STORAGE_ERRORS):
                raise
            except Exception as refusal:
                future = BranchFuture(replay, path, work.name, item)
                future.refuse(refusal)
        self.unfinished[future] = index
        return future

    def _record(self, index: int) -> None:
        self.replay.frontier(self.point)
        row = self.replay.row_for(self.site, State.COMPLETED)
        row.result = row.store({"failedItem": index})
        self.replay.commit(self.site, row)

    def _failure(self, row: Operation) -> BaseException:
        """Cancel the other items, and give the error of the one that the row names."""
        replay, index = self.replay, self.replay.journal.load(row.result)["failedItem"]
        if index >= len(self.items):
            replay.interrupt(row, f"recorded a failure of item {index}, and now has only {len(self.items)}.")
        branch.stop(replay, self.path, but=f"{self.path}/{index}")
        # So that a compensation undoes nothing that is still under way.
        while any(is_under(step.branch.path, self.path) for step in replay.pool.under_way):
            replay.scheduler.block_for_steps()
        failed = next((future for future, at in self.unfinished.items() if at == index), None) or self._begin(
            index
        )
        joining.wait_for_recorded(failed)
        if not failed.failed:
            replay.interrupt(row, f"recorded a failure that its item {index} no longer shows.")
        others = [future.to_redo for future in self.unfinished]
        return failed.error(
            lambda: [row, *branch.stopped_rows(replay, self.path), *self._failed_rows()], *others
        )

    def _failed_rows(self) -> list[Operation]:
        rows = self.replay.journal.under(self.path) if self.work.kind else []
        return [
            row
            for row in rows
            if row.state is State.FAILED and not row.is_set_aside(self.replay.head.retries)
        ]

    def _after_cancellation(self) -> None:
        """Steps and children are cancelled. A branch that had begun gets the cancellation, and ends first."""
        if self.work.kind:
            branch.stop(self.replay, self.path)
            return
        for index in range(self.begun, len(self.items)):
            if self.replay.journal.under(f"{self.path}/{index}"):
                self._begin(index)
        for future in self.unfinished:
            future.wait(None)
