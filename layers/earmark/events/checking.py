"""What becomes of an event that has closed a wait with `returns`, once the worker has checked it.

Each verdict is one transaction with the wait's row. An event that the run does not use goes by way of the
run's own mailbox, where its other waits see it first.
"""

from contextlib import suppress

from pynamodb.expressions.update import Action

from earmark.bookmarks import closing, mailboxes
from earmark.bookmarks.bookmark import Bookmark
from earmark.core.aws import AWS_ERRORS
from earmark.events import handing, queued_events, targets
from earmark.events.queued_events import QueuedEvent, Stage
from earmark.messaging import queues
from earmark.runs.journal import Journal, State
from earmark.runtime import Runtime
from earmark.storage import due, payloads
from earmark.storage.rows import Contention, Transaction
from earmark.values.codec.encoded import Encoded

_OF_THE_EVENT = (Bookmark.unchecked, Bookmark.event_id, Bookmark.event_sent_at, Bookmark.signalled)


def is_taken(wait: Bookmark, journal: Journal) -> bool:
    """Whether the journal has its event, and the wait has yet to be told."""
    operation = journal.operations.get(wait.key)
    return bool(wait.unchecked and operation and operation.ended_as(State.COMPLETED))


def accept(rt: Runtime, wait: Bookmark, *, stays_due: bool = False) -> None:
    """The journal has the event, so the wait is no longer a target."""
    if wait.amend([Bookmark.unchecked.remove(), *([] if stays_due else due.never())], wait.unchanged):
        mailboxes.withdraw(wait)
        _free_reserves(rt, wait)


def refuse(rt: Runtime, wait: Bookmark, payload: Encoded, detail: str) -> None:
    """The event fits none of the run's waits. It makes one dead letter, however many runs say so."""
    event = _event_of(wait)
    event.unsaved = payload
    queued_events.write_letter(rt, event, "Invalid", detail, run=wait.instance_id)
    transaction = Transaction()
    if event.origin:  # So that a replay of the letter reaches this run.
        transaction.remove(targets.handed(rt, wait.tenant, event.origin, wait.pk))
    _change(wait, _reopening(rt, wait), transaction)


def send_on(rt: Runtime, wait: Bookmark, *, to: Bookmark | None = None) -> None:
    """Open the wait again, and keep its event for the run, or for just one of its other waits."""
    copy = handing.copy_for_run(_event_of(wait), wait)
    copy.for_wait = to.key if to else None
    _change(wait, _reopening(rt, wait), queued_events.storing(rt, copy))


def abandon(rt: Runtime, wait: Bookmark) -> None:
    """Cancel a wait that no code will check. Its event goes to whoever else waits."""
    copy = handing.copy_for_run(_event_of(wait), wait)
    actions = [*closing.cancelled(rt, wait), *(attribute.remove() for attribute in _OF_THE_EVENT)]
    _change(wait, actions, queued_events.storing(rt, copy))
    mailboxes.withdraw(wait)
    wait.has_reserves = True
    _free_reserves(rt, wait)


def suits(unchecked: Bookmark, other: Bookmark) -> bool:
    """Whether another wait of the run could take this one's event, leaving its type aside."""
    event = _event_of(unchecked, with_payload=False)
    same_mailbox = event.instance_id is not None or event.correlation_id == other.correlation_id
    return same_mailbox and event.suits(other)


def _event_of(wait: Bookmark, *, with_payload: bool = True) -> QueuedEvent:
    assert wait.unchecked and wait.event_id and wait.event_sent_at is not None
    sk = queued_events.sort_key(wait.event_sent_at, wait.event_id)
    event = QueuedEvent(mailboxes.of(wait)[0], sk, name=wait.name, stage=Stage.FRESH, **wait.unchecked)
    event.unsaved = payloads.load_encoded(wait.pk, wait.result) if with_payload else None
    return event


def _reopening(rt: Runtime, wait: Bookmark) -> list[Action]:
    """It is due until its worker has registered it again, and suspended the run."""
    gone = (*_OF_THE_EVENT, Bookmark.result, Bookmark.closed_at, Bookmark.registered)
    return [Bookmark.state.set(State.OPEN), *(each.remove() for each in gone), *closing.needs_wake(rt, wait)]


def _change(wait: Bookmark, actions: list[Action], transaction: Transaction) -> None:
    version = wait.write_id
    transaction.change(wait, actions, wait.unchanged & Bookmark.unchecked.exists()).commit()
    if not wait.reload() or (wait.write_id == version and wait.unchecked):
        raise Contention("A wait's event could not be sent on.")


def _free_reserves(rt: Runtime, wait: Bookmark) -> None:
    """So that they need not wait for a tick to go elsewhere."""
    with suppress(*AWS_ERRORS):
        for event in queued_events.kept(mailboxes.of_its_run(wait)) if wait.has_reserves else ():
            queues.notify(rt, event.pk, event.sk)
            if rt.deadline.near:
                return
