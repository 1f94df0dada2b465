"""All that is stored of one run, as consistent queries of its partition return it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from pynamodb.expressions.condition import Condition

from earmark.bookmarks import bookmark
from earmark.bookmarks.bookmark import Bookmark
from earmark.core import bounds
from earmark.outbox.items import CommitStatus, Item, commit_status
from earmark.runs import entries, heads
from earmark.runs.heads import Head
from earmark.runs.journal import Journal, Operation, State
from earmark.runs.log import Log, Page
from earmark.runs.reports import Progress
from earmark.runs.tags import Tag
from earmark.runs.values import Values
from earmark.storage import payloads, tables
from earmark.storage.folders import Folder
from earmark.storage.payloads import PayloadMissing
from earmark.storage.rows import Row
from earmark.values.codec.encoded import Encoded

Stored = dict[str, Any]

FIRST_ROWS = 24
"""A run with no more rows is read in one call."""
ROWS_FOR_A_KEY = 10
"""A query reads about this many bookmarks for the price of reading one by its key."""

_TRIES = 3
_LOOKS_AHEAD = 200


class History:
    """A query is no snapshot. The head sorts before the pages, bookmarks and items, so it is the oldest."""

    def __init__(self, head: Head, stored: list[Stored], exported: dict[str, bytes] | None) -> None:
        self.head = head
        self.bookmarks: dict[str, Bookmark] = {}
        """Those of the current incarnation, by their operations' keys. Settled ones may be left out."""
        self.retired: list[Bookmark | Page] = []
        """What is left from before a restart."""
        self.retired_folders: list[Folder] = []
        self.items: list[Item] = []
        self.tag_keys: set[str] = set()
        self.progress: Progress | None = None
        self.values = Values(heads.folder(head.pk, head.incarnation), exported)
        self._pages: dict[str, Page] = {}
        self._add(stored)
        self.is_only_head = len(stored) == 1 and not head.tags and payloads.is_inline(head.input)
        """Whoever adds a row to the partition clears it."""
        self.log = Log(head, self._pages, self.values)
        self.upgrade = None
        """Set if an earlier version stored the run. Its journal is then in memory only."""
        recorded, unseen = self.log.stored, head.unseen or 0
        if head.append_id is None:
            from earmark.upgrade import journals  # Here, so that no other run pays for loading it.

            side_rows = journals.read_side_rows(head.pk) if exported is None else exported
            self.upgrade = journals.Upgrade(head, stored, side_rows)
            recorded, unseen, self.progress = self.upgrade.entries, self.upgrade.unseen, self.upgrade.progress
            self.is_only_head &= not side_rows
        self.journal = Journal(recorded, retries=head.retries, unseen=unseen)

    @classmethod
    def read(cls, pk: str, *, with_settled: bool = True, only_journal: bool = False) -> "History | None":
        """With `only_journal`, the bookmarks may be left for `read_bookmarks`, and no later row is read."""
        for _ in range(_TRIES - 1):
            with suppress(PayloadMissing):  # Its worker has merged the pages that the head named.
                return cls._read(pk, with_settled, only_journal)
        return cls._read(pk, with_settled, only_journal)

    @classmethod
    def of(
        cls, stored: list[Stored], now_ms: int = 0, exported: dict[str, bytes] | None = None
    ) -> "History | None":
        """None if there is no run, or its purge has begun."""
        head = next((Head.decode(item) for item in stored if item["sk"]["S"] == heads.HEAD), None)
        return cls(head, stored, exported) if head and not (head.purged_at or head.expired(now_ms)) else None

    @classmethod
    def _read(cls, pk: str, with_settled: bool, only_journal: bool) -> "History | None":
        from_head, now = Row.sk >= heads.HEAD, tables.bound().now()
        first = next(Row.pages(pk, range_key_condition=from_head, consistent_read=True, limit=FIRST_ROWS))
        stored = first["Items"]
        if "LastEvaluatedKey" not in first:
            return cls.of(stored, now)
        reached = first["LastEvaluatedKey"]["sk"]["S"]
        head = Head.decode(stored[0]) if stored and stored[0]["sk"]["S"] == heads.HEAD else None
        if not (head and (head.append_id if only_journal else head.settled and not with_settled)):
            return cls.of([*stored, *_items(pk, Row.sk > reached)], now)
        begin, end = bookmark.sort_key(head, ""), bookmark.sort_key(head, "~")
        if reached < begin:
            stored += _items(pk, Row.sk.between(f"{reached} ", begin))
        if (history := cls.of(stored, now)) and not only_journal:
            history.read_unsettled(reached, end)
        return history

    def read_unsettled(self, reached: str, end: str) -> None:
        """Read the rest from `reached`, and up to `end` by key if that skips enough bookmarks."""
        head, operations = self.head, [each for each in self.journal.operations.values() if each.needs_a_row]
        unsettled = [each for each in operations if not self._is_skipped(each)]
        if len(operations) > ROWS_FOR_A_KEY * len(unsettled):
            self.read_bookmarks(unsettled)
            reached = max(reached, end)
        self._add(_items(head.pk, Row.sk > max(reached, bookmark.sort_key(head, ""))))
        self.is_only_head = False

    def read_bookmarks(self, operations: Iterable[Operation]) -> None:
        """Read, by key, those that these operations have and that have not been read."""
        unread = (each.key for each in operations if each.needs_a_row and each.key not in self.bookmarks)
        rows = Bookmark.find_many([(self.head.pk, bookmark.sort_key(self.head, key)) for key in unread])
        self.bookmarks |= {row.key: row for row in rows}

    def _add(self, stored: Iterable[Stored]) -> None:
        incarnation = self.head.incarnation
        for row in (Row.decode(item, Bookmark, Page, Folder, Item, Tag, Progress, Row) for item in stored):
            if isinstance(row, Page | Bookmark):
                if (its_own := row.sk.split("/")[1]) != incarnation:
                    self.retired += [row] if self._is_retired(its_own) else []
                elif isinstance(row, Page):
                    self._pages[row.sk] = row
                else:
                    self.bookmarks[row.key] = row
            elif isinstance(row, Folder) and row.owner_sk:
                if row.name == incarnation:
                    self.values.folder, row.is_stored = row, True
                elif self._is_retired(row.name):
                    self.retired_folders.append(row)
            elif isinstance(row, Item):
                self.items.append(row)
            elif isinstance(row, Tag):
                self.tag_keys.add(row.sk)
            elif isinstance(row, Progress):
                self.progress = row

    def _is_retired(self, incarnation: str) -> bool:
        """Whether it is earlier than the head's. The query may have come upon a later one too."""
        epoch = incarnation.removeprefix(self.head.nonce)
        return epoch != incarnation and int(epoch, 16) < self.head.epoch

    def settled(self, dead_before_ms: int) -> int | None:
        """The position before which each outcome's bookmark is as it will stay, if that is worth noting.

        Where there is no bookmark, an overtaken worker may make one for as long as it lives.
        """
        known, owners = self.head.settled or 0, {item.owner_sk for item in self.items if not item.vanished}
        closed = [each for each in self.journal.operations.values() if each.outcome]
        closed = [each for each in closed if each.needs_a_row or each.key in self.bookmarks]

        def may_change(operation: Operation) -> bool:
            if (row := self.bookmarks.get(operation.key)) is None:
                return operation.outcome is None or operation.outcome.at >= dead_before_ms
            return bool(not row.closed or row.unchecked or row.due_shard or row.sk in owners)

        changing = (each for each in closed if each.outcome_position >= known and may_change(each))
        position = min((each.outcome_position for each in changing), default=self.journal.length)
        return position if len(closed) > ROWS_FOR_A_KEY else None

    def _is_skipped(self, operation: Operation) -> bool:
        """A run's end looks at the bookmarks of its children's faults, and a restart at unread answers'."""
        if operation.outcome is None or operation.outcome_position >= (self.head.settled or 0):
            return False
        if isinstance(operation.opening, entries.Child):
            return not operation.ended_as(State.FAILED)
        if isinstance(operation.opening, entries.Task):
            return not operation.is_unused_answer
        is_event = isinstance(operation.opening, entries.Event) and operation.ended_as(State.COMPLETED)
        return operation.was_used or not is_event

    def items_that_are(self, status: CommitStatus) -> list[Item]:
        """Oldest first."""

        def owner(item: Item) -> Bookmark | Head | None:
            row = self.bookmarks.get((item.owner_sk or "").rpartition("/")[2], self.head)
            return row if row.sk == item.owner_sk else None

        found = (
            item for item in self.items if not item.vanished and commit_status(item, owner(item)) is status
        )
        return sorted(found, key=lambda item: item.created_at)

    def load(self, stored: bytes | None) -> Encoded:
        return self.values.load(stored)

    def result_of(self, operation: Operation) -> Encoded:
        """A replay is likely to ask next for those that follow it."""
        assert operation.outcome
        return self.values.load(operation.outcome.value, self._outcomes_after(operation.outcome_position))

    def _outcomes_after(self, position: int) -> Iterator[bytes | None]:
        following = self.log.stored[position + 1 : position + _LOOKS_AHEAD]
        yield from (entry.value for entry in following if isinstance(entry, entries.Closed))

    @cached_property
    def held_bytes(self) -> int:
        """The size of this incarnation's values, with the answers that its journal has yet to get."""
        operations = self.journal.operations
        recorded = (
            entry.value for each in operations.values() for entry in (each.opening, each.outcome) if entry
        )
        rows = self.bookmarks.values()
        answers = (row.result for row in rows if row.key in operations and not operations[row.key].closed)
        return sum(payloads.size(value) for value in (*recorded, *answers, self.log.input) if value)

    def store(self, value: Any, *, in_place_of: bytes | None = None) -> bytes:
        """Store a value of the run's. Its folder's count is kept within a MiB of what it holds."""
        held, stored = self.held_bytes - payloads.size(in_place_of or b""), self.values.store(value)
        self.held_bytes = held + payloads.size(stored)
        if not payloads.is_inline(stored):
            self.is_only_head = False
            if self.held_bytes > self.values.folder.held_bytes + bounds.MIB:
                self.values.folder.raise_count(self.held_bytes)
        return stored


def _items(pk: str, keys: Condition) -> Iterator[Stored]:
    return Row.items(pk, range_key_condition=keys, consistent_read=True)
