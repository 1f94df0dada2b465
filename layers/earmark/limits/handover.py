"""Giving places up, and offering free ones to the oldest waiters. Whoever changes a limit's row calls this.

An offer is stored before its waiter is woken, and the waiter's row in the line is removed last. So after a
crash at any point, a sweep finds either the offer or the waiter.
"""

from collections.abc import Callable
from itertools import islice

from earmark.core.clock import DAY, SECOND
from earmark.limits import claimants, rules
from earmark.limits.places import Holder, Places, Use, Waiter, restack, waiters
from earmark.limits.terms import Terms
from earmark.messaging import queues
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.due import Hit, Lane
from earmark.storage.rows import Contention, Row, ttl_at

TRIES = 20


def remove(places: Places, matches: Callable[[Holder], bool]) -> bool:
    """Take holders out, and say whether there was one. A place that was lent stays with its borrower."""
    found, failures = False, 0
    while not places.vanished and (place := next((p for p, h in places.everyone() if matches(h)), None)):
        stack, found = places.stacks[place], True
        if not places.change(*restack(place, stack, tuple(h for h in stack if not matches(h)))):
            failures += 1
        if failures == TRIES:
            raise Contention("A place kept changing while it was being given up.")
    return found


def hand_on(rt: Runtime, places: Places, terms: Terms) -> None:
    """Offer what is free, and arrange to come back if time will free more."""
    serve_lines(rt, places, terms)
    if (at_ms := rules.room_comes_at(places, terms, rt.now())) is not None:
        check_by(rt, places, at_ms)
    retire_if_idle(rt, places, terms)


def serve_lines(rt: Runtime, places: Places, terms: Terms) -> None:
    for line in places.lines:
        while line in places.lines and _serve(rt, places, terms, line):
            if rt.deadline.near:
                check_by(rt, places, rt.now())
                return


def check_by(rt: Runtime, places: Places, at_ms: int) -> None:
    """Have the row checked then. Rounded up to a second, so that many who ask send one message.

    What is too far off for SQS to delay is checked early, by a tick, and gets its message then.
    """
    at_ms = _whole_second(at_ms)
    for _ in range(TRIES):
        by_ms, as_read = checked_without_a_message(rt, places, at_ms), places.check_message_at
        actions, condition = places.due_by(by_ms or at_ms)
        if not by_ms:  # Being due by then is not enough, since only a tick would notice that.
            actions = [*actions, Places.check_message_at.set(at_ms)]
            condition &= (
                Places.check_message_at == as_read if as_read else Places.check_message_at.does_not_exist()
            )
        if places.vanished or not actions:
            return
        if places.change(actions, condition):
            if not by_ms:
                queues.hand_over(rt, Lane.LIMIT, [Hit(at_ms, places.pk, places.sk)])
            return
    raise Contention("A limit kept changing while its check was being arranged.")


def checked_without_a_message(rt: Runtime, places: Places, at_ms: int) -> int | None:
    """When the row must be due to be checked by `at_ms`, or None if that takes a new message."""
    if places.check_message_at and rt.now() < places.check_message_at <= _whole_second(at_ms):
        return places.check_message_at
    return at_ms - queues.MAX_DELAY_MS // 2 if at_ms - rt.now() > queues.MAX_DELAY_MS else None


def retire_if_idle(rt: Runtime, places: Places, terms: Terms) -> bool:
    """Leave a row that nobody holds or waits at to TTL."""
    if places.vanished or places.ttl is not None or places.stacks or places.lines:
        return False
    last_ms = max(rt.now(), places.paused_until or 0, terms.next_start_us(places) // 1000)
    idle = (Places.holders.count() == 0) & (Places.lines.count() == 0) & places.unchanged
    return places.amend([Row.ttl.set(ttl_at(last_ms + DAY)), *due.never()], idle)


def follow_up(rt: Runtime, places: Places, holder: Holder, row: Row | None) -> None:
    """Wake the claimant of an offer or a hold if it is waiting for that, and withdraw one that is void."""
    if claimants.is_asleep(row):
        claimants.wake(rt, places, row)
    if not claimants.still_needs(places, holder, None if row is None or row.vanished else row):
        remove(places, holder.__eq__)


def _serve(rt: Runtime, places: Places, terms: Terms, line: str) -> bool:
    """Wake the first waiters of a line. Returns whether there may be more to do."""
    joined = places.lines[line]
    lost = rules.has_lost_its_lender(places, line)
    room = rules.MOST_OFFERS if lost else rules.room(places, terms, line, rt.now())
    if not room:
        return False
    first = list(islice(waiters(places.pk, line, page_size=room + 1), room + 1))
    emptied = len(first) <= room
    for waiter in first[:room]:
        if lost:  # They ask again, and keep their age.
            claimants.wake(rt, places, claimants.find(places, waiter.claimant))
        elif not _offer(rt, places, terms, line, waiter):
            return False
        # One that joins again rewrites its row, and may die before it announces the line.
        emptied &= waiter.remove(waiter.unchanged)
    if emptied:
        close_line(places, line, joined)
    return not places.vanished


def close_line(places: Places, line: str, joined: str) -> None:
    """Note that a line is empty, unless a waiter has joined since `joined` was read."""
    last = list(places.lines) == [line]
    actions = [Places.lines.entry(line).remove(), *(places.listed(waiting=False) if last else [])]
    nobody_joined = Places.lines.entry(line) == joined
    places.change(actions, nobody_joined & (Places.lines.count() == 1) if last else nobody_joined)


def _offer(rt: Runtime, places: Places, terms: Terms, line: str, waiter: Waiter) -> bool:
    """False if there turns out to be no room."""
    offer = Holder(waiter.claimant, Use.OFFER, waiter.since, invocation=waiter.write_id or "")
    for _ in range(TRIES):
        standing = (h for _, h in places.everyone() if h.claimant == offer.claimant and h.use != Use.ATTEMPT)
        if holder := next(standing, None):
            row = claimants.find(places, holder.claimant)
            # A head that is due may be about to suspend, having found no offer.
            claimants.wake(rt, places, row)
            follow_up(rt, places, holder, row)
            return True
        move = rules.room(places, terms, line, rt.now()) and rules.place_for(places, terms, offer, line)
        if not move or places.vanished:
            return False
        actions, free = restack(move.place, move.old, move.new, terms.concurrency)
        soon, as_due = places.due_by(rt.resend_at())
        places.change([*actions, *soon, Places.last_activity_at.set(rt.now())], free & as_due)
    raise Contention("A limit kept changing while a place was being offered.")


def _whole_second(at_ms: int) -> int:
    return -(-at_ms // SECOND) * SECOND
