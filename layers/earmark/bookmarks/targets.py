"""Hands an event to one run that waits for it, by closing a wait that has no type, or by an offer."""

import heapq
from dataclasses import dataclass
from enum import Enum, auto

from earmark.bookmarks import closing, mailboxes, offers, queued_events
from earmark.bookmarks.mailboxes import Listed, QueuedEvent, is_open
from earmark.core.clock import HOUR
from earmark.core.runtime import Runtime
from earmark.messaging import queues
from earmark.runs import heads
from earmark.runs.heads import RunState
from earmark.runs.operations import Operation
from earmark.storage import payloads
from earmark.storage.rows import Contention

_TRIES = 1000
_LONGEST_CLAIM_MS = HOUR


class Handed(Enum):
    """What came of handing a kept event to a run."""

    NO = auto()
    IN_LINE = auto()
    """Offered, to a wait that has an offer already."""
    OFFERED = auto()
    TAKEN = auto()


@dataclass(frozen=True)
class _Choice:
    wait: Operation
    direct: bool
    """The wait can be closed without its worker."""
    out_of_line: str | None
    """The sort key of its waiter, if that may go while it has an offer."""


def hand_assigned(rt: Runtime, event: QueuedEvent, run_pk: str, listed: Listed) -> bool:
    """Hand an assigned event to a target. True if the run's verdict is still to come. It may be repeated."""
    claimed = False
    for _ in range(_TRIES):
        choice = _choose(event, run_pk, listed)
        if choice is None or (not choice.direct and offers.has_verdict_of(event, run_pk)):
            if claimed or event.handed_out:
                offers.drop_claim(event, run_pk)
            return False
        wait = choice.wait
        if choice.direct:
            if _close(rt, wait, event):
                return False
        elif wait.offered and (event.handed_out or event.sole_run) and _is_stalled(rt, event, wait):
            _forward(rt, event, wait)
            return False
        else:
            if not (claimed or event.handed_out):
                offers.claim(rt, event, wait)
            claimed = not event.sole_run
            if offers.offer(rt, event, wait, out_of_line=choice.out_of_line):
                return True
            continue
        stored = QueuedEvent.find(event.pk, event.sk)
        if stored is None or stored.stage is not event.stage:
            return False
    raise Contention("A run's waits kept changing.")


def hand_kept(rt: Runtime, event: QueuedEvent, run_pk: str, listed: Listed) -> Handed:
    """Let a run's waits take the kept events, oldest first, until this one is gone or offered."""
    for _ in range(_TRIES):
        choice = _choose(event, run_pk, listed)
        if choice is None:
            return Handed.NO
        if choice.direct:
            fill(rt, choice.wait)
            stored = QueuedEvent.find(event.pk, event.sk)
            if stored is None or stored.stage is not event.stage:
                return Handed.TAKEN
        else:
            first = not choice.wait.offered
            if offers.offer(rt, event, choice.wait, out_of_line=choice.out_of_line):
                return Handed.OFFERED if first else Handed.IN_LINE
    raise Contention("A run's waits kept changing.")


def fill(rt: Runtime, wait: Operation) -> None:
    """Close a wait with the oldest kept event that it may take, or offer that, if there is one."""
    for _ in range(_TRIES):
        if not is_open(wait) or wait.offered:
            return
        kept = heapq.merge(*map(mailboxes.kept, mailboxes.of(wait)), key=lambda event: event.sk)
        event = next((event for event in kept if event.suits(wait)), None)
        if event is None:
            return
        if wait.type_digest:
            offers.offer(rt, event, wait)
        else:
            _close(rt, wait, event)
    raise Contention("Other waits kept taking the events that this one chose.")


def _choose(event: QueuedEvent, run_pk: str, listed: Listed) -> _Choice | None:
    """The run's first wait that has no other event's offer, or else its last. None if it has had the event.

    Behind a wait that has a type the choice is the worker's, since that wait may yet want this event.
    """
    choice, direct, last_listed, shared = None, True, listed[-1][1], offers.is_shared(event)
    for waiter_sk, wait in mailboxes.waits_of(event.pk, run_pk, listed):
        if wait.event_id == event.id:
            return None
        # A run may have a claim from an earlier try, and only its worker knows whether it has used that.
        if shared or is_open(wait):
            direct = direct and not (wait.type_digest or wait.offered or (shared and waiter_sk > last_listed))
        if is_open(wait) and event.suits(wait):
            # The last stays in line, so that later events still find the run.
            leaves = wait.grouped and not wait.offered and waiter_sk < last_listed
            choice = _Choice(wait, direct, waiter_sk if leaves else None)
            if wait.offered in (None, event.sk):
                break
    return choice


def _close(rt: Runtime, wait: Operation, event: QueuedEvent) -> bool:
    """Close a wait that has no type."""
    try:
        payload = payloads.load_encoded(event.pk, event.payload)
    except payloads.PayloadMissing:  # The event has just been removed.
        return False
    won = offers.taking(rt, event, offers.closing_with(rt, wait, event, payload.without_type())).commit()
    if wait.reload() and won:
        closing.after_close(rt, wait)
    if won and offers.is_shared(event):
        event.taken = True
    return won


def _is_stalled(rt: Runtime, event: QueuedEvent, wait: Operation) -> bool:
    """Whether no verdict will come soon: the run is interrupted, or its code does not reach the wait."""
    age_ms = rt.now() - event.sent_at
    if age_ms < rt.settings.resend_after_ms:
        return False
    head = heads.find(wait.tenant, wait.instance_id)
    stalled = age_ms >= _LONGEST_CLAIM_MS or (head is not None and head.state is RunState.INTERRUPTED)
    return stalled and head is not None and head.running


def _forward(rt: Runtime, event: QueuedEvent, wait: Operation) -> None:
    """End a stalled run's claim. The event becomes a signal to the run, which is kept while the run lives.

    One that is only next in line, and that nobody has taken, is kept for whichever wait comes first.
    """
    if wait.offered != event.sk and not event.taken:
        offers.pass_on(rt, event, wait.pk)
        return
    draft = queued_events.Draft(
        name=event.name,
        payload=payloads.load_encoded(event.pk, event.payload),
        correlation_id=event.correlation_id,
        instance_id=wait.instance_id,
        correlated=True,
        sent_at=event.sent_at,
    )
    signal = queued_events.compose(rt, event.tenant, draft)
    if offers.taking(rt, event, queued_events.storing(signal), wait.pk).commit():
        queues.notify(rt, signal.pk, signal.sk)
    else:
        queued_events.discard(signal.guard)
