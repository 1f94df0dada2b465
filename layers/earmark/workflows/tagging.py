"""`ctx.tag`. It is no operation: the head says which tags the run has, and a replay changes none of them."""

from typing import TYPE_CHECKING

from earmark.core import bounds
from earmark.runs import tags, transitions
from earmark.workflows.outcomes import Halt, Yielded

if TYPE_CHECKING:
    from earmark.workflows.replay import Replay


class Tagger:
    def __init__(self, replay: "Replay") -> None:
        self._replay = replay
        self._had = set(replay.head.tags or ())

    def set(self, name: str, value: str) -> None:
        """A replayed call counts only if the run lacked that tag, as it does once new code adds the call."""
        replay, head = self._replay, self._replay.head
        name, value = bounds.check_tag(name, value)
        values = tags.check_tags((head.tags or {}) | {name: value})
        if values == head.tags or (replay.replaying and name in self._had):
            return
        if replay.dry:
            head.tags = values
            return
        rows = tags.sort_keys(head)
        if not transitions.set_tags(head, values, replay.journal.head_unchanged):
            raise Halt(Yielded())
        replay.journal.version = head.write_id
        tags.index(head, rows)
