"""What travels on the queues. The rows behind a message are due already, so losing one only delays them."""

import re
from typing import Any, Literal

from pydantic import BaseModel, Field

from earmark.core import bounds
from earmark.storage.rows import Key, tenant_of

FORMAT = 3

_SUBJECT = re.compile(rf'"pk":\s*"({bounds.ID_PATTERN}/[^"]+)"|"tenant":\s*"({bounds.ID_PATTERN})"')


class _Message(BaseModel, frozen=True, defer_build=True):
    v: Literal[3] = 3


class _AboutPartition(_Message, frozen=True):
    pk: str = Field(pattern=r"^[^/]+/.+", max_length=1024)
    request_id: str | None = None

    @property
    def tenant(self) -> str:
        return tenant_of(self.pk)


class Wake(_AboutPartition, frozen=True):
    """Replay the run in partition `pk`. On the FIFO queue, in a group of the run's own."""

    type: Literal["wake"] = "wake"
    resent: bool = False
    cause: str | None = None
    """The sort key of the row behind it, if it is worth a read to see whether that is still due."""
    due_at: int | None = None
    """When the row behind it is due. Without this it cannot be set aside."""
    fed: bool | None = None
    """It was set aside, and comes from its tenant's backlog."""


class Feed(_Message, frozen=True):
    """Send the next wakes of a tenant's backlog. On the FIFO queue, in a group of the backlog's own."""

    type: Literal["feed"] = "feed"
    tenant: str
    write_id: str
    """The backlog's. Once that has changed, another feed has taken this one's place."""


class Notice(_AboutPartition, frozen=True):
    """Process one row: a deadline, an outbox item or an event. On the standard queue."""

    type: Literal["notice"] = "notice"
    sk: str = Field(min_length=1, max_length=1024)


class Page(_Message, frozen=True):
    """Process those of some rows of one tenant that are due in a lane. On the standard queue."""

    type: Literal["page"] = "page"
    tenant: str
    lane: str
    rows: list[Key]
    at: int
    """When the rows will all be due."""


Message = Wake | Feed | Notice | Page

_ON_WAKE_QUEUE: dict[str, type[Message]] = {"wake": Wake, "feed": Feed}
_ON_DELIVERY_QUEUE: dict[str, type[Message]] = {"notice": Notice, "page": Page}


def parse(fields: dict[str, Any], *, ordered: bool) -> Message:
    """A message of this format from the FIFO queue, if `ordered`, or the other. Else a ValueError."""
    types = _ON_WAKE_QUEUE if ordered else _ON_DELIVERY_QUEUE
    if (name := str(fields.get("type"))) not in types:
        raise ValueError("The queue carries no message of this type.")
    return types[name].model_validate(fields)


def subject_of(body: str) -> str | None:
    """The partition that a message is about, or else its tenant. The body need not be readable as JSON."""
    found = _SUBJECT.search(body)
    return (found[1] or found[2]) if found else None
