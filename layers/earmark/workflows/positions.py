"""How far each branch has come through its recorded operations, and what that says about changed code."""

from collections.abc import Iterable

from earmark.core.catalog import Catalog
from earmark.runs.operations import Operation
from earmark.workflows import kinds
from earmark.workflows.branches import Branch
from earmark.workflows.journal import Journal
from earmark.workflows.kinds import Kind


class Positions:
    def __init__(self, journal: Journal) -> None:
        self.unreached = dict(journal.operations)
        self.begun: dict[str, int] = {}
        """By path, each branch, map and item that this replay has begun: its position in its parent."""
        self._journal = journal
        self._by_position = {(row.branch or "", row.position): row for row in journal.operations.values()}
        self._last_position: dict[str, int] = {}
        first_position: dict[str, int] = {}
        for path, position in self._by_position:
            self._last_position[path] = max(position, self._last_position.get(path, 0))
            while path:
                first_position[path] = min(position, first_position.get(path, position))
                path = path.rpartition("/")[0]
        # A branch or a map has no row in its parent. It began before the first of its own.
        self._inside: dict[str, list[tuple[int, str]]] = {}
        self._inside_at: dict[tuple[str, int], str] = {}
        for path, position in sorted(first_position.items(), key=lambda entry: entry[1]):
            parent = path.rpartition("/")[0]
            self._inside.setdefault(parent, []).append((position - 1, path))
            self._inside_at[parent, position - 1] = path

    def is_behind(self, branch: Branch) -> bool:
        """Whether the branch's journal goes on past this point, or that of a branch it has yet to begin."""
        inside = self._inside.get(branch.path, [])
        while inside and inside[-1][1] in self.begun:
            inside.pop()
        return branch.position < max(self._last_position.get(branch.path, 0), inside[-1][0] if inside else 0)

    def reach(self, branch: Branch, key: str) -> Operation | None:
        if row := self._journal.operations.get(key):
            self.unreached.pop(key, None)
            branch.position = max(branch.position, row.position)
        return row

    def next_position(self, branch: Branch) -> int:
        """An operation that new code puts between recorded ones shares the position of the one before."""
        place = branch.path, branch.position + 1
        inside = self._inside_at.get(place)
        taken = place in self._by_position or (inside is not None and inside not in self.begun)
        return branch.position + (not taken)

    def take_position(self, branch: Branch) -> int:
        branch.position = self.next_position(branch)
        return branch.position

    def renamed(
        self, branch: Branch, kind: type[Kind], name: str, scope: str | None, catalog: Catalog
    ) -> Operation | None:
        """A dropped operation whose place a new one is taking. The new one would repeat its work."""
        old = self._by_position.get((branch.path, branch.position + 1))
        return old if old and old.scope == scope and _is_dropped(old, kind, name, catalog) else None

    def renamed_item(self, branch: Branch, kind: type[Kind], name: str, catalog: Catalog) -> Operation | None:
        """The same for a new map of steps or children, whose first item would come next."""
        rows = (row for row in self._left_behind(branch.path) if row.branch != (branch.path or None))
        first = (row for row in rows if row.position == branch.position + 1)
        return next((row for row in first if _is_dropped(row, kind, name, catalog)), None)

    def abandoned_wait(self, path: str, unanswered: set[str]) -> Operation | None:
        """A wait that a branch has ended without reaching, though it is open or its answer is unread."""
        waits = (row for row in self._left_behind(path) if kinds.of(row).gets_answer)
        return next((row for row in waits if not row.closed or row.sk in unanswered), None)

    def skipped(self, path: str) -> list[Operation]:
        """What a branch did on an earlier replay, and has not come to on this one."""
        return [
            row
            for row in self._left_behind(path)
            if row.ended_in is None and not kinds.of(row).may_be_dropped
        ]

    def _left_behind(self, path: str) -> Iterable[Operation]:
        """The unreached rows of a branch, and of those inside it that it has not begun."""
        rows = self._journal.under(path) if path else list(self.unreached.values())
        depth = path.count("/") + 2
        for row in rows:
            if row.key in self.unreached:
                child = "/".join((row.branch or "").split("/")[:depth])
                if child == path or child not in self.begun:
                    yield row


def _is_dropped(old: Operation, kind: type[Kind], name: str, catalog: Catalog) -> bool:
    if old.kind != kind.name or old.name == name or old.ended_in is not None:
        return False
    declared = kinds.of(old).declared_names(catalog)
    return declared is not None and old.name not in declared
