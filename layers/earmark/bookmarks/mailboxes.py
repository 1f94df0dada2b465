"""Mailboxes: the partitions in which events meet waits, with no index between them.

Each side writes its own row and then reads the other side's, consistently, so at least one of
them sees the other. A wait stands in two mailboxes: that of its name and correlation id, and that
of its run and name, where signals arrive. Requests have a mailbox apart, so that no signal passes for one. A
gate is a mailbox too, in which parked steps stand.
"""

from collections.abc import Iterator
from contextlib import suppress

from pynamodb.attributes import UnicodeAttribute

from earmark.bookmarks.bookmark import Bookmark, Kind
from earmark.runs import heads
from earmark.storage.attributes import IntegerAttribute, optional
from earmark.storage.rows import FAILED_CALL, Key, Row
from earmark.values import jsontext

WAITERS, AFTER_WAITERS = "wait/", "wait0"
_GROUPED = "wait/~"


class Waiter(Row, discriminator="waiter"):
    """Points to a bookmark, which alone says whether it is still open."""

    run_pk = UnicodeAttribute()
    bookmark_sk = UnicodeAttribute()
    deadline = optional(IntegerAttribute())

    @property
    def group(self) -> str | None:
        return self.sk.rpartition("/")[0] if self.sk.startswith(_GROUPED) else None

    @property
    def since(self) -> int:
        return int(self.sk.split("/")[2 if self.group else 1][:14])


def with_id(tenant: str, mailbox_id: str) -> str:
    return f"{tenant}/mailbox/{mailbox_id}"


def for_event(tenant: str, name: str, correlation_id: str | None) -> str:
    return with_id(tenant, jsontext.digest(name, correlation_id))


def for_signal(tenant: str, instance_id: str, nonce: str, name: str) -> str:
    return with_id(tenant, jsontext.digest(instance_id, nonce, name))


def for_request(tenant: str, instance_id: str, nonce: str, name: str) -> str:
    return with_id(tenant, jsontext.digest(instance_id, nonce, name, Kind.REQUEST))


def for_gate(tenant: str, gate: str) -> str:
    return f"{tenant}/gate/{jsontext.digest(gate)}"


def of_its_run(wait: Bookmark) -> str:
    address = for_request if wait.kind == Kind.REQUEST else for_signal
    return address(wait.tenant, wait.instance_id, wait.incarnation[: heads.NONCE_CHARACTERS], wait.name)


def of(bookmark: Bookmark) -> list[str]:
    if bookmark.kind == Kind.EVENT:
        return [for_event(bookmark.tenant, bookmark.name, bookmark.correlation_id), of_its_run(bookmark)]
    if bookmark.kind == Kind.REQUEST:
        return [of_its_run(bookmark)]
    return [for_gate(bookmark.tenant, bookmark.gate)] if bookmark.gate else []


def waiter_keys(bookmark: Bookmark) -> list[Key]:
    """Those of a run with many waits of one name sort together, so that an event can skip them."""
    sk = f"{WAITERS}{bookmark.created_at:014d}/{bookmark.id}"
    if bookmark.grouped:
        group = f"{_GROUPED}{bookmark.instance_id}.{bookmark.incarnation}"
        sk = f"{group}/{bookmark.created_at:014d}.{bookmark.position:05d}.{bookmark.key}"
    return [(mailbox, sk) for mailbox in of(bookmark)]


def enter(bookmark: Bookmark) -> None:
    for pk, sk in waiter_keys(bookmark):
        Waiter(pk, sk, run_pk=bookmark.pk, bookmark_sk=bookmark.sk, deadline=bookmark.deadline).put()


def withdraw(bookmark: Bookmark) -> None:
    """Remove a closed bookmark's waiters, if possible. Any left go with the next event, or their run."""
    if not bookmark.is_open:
        with suppress(*FAILED_CALL):
            Row.remove_many(waiter_keys(bookmark))


def waiters(mailbox: str) -> Iterator[Waiter]:
    """Oldest first."""
    return Waiter.partition(mailbox, WAITERS)
