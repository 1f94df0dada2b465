"""The rows of a run's journal: one for each durable operation. One that waits is a bookmark."""

import re
from enum import StrEnum
from typing import Any

from pynamodb.attributes import BooleanAttribute, UnicodeAttribute, UnicodeSetAttribute

from earmark.core import bounds
from earmark.runs import heads
from earmark.storage import payloads
from earmark.storage.attributes import EnumAttribute, IntegerAttribute, optional
from earmark.storage.rows import Key, Row

PREFIX = "op/"

_TASK_ID = re.compile(rf"({bounds.ID_PATTERN})\.([0-9a-f]{{13,28}})([0-9a-f]{{24}})")


class BookmarkKind(StrEnum):
    """The kinds of operation that are closed from outside their worker. `workflows/operations/` has all."""

    STEP = "step"
    TASK = "task"
    EVENT = "event"
    TIMER = "timer"
    CHILD = "child"


class State(StrEnum):
    OPEN = "open"
    READY = "ready"
    """A step whose pause is over."""
    RUNNING = "running"
    """A step whose attempt has lasted a second, or was counted first in case it kills its function.

    Or a hold that has its place.
    """
    COMPLETED = "completed"
    FAILED = "failed"
    TIMED_OUT = "timedOut"
    CANCELLED = "cancelled"


NOT_CLOSED = (State.OPEN, State.READY, State.RUNNING)


class Operation(Row, discriminator="op"):
    """The sort key is "op/incarnation/key"; the key is a hash of scope, kind, name and occurrence."""

    kind = UnicodeAttribute(attr_name="k")
    name = UnicodeAttribute()
    scope = optional(UnicodeAttribute())
    branch = optional(UnicodeAttribute(attr_name="br"))
    """The path of the branch or item that made it. Positions are counted for each."""
    position = IntegerAttribute(attr_name="n")
    arguments_digest = optional(UnicodeAttribute(attr_name="ad"))
    given_digests = optional(UnicodeAttribute(attr_name="gd"))
    """For each argument by name, digests of what the caller gave. JSON."""
    state = EnumAttribute(State, attr_name="s")
    payload = payloads.attribute("in")
    result = payloads.attribute("out")
    """The value, or after a failure its `type` and `message`."""
    result_digest = optional(UnicodeAttribute(attr_name="rd"))
    created_at = IntegerAttribute(attr_name="ca")
    closed_at = optional(IntegerAttribute(attr_name="fa"))
    ended_in = optional(IntegerAttribute())
    """The run's count of retries when its end cancelled this, or was caused by it. A retry redoes it."""
    stopped_by = optional(UnicodeAttribute())
    """If it was cancelled along with its branch: the run's count of retries, and the stopped path."""

    # Bookmarks.
    deadline = optional(IntegerAttribute(attr_name="dl"))
    """The earlier of `expires_at` and the next heartbeat; for a step, the end of its pause."""
    expires_at = optional(IntegerAttribute(attr_name="ex"))
    heartbeat_ms = optional(IntegerAttribute(attr_name="hb"))
    quiet = optional(BooleanAttribute())
    """The run is not blocked on this one, so completing it wakes nobody."""
    correlation_id = optional(UnicodeAttribute(attr_name="corr"))
    type_digest = optional(UnicodeAttribute(attr_name="td"))
    """Stands for an event wait's `returns`, unless that is Any."""
    registered = optional(BooleanAttribute(attr_name="armed"))
    """An event wait is entered in its mailboxes, and has looked there for kept events. Or a step or a
    hold has joined its limit's line."""
    grouped = optional(BooleanAttribute())
    """It is one of many waits of its name in its run. See `mailboxes.waiter_keys`."""
    offered = optional(UnicodeAttribute())
    """The sort key of the first event that awaits the worker's verdict. It holds off a timeout."""
    event_id = optional(UnicodeAttribute())
    event_sent_at = optional(IntegerAttribute())
    signalled = optional(BooleanAttribute())
    child_id = optional(UnicodeAttribute(attr_name="child"))
    detached = optional(BooleanAttribute())
    compensated = optional(BooleanAttribute())
    """The child has been told that this run has made up for its fault."""
    closed_by = optional(UnicodeAttribute(attr_name="by"))
    """Who answered a task, as the caller stated it."""
    closed_by_key = optional(UnicodeAttribute(attr_name="key"))
    """The id of the API key that answered a task. A task's token has none."""

    # Steps.
    attempts = optional(IntegerAttribute(attr_name="at"))
    failures = payloads.attribute("fails")
    """The latest failed attempts, for people to read."""
    shared = optional(BooleanAttribute())
    """It is running beside other steps, so a crash need not be its own."""
    gate = optional(UnicodeAttribute())
    past_gates = optional(UnicodeSetAttribute())
    """Where the step was parked before. Its waiters there stay until it has ended."""

    first_attempt_at = optional(IntegerAttribute())
    """Only if it had to wait for a limit before that."""
    suspect = optional(BooleanAttribute())
    """It may have killed a worker, and has had to wait for a limit since."""

    # Steps that wait for a limit, and holds.
    waits_at = optional(UnicodeAttribute())
    """The limit's partition. A hold keeps it while it has its place."""
    asked_at = optional(IntegerAttribute())
    limit = optional(UnicodeAttribute())
    limit_key = optional(UnicodeAttribute())

    # Commit markers, of the commands that left when it was created and when it was cancelled.
    marker = optional(UnicodeAttribute(attr_name="m"))
    cancel_marker = optional(UnicodeAttribute(attr_name="cm"))

    @property
    def incarnation(self) -> str:
        return self.sk.split("/")[1]

    @property
    def key(self) -> str:
        return self.sk.split("/")[2]

    @property
    def instance_id(self) -> str:
        return heads.instance_id_of(self.pk)

    @property
    def id(self) -> str:
        """Says where the row is, so a completion needs no index. For a task, it is the task id."""
        return f"{self.instance_id}.{self.incarnation}{self.key}"

    @property
    def closed(self) -> bool:
        return self.state not in NOT_CLOSED

    @property
    def label(self) -> str:
        return f"{self.kind} {self.name!r}" + (f" in scope {self.scope!r}" if self.scope else "")

    @property
    def limit_label(self) -> str:
        return f"limit {self.limit!r}" + (f" (key {self.limit_key!r})" if self.limit_key else "")

    def is_set_aside(self, retries: int) -> bool:
        """Whether a retry of the run has put a new row in its place."""
        return self.ended_in is not None and self.ended_in < retries

    def was_stopped(self, retries: int) -> bool:
        return self.stopped_by is not None and self.stopped_by.startswith(f"{retries} ")

    def is_joining(self, limit_pk: str) -> bool:
        """Whether it is stored as waiting at that limit, and may not be in its line yet.

        Such a row is not written again, or rival workers could keep undoing each other's `registered`.
        """
        return self.state is State.OPEN and self.waits_at == limit_pk and not self.registered

    def overdue(self, now_ms: int) -> bool:
        return self.state is State.OPEN and self.deadline is not None and self.deadline <= now_ms

    def store(self, value: Any) -> bytes:
        return payloads.store(self.pk, value, folder=self.incarnation)


def sort_key(incarnation: str, key: str) -> str:
    return f"{PREFIX}{incarnation}/{key}"


def locate(tenant: str, operation_id: str) -> Key | None:
    match = _TASK_ID.fullmatch(operation_id)
    return (heads.partition_key(tenant, match[1]), sort_key(match[2], match[3])) if match else None


def of_run(head: heads.Head) -> list[Operation]:
    """The current journal, in order."""
    rows = Operation.partition(head.pk, sort_key(head.incarnation, ""))
    return sorted(rows, key=lambda row: (row.position, row.created_at, row.sk))
