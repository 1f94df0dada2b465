"""Mailboxes: the partitions in which events meet waits, with no index between them.

Each side writes its own row and then reads the other side's, consistently, so at least one of
them sees the other. A wait stands in two mailboxes: that of its name and correlation id, and that
of its run and name, where signals arrive.
"""

from collections.abc import Iterator
from contextlib import suppress
from enum import StrEnum

from pynamodb.attributes import BooleanAttribute, UnicodeAttribute

from earmark.core import jsontext
from earmark.core.aws import AWS_ERRORS
from earmark.messaging.jobs import Job
from earmark.runs import heads
from earmark.runs.operations import BookmarkKind, Operation
from earmark.storage import payloads
from earmark.storage.attributes import EnumAttribute, IntegerAttribute, optional
from earmark.storage.rows import Contention, Key, Row

Listed = list[list[str]]
"""The oldest waits of one run in one mailbox: for each, the sort keys of its bookmark and of its waiter."""

_WAITERS, _GROUPED, _AFTER_WAITERS = "wait/", "wait/~", "wait0"
_PAGE = 10
_LISTED_FOR_EACH_GROUP = 4


class Stage(StrEnum):
    FRESH = "fresh"
    ASSIGNED = "assigned"
    """Its targets are frozen, so a second try closes no wait that began after the first."""
    KEPT = "kept"
    REJECTED = "rejected"
    """On its way to the dead letters. No wait takes it any more."""


class QueuedEvent(Job, discriminator="event"):
    """The sort key is "event/time/id", so the oldest comes first."""

    name = UnicodeAttribute()
    correlation_id = optional(UnicodeAttribute(attr_name="corr"))
    instance_id = optional(UnicodeAttribute())
    payload = payloads.attribute("in")
    masks = payloads.attribute("masks")
    """The payload's `shown` mark, by the types of the waits that have refused it."""
    starts = BooleanAttribute()
    only_workflow = optional(UnicodeAttribute())
    """Set on a replay for one `on_event` workflow, when all others have had the event."""
    correlated = optional(BooleanAttribute())
    """An event that was redirected to one run. Unlike a signal, it still needs its correlation id."""
    depth = IntegerAttribute(default=0)
    from_handler = optional(BooleanAttribute())
    trace = optional(UnicodeAttribute())
    stage = EnumAttribute(Stage)
    targets = payloads.attribute("targets")
    """What is `Listed` for each run that was waiting, by the run's partition key."""
    sole_run = optional(UnicodeAttribute())
    """The partition key of its only target, if it starts no workflow either."""
    handed_out = optional(BooleanAttribute())
    """Every target has had it, or has a claim on it."""
    taken = optional(BooleanAttribute())
    skipped = optional(BooleanAttribute())
    """A workflow's `overlap` dropped it, as it was meant to, so its expiry makes no dead letter."""
    expires_at = optional(IntegerAttribute())
    reason = optional(UnicodeAttribute())
    detail = optional(UnicodeAttribute())

    guard: "QueuedEvent | None" = None
    """For a large event that is not stored yet: the row that owns its side rows until it is."""

    @property
    def id(self) -> str:
        return self.sk.rpartition("/")[2]

    @property
    def mailbox_id(self) -> str:
        return self.pk.rpartition("/")[2]

    @property
    def sent_at(self) -> int:
        return int(self.sk.split("/")[1])

    def in_time_for(self, deadline: int | None) -> bool:
        """Whether it was sent by the deadline. A late match, after an outage, must not time a wait out."""
        return deadline is None or self.sent_at <= deadline

    def suits(self, wait: Operation) -> bool:
        """Whether a wait in its mailbox may take it, leaving its type aside."""
        expired = self.stage is Stage.KEPT and (self.expires_at or 0) <= wait.created_at
        correlated = not self.correlated or self.correlation_id == wait.correlation_id
        return correlated and self.in_time_for(wait.deadline) and not (expired and not self.instance_id)


class Waiter(Row, discriminator="waiter"):
    """Points to a bookmark, which alone says whether it is still open."""

    run_pk = UnicodeAttribute()
    bookmark_sk = UnicodeAttribute()
    deadline = optional(IntegerAttribute())


def with_id(tenant: str, mailbox_id: str) -> str:
    return f"{tenant}/mailbox/{mailbox_id}"


def for_event(tenant: str, name: str, correlation_id: str | None) -> str:
    return with_id(tenant, jsontext.digest(name, correlation_id))


def for_signal(tenant: str, instance_id: str, nonce: str, name: str) -> str:
    return with_id(tenant, jsontext.digest(instance_id, nonce, name))


def for_gate(tenant: str, gate: str) -> str:
    return f"{tenant}/gate/{jsontext.digest(gate)}"


def of(bookmark: Operation) -> list[str]:
    tenant, nonce = bookmark.tenant, bookmark.incarnation[: heads.NONCE_CHARACTERS]
    if bookmark.kind == BookmarkKind.EVENT:
        return [
            for_event(tenant, bookmark.name, bookmark.correlation_id),
            for_signal(tenant, bookmark.instance_id, nonce, bookmark.name),
        ]
    gates = {bookmark.gate, *(bookmark.past_gates or ())}
    return [for_gate(tenant, gate) for gate in sorted(filter(None, gates))]


def waiter_keys(bookmark: Operation) -> list[Key]:
    """Those of a run with many waits of one name sort together, so that an event can skip them."""
    sk = f"{_WAITERS}{bookmark.created_at:014d}/{bookmark.id}"
    if bookmark.grouped:
        group = f"{_GROUPED}{bookmark.instance_id}.{bookmark.incarnation}"
        sk = f"{group}/{bookmark.created_at:014d}.{bookmark.position:05d}.{bookmark.key}"
    return [(mailbox, sk) for mailbox in of(bookmark)]


def enter(bookmark: Operation) -> None:
    for pk, sk in waiter_keys(bookmark):
        Waiter(pk, sk, run_pk=bookmark.pk, bookmark_sk=bookmark.sk, deadline=bookmark.deadline).put()


def withdraw(bookmark: Operation) -> None:
    """Remove a closed bookmark's waiters, if possible. One that stays goes with the next event, or its run.

    A step that has not ended may park again, and a slow removal would then take its new waiter.
    """
    if bookmark.closed or bookmark.vanished:
        with suppress(*AWS_ERRORS, Contention):
            Row.remove_many(waiter_keys(bookmark))


def waiters(mailbox: str) -> Iterator[Waiter]:
    """Oldest first."""
    return Waiter.partition(mailbox, _WAITERS)


def waiting_runs(event: QueuedEvent) -> dict[str, Listed]:
    """The runs that have a wait which the event is in time for. It reads few waiters of each."""
    runs: dict[str, Listed] = {}
    after, limit, group, listed = _WAITERS, 2 * _PAGE, None, 0
    while True:
        page, more = _waiters_between(event.pk, after, _AFTER_WAITERS, limit)
        for waiter in page:
            if group != (group := _group_of(waiter.sk)):
                listed = 0
            if event.in_time_for(waiter.deadline) and (not group or listed < _LISTED_FOR_EACH_GROUP):
                runs.setdefault(waiter.run_pk, []).append([waiter.bookmark_sk, waiter.sk])
                listed += 1
        if not more:
            return runs
        if group and listed == _LISTED_FOR_EACH_GROUP:
            after, limit = f"{group}0", _PAGE
        else:
            after, limit = f"{page[-1].sk}!", min(4 * limit, 2000)


def waits_of(mailbox: str, run_pk: str, listed: Listed) -> Iterator[tuple[str, Operation]]:
    """The listed waits, then the rest of their group, each after its waiter's sort key. Some have closed."""
    while listed:
        for bookmark_sk, waiter_sk in listed:
            wait = Operation.find(run_pk, bookmark_sk)
            if wait:
                yield waiter_sk, wait
            if wait is None or not is_open(wait):
                Row.remove_many([(mailbox, waiter_sk)])
        last = listed[-1][1]
        group = _group_of(last)
        rest = _waiters_between(mailbox, f"{last}!", f"{group}0", _PAGE)[0] if group else []
        listed = [[waiter.bookmark_sk, waiter.sk] for waiter in rest]


def is_open(wait: Operation) -> bool:
    return not (wait.vanished or wait.closed)


def queued(mailbox: str) -> Iterator[QueuedEvent]:
    """Oldest first."""
    return QueuedEvent.partition(mailbox, "event/", page_size=_PAGE)


def kept(mailbox: str) -> Iterator[QueuedEvent]:
    return (event for event in queued(mailbox) if event.stage is Stage.KEPT)


def _group_of(waiter_sk: str) -> str | None:
    return waiter_sk.rpartition("/")[0] if waiter_sk.startswith(_GROUPED) else None


def _waiters_between(mailbox: str, first: str, last: str, limit: int) -> tuple[list[Waiter], bool]:
    """One page, and whether more may follow. In a key, "0" sorts right after "/", and "!" before all else."""
    span = Row.sk.between(first, last)
    for page in Row.pages(mailbox, range_key_condition=span, consistent_read=True, limit=limit):
        if page["Items"]:
            return [Waiter.decode(item) for item in page["Items"]], "LastEvaluatedKey" in page
    return [], False
