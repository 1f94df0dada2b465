"""Outbox items, and the commit markers that decide whether they count.

A command is staged as an item first. It counts once its owner, an operation's row, is written
with the item's marker. That write is the commit, so the hot path needs no transaction.
"""

from collections.abc import Sequence
from enum import Enum, auto

from pynamodb.attributes import BooleanAttribute, UnicodeAttribute

from earmark.core.codec.encoded import Encoded
from earmark.core.runtime import Runtime
from earmark.outbox.commands import Command, encode
from earmark.runs.operations import Operation
from earmark.storage import due, payloads
from earmark.storage.attributes import IntegerAttribute, optional
from earmark.storage.due import Lane
from earmark.storage.rows import Row

PREFIX = "out/"


class Item(Row, discriminator="outbox-item"):
    """A command that is waiting to be delivered. It is in its owner's partition, or in one of its own."""

    kind = optional(UnicodeAttribute(attr_name="k"))
    command = payloads.attribute("in")
    owner_sk = optional(UnicodeAttribute(attr_name="owner"))
    marker = optional(UnicodeAttribute(attr_name="m"))
    on_cancel = optional(BooleanAttribute())
    """It is committed by the write that cancels its owner, not by the one that creates it."""
    created_at = IntegerAttribute(attr_name="ca")
    attempts = IntegerAttribute(attr_name="at", default=0)
    retry_at = optional(IntegerAttribute())
    reason = optional(UnicodeAttribute())
    detail = optional(UnicodeAttribute())
    given_up = optional(BooleanAttribute())
    trace = optional(UnicodeAttribute())


class CommitStatus(Enum):
    COMMITTED = auto()
    UNDECIDED = auto()
    """Its committer may be about to write, or may have died."""
    ORPHAN = auto()


def commit_status(item: Item, owner: Operation | None) -> CommitStatus:
    if item.owner_sk is None:
        return CommitStatus.COMMITTED
    if owner is None or (item.on_cancel and not owner.closed):
        return CommitStatus.UNDECIDED
    marker = owner.cancel_marker if item.on_cancel else owner.marker
    return CommitStatus.COMMITTED if marker == item.marker else CommitStatus.ORPHAN


def owner_of(item: Item) -> Operation | None:
    return Operation.find(item.pk, item.owner_sk) if item.owner_sk else None


def stage(
    rt: Runtime, owner: Operation, commands: Sequence[Command], *, on_cancel: bool = False
) -> list[Item]:
    """Store items under one fresh marker, so that no earlier attempt's items can pass for them."""
    marker = rt.new_id()
    items = [
        _item(rt, owner.pk, f"{PREFIX}{marker}.{number}", command, owner.incarnation)
        for number, command in enumerate(commands)
    ]
    for item in items:
        item.owner_sk, item.marker, item.on_cancel = owner.sk, marker, on_cancel or None
        item.put()
    return items


def committed_by(rt: Runtime, owner: Operation, command: Command) -> Item:
    """Store an item for a row that is written already. Neither has a marker, so it counts at once."""
    item = _item(rt, owner.pk, f"{PREFIX}{rt.new_id()}.0", command, owner.incarnation)
    item.owner_sk = owner.sk
    item.put()
    return item


def standalone(rt: Runtime, tenant: str, command: Command | Encoded) -> Item:
    """An item that needs no marker, not yet stored: write it in one transaction with its cause.

    The command may also be as it was stored, which this version need not understand.
    """
    return _item(rt, f"{tenant}/outbox/{rt.new_id(24)}", f"{PREFIX}0", command, "")


def of_run(rt: Runtime, pk: str, command: Command) -> Item:
    """The same in a run's partition, where the purge waits for it and removes any side rows that are left."""
    return _item(rt, pk, f"{PREFIX}{rt.new_id()}.0", command, "")


def remove(item: Item) -> None:
    """Delete an item. The side rows of one that a run owns may be shared, so they go with the run."""
    item.remove()
    if item.owner_sk is None:
        payloads.remove(item.pk, item.command)


def _item(rt: Runtime, pk: str, sk: str, command: Command | Encoded, folder: str) -> Item:
    data = command if isinstance(command, Encoded) else encode(command)
    kind = data.json.get("kind") if isinstance(data.json, dict) else None
    item = Item(
        pk, sk, kind=kind and str(kind), command=payloads.store(pk, data, folder=folder), created_at=rt.now()
    )
    item.trace = rt.catalog.tracer.current()
    due.mark(item, Lane.OUTBOX, rt.resend_at(item.created_at))
    return item
