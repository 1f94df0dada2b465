"""Decides who may have a place, and how many waiters to wake. It does no I/O."""

from dataclasses import dataclass

from earmark.core.clock import SECOND
from earmark.limits.places import MAIN_LINE, Holder, Places, Stack, Use, line_of
from earmark.limits.terms import Terms
from earmark.values import jsontext

LEAD_MS = 2 * SECOND
"""A waiter for a rate is woken up to this long before its start, since SQS delays by whole seconds."""
MOST_OFFERS = 100

_SLEPT_MS = 1200


@dataclass(frozen=True)
class Move:
    """A change of one place. With no `place` there is none to make."""

    place: str = ""
    old: Stack = ()
    new: Stack = ()


def line_for(places: Places, lenders: tuple[str, ...]) -> str:
    """That of the innermost of the claimant's lenders that holds a place here, or else the main line."""
    holds = [holder for _, holder in places.everyone() if holder.use == Use.HOLD]
    holding = {name: hold.claimant for hold in holds for name in (hold.claimant, hold.invocation)}
    return next((line_of(holding[lender]) for lender in reversed(lenders) if lender in holding), MAIN_LINE)


def has_offer(places: Places, claimant: str) -> bool:
    return any((holder.claimant, holder.use) == (claimant, Use.OFFER) for _, holder in places.everyone())


def admit(
    places: Places, terms: Terms, holder: Holder, line: str, now_ms: int, *, called: bool
) -> Move | None:
    """How the holder gets its place, or None if it must wait.

    One that was `called`, here or at another of its limits, goes before the line. It may also take what was
    offered to a younger claimant: otherwise two that need the same limits could each be offered one for ever.
    """
    stacks = places.stacks
    if holder.use == Use.HOLD and any(h[:3] == holder[:3] for _, h in places.everyone()):
        return Move()
    sleep_ms = terms.next_start_us(places) // 1000 - now_ms
    if _is_paused(places, terms, now_ms) or sleep_ms > (LEAD_MS + SECOND if called else _SLEPT_MS):
        return None
    if any(holder in stack for stack in stacks.values()):
        return Move()
    taking = (holder,) if terms.concurrency else ()
    offered = {place: stack for place, stack in stacks.items() if stack[-1].use == Use.OFFER}
    in_use = sum(stack[0].use != Use.OFFER for stack in stacks.values())
    overfull = terms.concurrency is not None and in_use >= terms.concurrency
    for place, stack in offered.items():
        if stack[-1].claimant == holder.claimant:
            return None if overfull and len(stack) == 1 else Move(place, stack, stack[:-1] + taking)
    if line in places.lines and not called:
        return None
    if not terms.concurrency:
        return Move()
    if move := place_for(places, terms, holder, line):
        return move
    for place, stack in offered.items() if called else ():
        same_line = line == (line_of(stack[-2].claimant) if len(stack) > 1 else MAIN_LINE)
        younger = (stack[-1].since, stack[-1].claimant) > (holder.since, holder.claimant)
        if same_line and younger and not (overfull and len(stack) == 1):
            return Move(place, stack, stack[:-1] + taking)
    return None


def place_for(places: Places, terms: Terms, holder: Holder, line: str) -> Move | None:
    """A place that is free for this line: a new one, or its lender's."""
    stacks = places.stacks
    if line != MAIN_LINE:
        lendable = (p for p, s in stacks.items() if s[-1].use == Use.HOLD and line_of(s[-1].claimant) == line)
        return next((Move(place, stacks[place], (*stacks[place], holder)) for place in lendable), None)
    if terms.concurrency and len(stacks) >= terms.concurrency:
        return None
    return Move(jsontext.digest(holder.claimant, holder.since, holder.invocation)[:10], (), (holder,))


def room(places: Places, terms: Terms, line: str, now_ms: int) -> int:
    """How many of a line's waiters may be offered a place now."""
    if _is_paused(places, terms, now_ms):
        return 0
    by_time = MOST_OFFERS
    if terms.rate:
        span_us = (now_ms + LEAD_MS) * 1000 - max(terms.next_start_us(places), now_ms * 1000)
        by_time = min(by_time, span_us // terms.spacing_us + 1)
    return max(0, min(by_time - _offers(places), _free(places, terms, line)))


def room_comes_at(places: Places, terms: Terms, now_ms: int) -> int | None:
    """When time alone will make room for a waiter, if it will."""
    if terms.paused or not places.lines:
        return None
    if _is_paused(places, terms, now_ms):
        return places.paused_until
    if terms.rate and any(_free(places, terms, line) for line in places.lines):
        at_ms = terms.next_start_us(places) // 1000 - LEAD_MS
        if at_ms > now_ms or not _offers(places):
            return max(at_ms, now_ms + 1)
    return None


def has_lost_its_lender(places: Places, line: str) -> bool:
    lenders = (holder.claimant for _, holder in places.everyone() if holder.use == Use.HOLD)
    return line != MAIN_LINE and line not in map(line_of, lenders)


def _free(places: Places, terms: Terms, line: str) -> int:
    if line != MAIN_LINE:
        return int(place_for(places, terms, Holder("", Use.OFFER, 0), line) is not None)
    return max(0, terms.concurrency - len(places.stacks)) if terms.concurrency else MOST_OFFERS


def _offers(places: Places) -> int:
    return sum(holder.use == Use.OFFER for _, holder in places.everyone())


def _is_paused(places: Places, terms: Terms, now_ms: int) -> bool:
    return terms.paused or (places.paused_until or 0) > now_ms
