"""All that is stored of one run, as one consistent query of its partition returns it."""

from collections.abc import Iterable
from typing import Any

from earmark.bookmarks.bookmark import Bookmark
from earmark.outbox.items import CommitStatus, Item, commit_status
from earmark.runs import heads
from earmark.runs.heads import Head
from earmark.runs.journal import Journal
from earmark.runs.log import Log, Page
from earmark.runs.reports import Progress
from earmark.runs.tags import Tag
from earmark.storage import payloads, tables
from earmark.storage.payloads import Chunk
from earmark.storage.rows import Row
from earmark.values.codec.encoded import Encoded

Stored = dict[str, Any]


class History:
    """A query is no snapshot. The head sorts before the pages, bookmarks and items, so it is the oldest."""

    def __init__(self, head: Head, rows: list[Row], stored: list[Stored]) -> None:
        self.head = head
        self.bookmarks: dict[str, Bookmark] = {}
        """Those of the current incarnation, by their operations' keys."""
        self.retired: list[Bookmark | Page] = []
        """What is left from before a restart."""
        self.items: list[Item] = []
        self.chunks: dict[str, bytes] = {}
        self.tag_keys: set[str] = set()
        self.progress: Progress | None = None
        self.is_only_head = len(rows) == 1 and not head.tags
        """Whoever adds a row to the partition clears it."""
        pages: dict[str, Page] = {}
        for row in rows:
            if isinstance(row, Page | Bookmark):
                if (incarnation := row.sk.split("/")[1]) != head.incarnation:
                    self.retired += [row] if self.is_retired(incarnation) else []
                elif isinstance(row, Page):
                    pages[row.sk] = row
                else:
                    self.bookmarks[row.key] = row
            elif isinstance(row, Chunk):
                self.chunks[row.sk] = row.data
            elif isinstance(row, Item):
                self.items.append(row)
            elif isinstance(row, Tag):
                self.tag_keys.add(row.sk)
            elif isinstance(row, Progress):
                self.progress = row
        self.log = Log(head, pages)
        self.upgrade = None
        """Set if an earlier version stored the run. Its journal is then in memory only."""
        entries, unseen = self.log.stored, head.unseen or 0
        if head.append_id is None:
            from earmark.upgrade.journals import Upgrade  # Here, so that no other run pays for loading it.

            self.upgrade = Upgrade(head, stored, self.chunks)
            entries, unseen, self.progress = self.upgrade.entries, self.upgrade.unseen, self.upgrade.progress
        self.journal = Journal(entries, retries=head.retries, unseen=unseen)

    @classmethod
    def read(cls, pk: str, *, with_chunks: bool = True) -> "History | None":
        from_head = None if with_chunks else Row.sk >= heads.HEAD
        return cls.of(
            Row.items(pk, range_key_condition=from_head, consistent_read=True), tables.bound().now()
        )

    @classmethod
    def of(cls, items: Iterable[Stored], now_ms: int = 0) -> "History | None":
        """None if there is no run, or its purge has begun."""
        stored = list(items)
        rows = [Row.decode(item, Head, Bookmark, Page, Chunk, Item, Tag, Progress, Row) for item in stored]
        head = next((row for row in rows if isinstance(row, Head)), None)
        return (
            cls(head, rows, stored) if head and head.purged_at is None and not head.expired(now_ms) else None
        )

    def is_retired(self, incarnation: str) -> bool:
        """Whether it is earlier than the head's. The query may have come upon a later one too."""
        epoch = incarnation.removeprefix(self.head.nonce)
        return epoch != incarnation and int(epoch, 16) < self.head.epoch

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
        return payloads.load_encoded(self.head.pk, stored, self.chunks)

    def stored_bytes(self) -> int:
        """What the values of this incarnation take."""
        entries = (
            entry for each in self.journal.operations.values() for entry in (each.opening, each.outcome)
        )
        payloads_of_tasks = (row.payload for row in self.bookmarks.values())
        values = (*(entry and entry.value for entry in entries), *payloads_of_tasks)
        return sum(payloads.size(value) for value in values if value)

    def store(self, value: Any) -> bytes:
        stored = self.head.store(value)
        self.is_only_head &= not payloads.side_rows(stored)
        return stored
