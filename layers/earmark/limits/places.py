"""The rows of one tenant's limit and key: who holds its places, and who waits for one."""

import json
from collections.abc import Iterator
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

from pynamodb.attributes import UnicodeAttribute, UnicodeSetAttribute
from pynamodb.expressions.condition import Condition
from pynamodb.expressions.update import Action

from earmark.core import bounds
from earmark.core.clock import DAY
from earmark.declarations.limits import Target
from earmark.runs import heads
from earmark.storage import due, listings
from earmark.storage.attributes import EntriesAttribute, IntegerAttribute, optional
from earmark.storage.due import Lane
from earmark.storage.rows import Key, Row, ttl_at
from earmark.values import jsontext

PLACES = "places"
MAIN_LINE = "main"
"""Where claimants wait for a place of their own. Those that may borrow one wait in their lender's line."""


class Use(StrEnum):
    OFFER = "offer"
    """Kept for a waiter that has been woken, for as long as that wake is outstanding."""
    HOLD = "hold"
    """Until its row is closed, or its run has ended."""
    ATTEMPT = "attempt"
    """Until it is given back, or its invocation must have ended."""


class Holder(NamedTuple):
    claimant: str
    """Names the row that asked: a step, a `ctx.hold`, or the head of a run that has a key."""
    use: str
    since: int
    """When it first asked."""
    until: int = 0
    invocation: str = ""
    """Tells attempts and offers apart. For a hold that was taken again: the claimant of its block's first."""

    def has_expired(self, now_ms: int) -> bool:
        return self.use == Use.ATTEMPT and self.until <= now_ms


Stack = tuple[Holder, ...]
"""One place: its holder, and then each that has borrowed it from the one before. Only the last may use it."""


class Places(Row, discriminator="places"):
    """It is either due, so that a sweep checks it, or has a TTL. Holders are named, never counted."""

    written_format = 2

    limit = optional(UnicodeAttribute(attr_name="name"))
    workflow = optional(UnicodeAttribute())
    key = UnicodeAttribute()
    """As it is shown: a long one is cut short."""
    holders = EntriesAttribute(default=dict)
    """By each taken place's id, its `Stack` as JSON. A write changes one entry, so writers rarely clash."""
    lines = EntriesAttribute(default=dict)
    """For each line that may have waiters, a value that is new with each that joins."""
    began_us = optional(IntegerAttribute())
    """For a rate: the latest start time that was given out, in microseconds."""
    paused_until = optional(IntegerAttribute())
    last_activity_at = optional(IntegerAttribute(attr_name="stirred_at"))
    """When a waiter last joined or was woken. The longer ago, the less often the row is checked."""
    check_message_at = optional(IntegerAttribute(attr_name="rings_at"))
    """When the latest message that asks for a check arrives."""
    newest_run = optional(UnicodeAttribute())
    """For a workflow: the run that a new start may be merged into, or skipped for."""

    @classmethod
    def new(cls, tenant: str, target: Target, now_ms: int, *, pk: str | None = None) -> "Places":
        key = bounds.printable(target.key, bounds.NAME_CHARACTERS)
        row = cls(pk or target.pk(tenant), PLACES, key=key, ttl=ttl_at(now_ms + DAY))
        if target.of_workflow:
            row.workflow = target.name
        else:
            row.limit = target.name
            listings.enter(row, listing(tenant, target.name), row.order(waiting=False))
        return row

    @property
    def stacks(self) -> dict[str, Stack]:
        return {place: _stack(text) for place, text in self.holders.items()}

    def everyone(self) -> Iterator[tuple[str, Holder]]:
        return ((place, holder) for place, stack in self.stacks.items() for holder in stack)

    def offered_to(self) -> list[str]:
        return [holder.claimant for _, holder in self.everyone() if holder.use == Use.OFFER]

    def order(self, *, waiting: bool) -> str:
        """In its limit's listing, the keys that have waiters come first."""
        return f"{int(not waiting)}{self.pk.rpartition('/')[2]}"

    def listed(self, *, waiting: bool) -> list[Action]:
        return [Row.list_order.set(self.order(waiting=waiting))] if self.list_order else []

    def due_by(self, at_ms: int) -> tuple[list[Action], Condition]:
        """Have a sweep check it no later than this."""
        if self.due_at is not None and self.due_at <= at_ms:
            return [], Row.due_at <= at_ms
        return [*due.at(self, Lane.LIMIT, at_ms), Row.ttl.remove()], Row.due_at.does_not_exist() | (
            Row.due_at > at_ms
        )

    def kept_until(self, at_ms: int) -> tuple[list[Action], Condition]:
        """Keep TTL from deleting it before this."""
        if self.ttl is None:
            return [], Row.due_at.exists()
        ttl = ttl_at(at_ms + DAY)
        return ([Row.ttl.set(ttl)], Row.ttl <= ttl) if self.ttl < ttl else ([], Row.ttl.exists())


class Waiter(Row, discriminator="limit-waiter"):
    """Points to a claimant's row, which alone says whether it still waits."""

    written_format = 2

    claimant = UnicodeAttribute()
    since = IntegerAttribute()
    lenders = optional(UnicodeSetAttribute())

    @classmethod
    def of(cls, pk: str, line: str, claimant: str, since: int) -> "Waiter":
        return cls(pk, f"wait/{line}/{since:014d}/{claimant}", claimant=claimant, since=since)


def waiters(pk: str, line: str = "", *, page_size: int | None = None) -> Iterator[Waiter]:
    """Those of one line, oldest first, or of all."""
    return Waiter.partition(pk, f"wait/{line}/" if line else "wait/", page_size=page_size)


def restack(
    place: str, old: Stack, new: Stack, concurrency: int | None = None
) -> tuple[list[Action], Condition]:
    """The write that changes one place. A new one is given only while there are fewer than `concurrency`."""
    entry = Places.holders.entry(place)
    actions: list[Action] = [entry.set(stored(new)) if new else entry.remove()]
    if old:
        return actions, entry == stored(old)
    has_room = Places.holders.count() < (concurrency or bounds.LIMIT_CONCURRENCY)
    return actions, entry.does_not_exist() & has_room


def stored(stack: Stack) -> str:
    return json.dumps(stack, separators=(",", ":"))


def row_of(tenant: str, claimant: str) -> Key:
    instance_id, _, sk = claimant.partition("/")
    return heads.partition_key(tenant, instance_id), sk


def run_of(claimant: str) -> str:
    return claimant.partition("/")[0]


def line_of(lender: str) -> str:
    return jsontext.digest(lender)[:16]


def listing(tenant: str, limit: str) -> str:
    return f"{tenant}/limits/{jsontext.digest(limit)}"


@lru_cache(maxsize=4096)
def _stack(text: str) -> Stack:
    return tuple(Holder(*each) for each in json.loads(text))
