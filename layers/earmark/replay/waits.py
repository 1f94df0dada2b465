"""The bookmarks and timers that a replay has come to and that are still open, and their new outcomes."""

import heapq
from collections.abc import Iterable
from itertools import islice
from typing import Protocol

from earmark.bookmarks.bookmark import Bookmark
from earmark.events import deadlines
from earmark.history import History
from earmark.runs import entries
from earmark.runs.entries import Closed
from earmark.runs.journal import Operation, State
from earmark.runtime import Runtime

_ROWS_FOR_EACH_POLL = 25


class Watcher(Protocol):
    operation: Operation

    @property
    def is_awaited(self) -> bool: ...

    def look(self, rt: Runtime | None) -> Closed | None:
        """Act on its bookmark, which may have changed. Without a runtime it only reads."""


class Waits:
    def __init__(self, history: History, read_at_ms: int) -> None:
        self.open: dict[str, Watcher] = {}
        """Those that have bookmarks."""
        self._rows, self._operations = history.bookmarks, history.journal.operations
        self._read_at_ms, self._own = read_at_ms, f"{history.head.id}/"
        self._changed: list[tuple[int, str]] = []
        self._deadlines: list[tuple[int, str]] = []

    @property
    def next_deadline(self) -> int | None:
        return self._deadlines[0][0] if self._deadlines else None

    def watch(self, watcher: Watcher) -> None:
        self.open[watcher.operation.key] = watcher
        self.note_change(watcher.operation.key)

    def watch_timer(self, timer: entries.Timer) -> None:
        heapq.heappush(self._deadlines, (timer.deadline, timer.key))

    def note_change(self, key: str) -> None:
        """Call it whenever a bookmark's copy has been brought up to date."""
        if key in self.open:
            heapq.heappush(self._changed, (self._operations[key].position, key))

    def reload(self, keys: Iterable[str]) -> None:
        rows = [self._rows[key] for key in keys if key in self._rows and key in self.open]
        versions = [row.write_id for row in rows]
        Bookmark.reload_many(rows)
        for row, version in zip(rows, versions, strict=True):
            if row.write_id != version:
                self.note_change(row.key)

    def reload_claimants(self, claimants: Iterable[str]) -> None:
        """Notice at once the places that this run has been offered, which it may have freed itself."""
        self.reload(claimant.rpartition("/")[2] for claimant in claimants if claimant.startswith(self._own))

    def poll(self) -> None:
        """Read some of the awaited bookmarks again, in rotation. Their wakes are queued behind this one."""
        chosen = list(islice(self._awaited(), _ROWS_FOR_EACH_POLL))
        self.reload(chosen)
        for key in chosen:
            self.open[key] = self.open.pop(key)

    def look_at_steps(self, rt: Runtime) -> None:
        """Once the workflow has ended, only its parked steps still matter."""
        changed, self._changed = self._changed, []
        for _, key in changed:
            if key in self.open and isinstance(self._operations[key].opening, entries.Step):
                self.open[key].look(rt)

    def collect(self, rt: Runtime | None) -> list[Closed]:
        """The outcomes that are new, by their time of closing."""
        found: dict[str, Closed] = {}
        while True:
            while self._changed:
                if (watcher := self.open.get(key := heapq.heappop(self._changed)[1])) is None:
                    continue
                if outcome := watcher.look(rt):
                    found[key] = outcome
                    del self.open[key]
                elif (row := self._rows.get(key)) and row.state is State.OPEN and row.deadline:
                    heapq.heappush(self._deadlines, (row.deadline, key))
            if not (rt and self._pass_deadlines(rt, found)):
                return sorted(found.values(), key=lambda each: (each.at, self._operations[each.key].position))

    def _pass_deadlines(self, rt: Runtime, found: dict[str, Closed]) -> bool:
        """Fire the timers, and time out the bookmarks, that are due. Returns whether there was one."""
        now, passed = rt.now(), {}
        while self._deadlines and self._deadlines[0][0] <= now:
            at_ms, key = heapq.heappop(self._deadlines)
            if not (self._operations[key].closed or key in found):
                passed[key] = at_ms
        if any(at_ms > self._read_at_ms for at_ms in passed.values()):  # An answer may have beaten it.
            self.reload(list(self._awaited()))
        for key, at_ms in passed.items():
            if isinstance(self._operations[key].opening, entries.Timer):
                found[key] = Closed(key, at_ms)
            elif (row := self._rows.get(key)) and row.overdue(now):
                deadlines.expire(rt, row)
                if not row.overdue(now):
                    self.note_change(key)
        return bool(passed)

    def _awaited(self) -> Iterable[str]:
        return (key for key, watcher in self.open.items() if watcher.is_awaited)
