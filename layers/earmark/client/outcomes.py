"""What the client makes of an answer to a task, and of a wait that gave no result."""

from typing import Literal

from earmark.api import wire
from earmark.api.wire_talk import RequestStatus
from earmark.core.errors import EarmarkError

Outcome = Literal[
    "accepted", "duplicate", "conflict", "expired", "cancelled", "not_found", "invalid", "too_large"
]

_WHY_NO_REPLY = {
    "Pending": "The run has yet to reply, and still may.",
    "Unanswered": "The run ended or restarted without a reply.",
}


class Receipt(wire.Model):
    """The outcome of answering a task. After `invalid` or `too_large`, the task is still open."""

    outcome: Outcome
    detail: str | None = None

    @property
    def ok(self) -> bool:
        """The task has this answer, whether from this call or from an earlier one."""
        return self.outcome in ("accepted", "duplicate")

    def __bool__(self) -> bool:
        return self.ok


class StillRunning(EarmarkError):
    """`Client.wait` timed out. The run itself continues."""

    def __init__(self, instance: wire.Instance, waited_seconds: float) -> None:
        waits = f" It waits for: {instance.bookmarks[0].waiting_for}" if instance.bookmarks else ""
        super().__init__(
            f"Run {instance.id} is still {instance.sub_status} after {waited_seconds:g}s.{waits}"
        )
        self.instance = instance


class NoReply(EarmarkError):
    """A request has no result. Its `state` is `Rejected`, `Unanswered`, or after a timeout `Pending`."""

    def __init__(self, request: RequestStatus) -> None:
        why = request.error.message if request.error else _WHY_NO_REPLY.get(request.state)
        super().__init__(f"The request {request.request_id} is {request.state}: {why}")
        self.request, self.state = request, request.state
