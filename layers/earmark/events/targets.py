"""An event's targets: the runs that wait in its mailbox, and a row for each that has had it."""

from collections.abc import Iterator
from itertools import islice

from earmark.bookmarks import mailboxes
from earmark.bookmarks.bookmark import Bookmark
from earmark.bookmarks.mailboxes import Waiter
from earmark.core.clock import DAY
from earmark.events.queued_events import QueuedEvent
from earmark.runs import heads
from earmark.runtime import Runtime
from earmark.storage.rows import Row, ttl_at

WORKFLOWS = "#workflows"
"""Stands for a run, in the row which says that the event has started workflows."""

_PAGE = 10
_LISTED_FOR_EACH_GROUP = 4
_RECEIPT_MS = 30 * DAY


class HandedEvent(Row, discriminator="target-receipt"):
    """One of an event's several targets has had it. The sort key is the run's id."""

    written_format = 3


def waiting_runs(event: QueuedEvent) -> dict[str, list[Waiter]]:
    """By its partition, each run's oldest few waiters that the event is in time for."""
    runs: dict[str, list[Waiter]] = {}
    after, limit, group, listed = mailboxes.WAITERS, 2 * _PAGE, None, 0
    while True:
        page, more = _waiters_between(event.pk, after, mailboxes.AFTER_WAITERS, limit)
        for waiter in page:
            if group != (group := waiter.group):
                listed = 0
            if event.in_time_for(waiter.deadline) and (not group or listed < _LISTED_FOR_EACH_GROUP):
                runs.setdefault(waiter.run_pk, []).append(waiter)
                listed += 1
        if not more:
            return runs
        if group and listed == _LISTED_FOR_EACH_GROUP:
            after, limit = f"{group}0", _PAGE
        else:
            after, limit = f"{page[-1].sk}!", min(4 * limit, 2000)


def waits_of(listed: list[Waiter]) -> Iterator[tuple[Bookmark, bool]]:
    """A run's waits that are open, or have an event that is unchecked; and whether each is the run's last."""
    waiters = _with_rest_of_group(listed)
    waiter = next(waiters, None)
    while waiter:
        wait, following = Bookmark.find(waiter.run_pk, waiter.bookmark_sk), next(waiters, None)
        if wait and (wait.is_open or wait.unchecked):
            yield wait, following is None
        elif wait is None or wait.closed:
            waiter.remove(waiter.unchanged)
        waiter = following


def handed(rt: Runtime, tenant: str, origin: str, run: str) -> HandedEvent:
    """`run` is its id or its partition key."""
    ttl = ttl_at(rt.now() + _RECEIPT_MS)
    return HandedEvent(f"{tenant}/event-receipt/{origin}", heads.instance_id_of(run), ttl=ttl)


def another_has_had(own: HandedEvent) -> bool:
    return any(other.sk != own.sk for other in islice(HandedEvent.partition(own.pk, page_size=2), 2))


def _with_rest_of_group(listed: list[Waiter]) -> Iterator[Waiter]:
    while listed:
        yield from listed
        last = listed[-1]
        listed = _waiters_between(last.pk, f"{last.sk}!", f"{last.group}0", _PAGE)[0] if last.group else []


def _waiters_between(mailbox: str, first: str, last: str, limit: int) -> tuple[list[Waiter], bool]:
    """One page, and whether more may follow. In a key, "0" sorts right after "/", and "!" before all else."""
    span = Row.sk.between(first, last)
    for page in Row.pages(mailbox, range_key_condition=span, consistent_read=True, limit=limit):
        if page["Items"]:
            return [Waiter.decode(item) for item in page["Items"]], "LastEvaluatedKey" in page
    return [], False
