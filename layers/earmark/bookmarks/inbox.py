"""The worker's side of matching: each wait that a replay reaches takes an event that fits its type."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from earmark.bookmarks import closing, mailboxes, offers, queued_events
from earmark.bookmarks.mailboxes import QueuedEvent, Stage, is_open
from earmark.core.codec import Codec
from earmark.core.codec.encoded import Encoded
from earmark.core.errors import Refusal
from earmark.core.runtime import Runtime
from earmark.runs.operations import BookmarkKind, Operation
from earmark.storage import payloads
from earmark.storage.rows import Contention

_TRIES = 1000
_UNGROUPED_WAITS = 4


@dataclass
class _Scan:
    """The events in one mailbox that a run may take, read no further than its waits need."""

    unread: Iterator[QueuedEvent]
    read: dict[str, QueuedEvent] = field(default_factory=dict)

    def __iter__(self) -> Iterator[QueuedEvent]:
        yield from list(self.read.values())
        for event in self.unread:
            yield self.read.setdefault(event.sk, event)


@dataclass
class _Doubt:
    """A claimed event that some of the run's types have refused."""

    event: QueuedEvent
    run_pk: str
    detail: str
    refused_by: set[Codec[Any]] = field(default_factory=set)


class Inbox:
    """One replay's view of its run's mailboxes. A run whose waits have no offer reads none of them."""

    def __init__(self, journal: Iterable[Operation]) -> None:
        self._waits: dict[str, dict[str, Operation]] = {}
        """By mailbox, the open ones. Some may have closed since they were served."""
        self._versions: dict[str, str | None] = {}
        """A scan shows all that was offered to these versions of the waits."""
        self._reached: dict[str, tuple[Codec[Any], Callable[[], None]]] = {}
        """In the workflow's order, which is the order in which waits take events."""
        self._with_offers: dict[str, Operation] = {}
        """The mailboxes that every wait looks into, each with one of its waits."""
        self._scans: dict[str, _Scan] = {}
        self._doubts: dict[str, _Doubt] = {}
        self._entered: set[str] = set()
        """The waits that this replay entered in their mailboxes. They look into both."""
        self.has_taken = False
        """A wait has taken an event, so to stop now is to have made progress."""
        for row in journal:
            if row.kind == BookmarkKind.EVENT and is_open(row):
                self._note(row)

    def is_crowded(self, wait: Operation) -> bool:
        """Whether the run has so many open waits of a new wait's name that it should be grouped."""
        named = self._waits.get(mailboxes.of(wait)[1], {}).values()
        return any(n >= _UNGROUPED_WAITS for n, _ in enumerate(filter(is_open, reversed(named)), 1))

    def reach(self, rt: Runtime, wait: Operation, codec: Codec[Any], on_look: Callable[[], None]) -> None:
        """Serve a wait that the workflow has come to. `on_look` is called whenever it may have changed."""
        if is_open(wait):
            self._reached[wait.sk] = codec, on_look
            self._serve(rt, wait)

    def look_again(self, rt: Runtime, wait: Operation) -> None:
        """Serve a wait that turns out to have an offer, with the others that the event may be for."""
        self._note(wait)
        of_its_name = self._waits[mailboxes.of(wait)[1]]
        for sk in self._reached:
            if sk in of_its_name:
                self._serve(rt, of_its_name[sk])

    def close(self, rt: Runtime) -> None:
        """After the replay, pass on the events that no wait is left for."""
        for mailbox, wait in self._with_offers.items():
            if mailbox == mailboxes.of(wait)[0] and not any(map(is_open, self._waits[mailbox].values())):
                self._conclude_doubts(rt)
                for event in self._scan(mailbox, wait):
                    if rt.deadline.near:
                        return
                    offers.pass_on(rt, event, wait.pk)

    def _note(self, wait: Operation) -> None:
        """Take in a wait that is new to this replay, or has changed."""
        if not is_open(wait):
            for mailbox in mailboxes.of(wait):
                self._waits[mailbox].pop(wait.sk, None)
        elif self._versions.get(wait.sk) != wait.write_id:
            self._versions[wait.sk] = wait.write_id
            for mailbox in mailboxes.of(wait):
                self._waits.setdefault(mailbox, {})[wait.sk] = wait
                self._scans.pop(mailbox, None)
                if wait.offered:
                    self._with_offers[mailbox] = wait

    def _serve(self, rt: Runtime, wait: Operation) -> None:
        for _ in range(_TRIES):
            self._note(wait)
            if not is_open(wait) or self._look(rt, wait):
                break
        else:
            raise Contention("A wait kept being offered events, or losing them to others.")
        self._conclude_doubts(rt)
        self._reached[wait.sk][1]()

    def _look(self, rt: Runtime, wait: Operation) -> bool:
        """Look for an event once. True if the wait stays open, and is sure to hear of the next."""
        its_own = mailboxes.of(wait)
        sources = [box for box in its_own if box in self._with_offers or wait.sk in self._entered]
        if (wait.offered or wait.registered) and self._take(rt, wait, sources):
            return False
        if not wait.registered:
            mailboxes.enter(wait)
            self._entered.add(wait.sk)
            self._forget(its_own)
            if self._take(rt, wait, its_own):
                return False
        if wait.registered and not wait.offered:
            return True
        if ended := offers.end_offer(rt, wait):
            self._versions[wait.sk] = wait.write_id
        else:
            mailboxes.withdraw(wait)  # If it has closed, that may have been before it was entered.
        return ended

    def _take(self, rt: Runtime, wait: Operation, sources: list[str]) -> bool:
        """Try to close a wait with the oldest event that fits. False if there is none."""
        scans = [self._scan(mailbox, wait) for mailbox in sources]
        for event in heapq.merge(*scans, key=lambda event: event.sk):
            if not event.suits(wait):
                continue
            try:
                value = self._admit(rt, wait, event)
            except payloads.PayloadMissing:  # Another wait has taken it.
                self._forget(sources)
                return True
            if value is not None:
                transaction = offers.closing_with(rt, wait, event, value, by_worker=True)
                won = offers.taking(rt, event, transaction, wait.pk).commit()
                if wait.reload() and won:
                    self._drop(event)
                    self.has_taken = True
                    closing.after_close(rt, wait, by_worker=True)
                    offers.after_taking(rt, event)
                else:
                    self._forget(sources)
                    mailboxes.withdraw(wait)
                return True
        return False

    def _admit(self, rt: Runtime, wait: Operation, event: QueuedEvent) -> Encoded | None:
        """What to store as the wait's result, or None if the event does not fit its type."""
        codec, doubt = self._reached[wait.sk][0], self._doubts.get(event.sk)
        if doubt and codec in doubt.refused_by:
            return None
        payload = payloads.load_encoded(event.pk, event.payload)
        try:
            return payload.without_type() if codec.annotation is Any else codec.admit(payload)
        except Refusal as refusal:
            queued_events.mask(event, payload, codec.masked)
            if event.stage is Stage.KEPT:
                self._drop(event)
                offers.refuse(rt, event, wait.pk, refusal.detail)
            else:
                doubt = self._doubts.setdefault(event.sk, _Doubt(event, wait.pk, refusal.detail))
                doubt.refused_by.add(codec)
            return None

    def _conclude_doubts(self, rt: Runtime) -> None:
        """Refuse each event that the types of all the run's open waits have refused."""
        for doubt in list(self._doubts.values()):
            in_mailbox = reversed(self._waits[doubt.event.pk].values())
            waits = (wait for wait in in_mailbox if is_open(wait) and doubt.event.suits(wait))
            if all(w.sk in self._reached and self._reached[w.sk][0] in doubt.refused_by for w in waits):
                self._drop(doubt.event)
                offers.refuse(rt, doubt.event, doubt.run_pk, doubt.detail)

    def _scan(self, mailbox: str, wait: Operation) -> _Scan:
        if mailbox not in self._scans:
            queued = mailboxes.queued(mailbox)
            available = (e for e in queued if e.stage is Stage.KEPT or offers.is_claimed_by(e, wait))
            self._scans[mailbox] = _Scan(available)
        return self._scans[mailbox]

    def _forget(self, sources: list[str]) -> None:
        for mailbox in sources:
            self._scans.pop(mailbox, None)

    def _drop(self, event: QueuedEvent) -> None:
        self._doubts.pop(event.sk, None)
        if scan := self._scans.get(event.pk):
            scan.read.pop(event.sk, None)
