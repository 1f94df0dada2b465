"""Giving places up, and offering free ones to the first waiters. Whoever changes a limit's row calls this.

An offer is stored before its waiter is woken, and the waiter's row in the line is removed last. So after a
crash at any point, a sweep finds either the offer or the waiter.
"""

from collections.abc import Callable
from itertools import tee

from earmark.core.clock import DAY, SECOND
from earmark.limits import claimants, filing, lines, rules
from earmark.limits.lines import Waiter
from earmark.limits.pacing import Pace
from earmark.limits.places import MAIN_LINE, TRIES, Holder, Move, Places, Stack, Use, line_of
from earmark.limits.terms import Terms
from earmark.messaging import queues
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.attributes import assign
from earmark.storage.due import Hit, Lane
from earmark.storage.rows import Contention, Row, ttl_at

_SHARED_OFFER_MS = 10 * SECOND
"""A run that is slow to wake, as behind its tenant's backlog, keeps other tenants waiting no longer."""
_SHARED_ROUNDS = 50
"""Nor does one tenant's worker spend itself on the waiters that another's runs have left behind."""


def remove(rt: Runtime, places: Places, matches: Callable[[Holder], bool]) -> bool:
    """Take holders out, and say whether there was one. A place that was lent stays with its borrower."""
    found, failures = False, 0
    while failures < TRIES:
        filing.look_up(places)
        if places.vanished or not (place := next((p for p, h in places.everyone() if matches(h)), None)):
            return found
        stack, found = places.stacks[place], True
        failures += not filing.move(rt, places, Move(place, stack, tuple(h for h in stack if not matches(h))))
    raise Contention("A place kept changing while it was being given up.")


def remove_among(rt: Runtime, places: Places, stacks: list[Stack], matches: Callable[[Holder], bool]) -> bool:
    """`remove`, from all the places that were read. Each is looked up alone, or each move would read all."""
    found = False
    for stack in stacks:
        if any(map(matches, stack)):
            places.found.clear()
            filing.look_up(places, [line_of(stack[0].claimant)])
            found |= remove(rt, places, matches)
    return found


def hand_on(rt: Runtime, places: Places, terms: Terms) -> None:
    """Offer what is free, and arrange to come back if time will free more."""
    serve_lines(rt, places, terms)
    if (at_ms := rules.room_comes_at(places, terms, rt.now())) is not None:
        check_by(rt, places, at_ms)
    retire_if_idle(rt, places, terms)


def serve_lines(rt: Runtime, places: Places, terms: Terms) -> None:
    rounds = 0
    for line in places.lines:
        while line in places.lines and _serve(rt, places, terms, line):
            rounds += places.is_shared
            if rt.deadline.near or rounds == _SHARED_ROUNDS:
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
    if places.vanished or places.ttl is not None or places.taken or places.lines:
        return False
    as_read = places.unchanged
    filing.settle(places, places.moves)
    last_ms = max(rt.now(), places.paused_until or 0, Pace.of(places, terms).began_us // 1000 + terms.per_ms)
    return places.amend([Row.ttl.set(ttl_at(last_ms + DAY)), *due.never()], as_read)


def follow_up(rt: Runtime, places: Places, holder: Holder, row: Row | None) -> None:
    """Wake the claimant of an offer or a hold if it is waiting for that, and withdraw one that is void."""
    if claimants.is_asleep(row):
        claimants.wake(rt, places, row)
    if not claimants.still_needs(places, holder, None if row is None or row.vanished else row):
        filing.look_up(places, [line_of(holder.claimant)] if holder.use == Use.HOLD else [])
        remove(rt, places, holder.__eq__)


def _serve(rt: Runtime, places: Places, terms: Terms, line: str) -> bool:
    """Wake the first waiter of a line that no rival is seeing to. Returns whether there may be more to do."""
    joined = places.lines[line]
    filing.look_up(places, {line} - {MAIN_LINE})
    lost = rules.has_lost_its_lender(places, line)
    if not (lost or rules.has_room(places, terms, line, rt.now())):
        return False
    offered = {offer.invocation for offer in places.offers()}
    front, others = tee(lines.first(places, line, len(offered) + 2, rt.now()))
    if waiter := next((each for each in front if each.write_id not in offered), None):
        if lost or waiter.units > (terms.rate or waiter.units):  # It asks again, and keeps its age or fails.
            claimants.wake(rt, places, claimants.find(places, waiter))
        elif not _has_room_for(rt, places, terms, line, waiter):
            return False
        elif not _offer(rt, places, terms, line, waiter):
            # A rival that has served it goes on, and has seen all that this one has.
            return not (places.vanished or waiter.claimant in places.offered_to())
        if not waiter.leave(line):  # It has joined again, and may die before it announces the line.
            return True
    if all(each is waiter for each in others):
        close_line(places, line, joined)
    return bool(waiter) and not places.vanished


def close_line(places: Places, line: str, joined: str) -> None:
    """Note that a line is empty, unless a waiter has joined since `joined` was read."""
    last = list(places.lines) == [line]
    actions = [Places.lines.entry(line).remove(), *(places.listed(waiting=False) if last else [])]
    nobody_joined = Places.lines.entry(line) == joined
    places.change(actions, nobody_joined & (Places.lines.count() == 1) if last else nobody_joined)


def _has_room_for(rt: Runtime, places: Places, terms: Terms, line: str, waiter: Waiter) -> bool:
    fits = rules.has_room(places, terms, line, rt.now(), waiter.units)
    if not fits and terms.weighted and places.next_cost != waiter.units:
        places.change([Places.next_cost.set(waiter.units)], Row.pk.exists())
    return fits


def _offer(rt: Runtime, places: Places, terms: Terms, line: str, waiter: Waiter) -> bool:
    """False if the row has changed meanwhile."""
    standing = (h for _, h in places.everyone() if h.claimant == waiter.claimant and h.use != Use.ATTEMPT)
    if (holder := next(standing, None)) is None:
        until = rt.now() + _SHARED_OFFER_MS if places.is_shared else 0
        tenant, joining = waiter.tenant_id, waiter.write_id or ""
        holder = Holder(waiter.claimant, Use.OFFER, waiter.since, until, joining, tenant or "", waiter.units)
        move, (soon, as_due) = rules.place_for(places, terms, holder, line), places.due_by(rt.resend_at())
        served = [
            Places.last_activity_at.set(rt.now()),
            assign(Places.last_served, tenant),
            Places.next_cost.remove(),
        ]
        if not (move and filing.move(rt, places, move, terms.concurrency, ([*soon, *served], as_due))):
            return False
    row = claimants.find(places, holder)
    claimants.wake(rt, places, row)  # A head that is due may be about to suspend, having found no offer.
    follow_up(rt, places, holder, row)
    return True


def _whole_second(at_ms: int) -> int:
    return -(-at_ms // SECOND) * SECOND
