"""Takes over an event that format 1 or 2 was handing out, so that no run that has had it gets it again.

Its row listed its targets' waits. One that took it has its id, and if the worker took it there is a receipt.
"""

from earmark.bookmarks import mailboxes
from earmark.bookmarks.bookmark import Bookmark
from earmark.events import targets
from earmark.events.queued_events import QueuedEvent
from earmark.messaging import jobs
from earmark.runtime import Runtime
from earmark.storage import payloads
from earmark.storage.rows import Row
from earmark.values import jsontext


class _Assigned(QueuedEvent):
    listed = payloads.attribute("targets")
    """By a run's partition key, the sort keys of each of its waits and of that wait's waiter."""


def take_over(rt: Runtime, event: QueuedEvent) -> bool:
    """Give an assigned event its origin and its receipts. False if it has changed meanwhile."""
    stored = _Assigned.find(event.pk, event.sk)
    if stored is None or stored.write_id != event.write_id:
        return False
    listed = payloads.load(event.pk, stored.listed) or {}
    waits = Bookmark.find_many([(pk, sk) for pk, keys in listed.items() for sk, _ in keys])
    for wait in waits:
        if wait.is_open and not wait.registered:  # A wait left its mailbox while it had an offer.
            mailboxes.enter(wait)
    receipts = {
        (f"{event.tenant}/event-receipt/{jsontext.digest(event.id, pk)}", "claim"): pk for pk in listed
    }
    takers = {receipts[row.pk, row.sk] for row in Row.find_many(list(receipts))}
    takers |= {wait.pk for wait in waits if wait.event_id == event.id}
    for pk in sorted(takers & targets.waiting_runs(event).keys()):
        targets.handed(rt, event.tenant, event.id, pk).put()
    until = max((wait.created_at for wait in waits), default=0)
    shared = [QueuedEvent.origin.set(event.id), QueuedEvent.targets_until.set(until), *jobs.forget_position()]
    if won := event.change([*shared, _Assigned.listed.remove()], event.unchanged):
        payloads.remove(event.pk, stored.listed)
    return won
