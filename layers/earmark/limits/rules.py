"""Decides who may have a place, and when to wake a waiter. It does no I/O."""

from earmark.core.clock import SECOND
from earmark.limits.pacing import Pace
from earmark.limits.places import MAIN_LINE, Holder, Move, Places, Use, line_of, stack_from
from earmark.limits.terms import Terms
from earmark.values import jsontext

LEAD_MS = 2 * SECOND
"""A waiter for a rate is woken up to this long before its start, since SQS delays by whole seconds."""

_MOST_OFFERS = 100
_SLEPT_MS = 1200


def line_for(places: Places, lenders: tuple[str, ...]) -> str:
    """That of the innermost of the claimant's lenders that holds a place here, or else the main line."""
    holds = [holder for _, holder in places.everyone() if holder.use == Use.HOLD]
    holding = {name: hold.claimant for hold in holds for name in (hold.claimant, hold.invocation)}
    return next((line_of(holding[lender]) for lender in reversed(lenders) if lender in holding), MAIN_LINE)


def offer_to(places: Places, claimant: str) -> Move | None:
    """The place that is kept for it, as a move that changes nothing."""
    mine = ((p, s) for p, s in places.stacks.items() if s[-1].is_offer and s[-1].claimant == claimant)
    return next((Move(place, stack, stack) for place, stack in mine), None)


def admit(
    places: Places, terms: Terms, holder: Holder, line: str, now_ms: int, *, is_first: bool
) -> Move | None:
    """How the holder gets its place, or None if it must wait. One that `is_first` goes before the line."""
    if holder.use == Use.HOLD and any(h[:3] == holder[:3] for _, h in places.everyone()):
        return Move()
    has_it = any(each == holder for _, each in places.everyone())
    offer = offer_to(places, holder.claimant)
    is_called = bool(offer or is_first or has_it)
    pace = Pace.of(places, terms) if is_called else _after_offers(places, terms, now_ms)
    sleep_ms = pace.start_us(terms, holder.cost) // 1000 - now_ms
    if _is_paused(places, terms, now_ms) or sleep_ms > (LEAD_MS + SECOND if is_called else _SLEPT_MS):
        return None
    if has_it:
        return Move()
    if offer:
        in_use = places.taken - sum(stack_from(text)[0].is_offer for text in places.holders.values())
        if len(offer.old) == 1 and terms.concurrency and in_use >= terms.concurrency:
            return None
        return offer._replace(new=offer.old[:-1] + ((holder,) if terms.concurrency else ()))
    if line in places.lines and not is_first:
        return None
    return place_for(places, terms, holder, line) if terms.concurrency else Move()


def reserve(places: Places, terms: Terms, reservation: Holder, line: str) -> Move | None:
    """How one that is admitted here keeps the place for later."""
    if offer := offer_to(places, reservation.claimant):
        return offer._replace(new=(*offer.old[:-1], reservation))
    return place_for(places, terms, reservation, line)


def place_for(places: Places, terms: Terms, holder: Holder, line: str) -> Move | None:
    """A place that is free for this line: a new one, or its lender's."""
    stacks = places.stacks
    if line != MAIN_LINE:
        lendable = (p for p, s in stacks.items() if s[-1].use == Use.HOLD and line_of(s[-1].claimant) == line)
        return next((Move(place, stacks[place], (*stacks[place], holder)) for place in lendable), None)
    if terms.concurrency and places.taken >= terms.concurrency:
        return None
    return Move(jsontext.digest(holder.claimant, holder.since, holder.invocation)[:10], (), (holder,))


def has_room(places: Places, terms: Terms, line: str, now_ms: int, cost: int = 0) -> bool:
    """Whether a waiter of that cost may be offered a place now."""
    if _is_paused(places, terms, now_ms) or len(places.offered_to()) >= _MOST_OFFERS:
        return False
    start_us = _after_offers(places, terms, now_ms).start_us(terms, cost)
    return start_us <= (now_ms + LEAD_MS) * 1000 and _is_free(places, terms, line)


def room_comes_at(places: Places, terms: Terms, now_ms: int) -> int | None:
    """When time alone will make room for a waiter, if it will."""
    if terms.paused or not places.lines:
        return None
    if _is_paused(places, terms, now_ms):
        return places.paused_until
    times = [offer.until for offer in places.offers() if offer.until]
    if terms.rate and any(_is_free(places, terms, line) for line in places.lines):
        # One who takes an offer comes back to the line. One who has a reservation may not for long.
        pace = Pace.of(places, terms) if places.offered_to() else _after_offers(places, terms, now_ms)
        at_ms = pace.start_us(terms, places.next_cost or 0) // 1000 - LEAD_MS
        if at_ms > now_ms or not places.offered_to():
            times.append(at_ms)
    return max(min(times), now_ms + 1) if times else None


def has_lost_its_lender(places: Places, line: str) -> bool:
    lenders = (holder.claimant for _, holder in places.everyone() if holder.use == Use.HOLD)
    return line != MAIN_LINE and line not in map(line_of, lenders)


def _after_offers(places: Places, terms: Terms, now_ms: int) -> Pace:
    pace = Pace.of(places, terms)
    for offer in places.offers() if terms.rate else ():
        pace = pace.then(terms, offer.cost, now_ms * 1000)
    return pace


def _is_free(places: Places, terms: Terms, line: str) -> bool:
    return place_for(places, terms, Holder("", Use.OFFER, 0), line) is not None


def _is_paused(places: Places, terms: Terms, now_ms: int) -> bool:
    return terms.paused or (places.paused_until or 0) > now_ms
