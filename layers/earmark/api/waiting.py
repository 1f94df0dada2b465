"""Waiting within one request, which holds a Lambda invocation that a worker could have had.

So a wait of over two seconds needs one of a bounded number of places, of which a tenant gets at most half.
"""

from collections.abc import Callable
from contextlib import suppress

from pynamodb.attributes import UnicodeAttribute

from earmark import telemetry
from earmark.api.routing import Request
from earmark.core.clock import SECOND
from earmark.runs.heads import Head, RunState
from earmark.runtime import Runtime
from earmark.storage.rows import FAILED_CALL, SYSTEM, Row, ttl_at
from earmark.values import jsontext

RETRY_AFTER_SECONDS = 3

_LONGEST_MS = 25 * SECOND
"""An HTTP API gives up on a request after 30 s."""
_ANSWERING_MS = 3 * SECOND
_WITHOUT_A_PLACE_MS = 2 * SECOND
_SHORTEST_PAUSE_MS = 20
_PLACES = f"{SYSTEM}/waiting"


class Place(Row, discriminator="waiting"):
    """The sort key begins with the end of the wait, so one that a killed request left is soon not counted."""

    owner = UnicodeAttribute(attr_name="o")
    """A digest of the tenant's id."""


def for_run(request: Request, head: Head, seconds: float) -> None:
    """Until the run has ended or is interrupted."""

    def has_stopped() -> bool:
        return not head.running or head.state is RunState.INTERRUPTED or head.vanished

    until(request, has_stopped, head.reload, seconds, longest_pause_ms=500)


def until(
    request: Request,
    is_over: Callable[[], bool],
    read_again: Callable[[], object],
    seconds: float,
    *,
    longest_pause_ms: int = 200,
) -> None:
    """Each pause is a fifth of the wait so far. One that gets no place ends early, with Retry-After."""
    rt, place = request.rt, None
    began_ms = rt.now()
    until_ms = min(began_ms + int(min(seconds * SECOND, _LONGEST_MS)), rt.deadline.ends_ms - _ANSWERING_MS)
    until_ms = min(until_ms, request.grant.expires_at) if request.grant else until_ms
    try:
        while not is_over() and (now := rt.now()) < until_ms:
            if now - began_ms >= _WITHOUT_A_PLACE_MS and not (place := place or _take(request, until_ms)):
                request.reply_headers["Retry-After"] = str(RETRY_AFTER_SECONDS)
                telemetry.emit(rt.settings, "api", {"WaitsTurnedAway": 1})
                return
            pause_ms = min(max((now - began_ms) / 5, _SHORTEST_PAUSE_MS), longest_pause_ms, until_ms - now)
            rt.clock.sleep(pause_ms / SECOND)
            rt.meanwhile()
            with suppress(*FAILED_CALL):
                read_again()
    finally:
        if place and rt.now() < until_ms:
            _give_up(place)


def _take(request: Request, until_ms: int) -> Place | None:
    """Write, and then count. Of two who want the last place, at least one sees the other."""
    rt, owner = request.rt, jsontext.digest(request.tenant)[:8]
    place = Place(_PLACES, f"{until_ms:014d}/{rt.new_id()}", owner=owner, ttl=ttl_at(until_ms))
    with suppress(*FAILED_CALL):
        if _has_room(rt, place):
            place.put()
            if _has_room(rt, place):
                return place
            _give_up(place)
    return None


def _has_room(rt: Runtime, place: Place) -> bool:
    held = Place.items(_PLACES, range_key_condition=Row.sk > f"{rt.now():014d}", consistent_read=True)
    owners = [other.owner for other in map(Place.decode, held) if other.sk != place.sk]
    places = rt.settings.waiting_places
    return len(owners) < places and owners.count(place.owner) < places // 2


def _give_up(place: Place) -> None:
    with suppress(*FAILED_CALL):
        place.remove()
