"""Deleting a finished run: hide it, let commands and live writers finish, delete the head last.

Most runs are short and long quiet by then. They go in one batch, and so are not hidden first.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, cast

from earmark.bookmarks import mailboxes, tasks
from earmark.core import telemetry
from earmark.core.errors import Conflict
from earmark.core.runtime import Runtime
from earmark.messaging import queues
from earmark.messaging.sweeps import Outcome, Sweep, Tick, is_late
from earmark.outbox import delivery, items
from earmark.outbox.execution import REDELIVERY_MS
from earmark.outbox.items import CommitStatus, Item
from earmark.runs import heads, operations, transitions
from earmark.runs.heads import Head
from earmark.runs.operations import Operation
from earmark.storage import due, payloads
from earmark.storage.due import Lane
from earmark.storage.rows import Key, Row, check_format
from earmark.workflows import ending

_BATCH = 100
_PAGE_ROWS = 1000
# All that a purge and `mailboxes.waiter_keys` need of a closed operation. Payloads stay unread.
_OUTLINE = [
    *(Row.pk, Row.sk, Row.row_type, Row.format, Row.write_id),
    *(Operation.kind, Operation.name, Operation.state, Operation.created_at, Operation.closed_at),
    *(Operation.correlation_id, Operation.grouped, Operation.position, Operation.gate, Operation.past_gates),
]
_Stored = dict[str, Any]


@dataclass
class _Outline:
    """What is kept of a journal's pages. Ten long journals at once would not fit the function as rows."""

    last_write_at: int
    keys: list[Key] = field(default_factory=list)
    waiters: list[Key] = field(default_factory=list)
    still_open: list[Operation] = field(default_factory=list)

    def add(self, page: list[_Stored]) -> None:
        self.keys += _keys(page)
        for row in (Operation.decode(item) for item in page if item["sk"]["S"].startswith(operations.PREFIX)):
            if row.closed:
                self.note(row, row.closed_at or 0)
            else:
                self.still_open.append(row)

    def note(self, row: Operation, closed_at: int) -> None:
        self.last_write_at = max(self.last_write_at, closed_at)
        self.waiters += mailboxes.waiter_keys(row)


def delete(rt: Runtime, tenant: str, instance_id: str) -> None:
    """Hide the run at once. The scheduler removes its rows as soon as nothing can be writing to them."""
    head = heads.get(tenant, instance_id)
    if head.running or not (
        transitions.hide(rt, head, due_now=True) or head.vanished or head.purged_at is not None
    ):
        raise Conflict(f"The run {head.id!r} has not finished. Cancel it first.", code="running")


def run(rt: Runtime) -> dict[str, float]:
    """Purge the runs that are due. It uses threads, since every run comes here and not only late ones."""
    tick = Tick("purge")
    tick.sweep(rt, RUNS, batch_size=_BATCH, concurrency=rt.settings.batch_concurrency)
    return tick.end(rt)


def _purge(rt: Runtime, head: Head) -> Outcome:
    # A retry must never find a part of its journal. Hiding a late run marks it as tried.
    if (head.retryable or is_late(rt, head)) and not _hide(rt, head):
        return Outcome.DEFERRED
    began_at = rt.now()
    pages = _pages(head.pk)
    outline = _Outline(head.finished_at or 0)
    # Descending, so the journal and the outbox items come before the head, and the side rows after it.
    for page in pages:
        outline.add(page)
        if page and page[-1]["sk"]["S"] <= heads.HEAD:
            break
        if not _hide(rt, head):
            return Outcome.DEFERRED
    if not _ends_with(page, head) and not _still_ours(head):
        return Outcome.DEFERRED
    item_keys = [key for key in outline.keys if key[1].startswith(items.PREFIX)]
    quiet = began_at >= outline.last_write_at + rt.settings.writer_lifetime_ms
    if (outline.still_open or item_keys or not quiet) and not _hide(rt, head):
        return Outcome.DEFERRED
    for row in outline.still_open:
        if row.reload():
            ending.cancel_bookmark(rt, row)
        outline.note(row, row.closed_at or began_at)
    writers_dead_at = outline.last_write_at + rt.settings.writer_lifetime_ms
    if not _deliver(rt, Item.find_many(item_keys)):
        due.back_off(head, rt.now(), rt.settings.resend_after_ms)
        return Outcome.DEFERRED
    if began_at < writers_dead_at:
        due.postpone(head, writers_dead_at)
        return Outcome.DEFERRED
    keys = chain(outline.waiters, _receipts(head), outline.keys, _later_keys(head, pages))
    batch = list(islice(keys, _BATCH))
    while batch:
        following = list(islice(keys, _BATCH))
        # A row that is still shown must not lose its payload.
        if (following or any(payloads.is_chunk(sk) for _, sk in batch)) and not _hide(rt, head):
            return Outcome.DEFERRED
        Row.remove_many(batch)
        if (batch := following) and rt.deadline.near:
            if head.amend(due.at(head, Lane.PURGE, rt.now()), head.unchanged):
                queues.hand_over(rt, Lane.PURGE, [due.hit_for(head)])
            return Outcome.DEFERRED
    transitions.remove(rt, head, REDELIVERY_MS)
    telemetry.log.debug("run purged", instance_id=head.id)
    return Outcome.DELIVERED


RUNS = Sweep(
    Lane.PURGE,
    "purge",
    lambda rt, row: _purge(rt, cast(Head, row)),
    may_be_begun=lambda row: cast(Head, row).purged_at is not None,
)


def _pages(pk: str, prefix: str = "") -> Iterator[list[_Stored]]:
    """A partition without its payloads, in descending order."""
    query = {"attributes_to_get": _OUTLINE, "consistent_read": True, "scan_index_forward": False}
    condition = Row.sk.startswith(prefix) if prefix else None
    return (page["Items"] for page in Row.pages(pk, range_key_condition=condition, limit=_PAGE_ROWS, **query))


def _keys(page: list[_Stored]) -> list[Key]:
    for item in page:
        check_format(item)
    return [(item["pk"]["S"], item["sk"]["S"]) for item in page if item["sk"]["S"] != heads.HEAD]


def _hide(rt: Runtime, head: Head) -> bool:
    return head.purged_at is not None or transitions.hide(rt, head)


def _ends_with(page: list[_Stored], head: Head) -> bool:
    """Whether a query read this very head last of all, which shows what `_still_ours` would."""
    return bool(page) and page[-1]["sk"]["S"] == heads.HEAD and page[-1]["w"]["S"] == head.write_id


def _still_ours(head: Head) -> bool:
    """Had another pass finished this purge before a query, the rows that it found could be a new run's."""
    stored = Head.find(head.pk, head.sk)
    return stored is not None and stored.write_id == head.write_id


def _later_keys(head: Head, pages: Iterator[list[_Stored]]) -> Iterator[Key]:
    for page in pages:
        if not _still_ours(head):
            return
        yield from _keys(page)


def _receipts(head: Head) -> Iterator[Key]:
    for page in _pages(tasks.receipts_of(head.pk), operations.PREFIX + head.nonce) if head.epoch else ():
        yield from _keys(page)


def _deliver(rt: Runtime, left: list[Item]) -> bool:
    """Whether no committed command remains. One that is backing off holds the purge up."""
    committed = [
        item for item in left if items.commit_status(item, items.owner_of(item)) is CommitStatus.COMMITTED
    ]
    outcomes = [delivery.process(rt, item, may_call_out=False) for item in committed]
    return all(outcome in (Outcome.DELIVERED, Outcome.DEAD_LETTERED) for outcome in outcomes)
