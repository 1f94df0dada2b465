"""What became of a start."""

from typing import Literal, NamedTuple

from earmark.runs.heads import Head

Outcome = Literal["started", "queued", "merged", "skipped", "duplicate"]


class Started(NamedTuple):
    outcome: Outcome
    head: Head
    """The row that has the request's id: its run's head, or an alias of the run that stands for it."""

    @classmethod
    def earlier(cls, head: Head) -> "Started":
        """The answer to a start whose id is taken."""
        return cls("duplicate" if head.alias_of is None else "skipped" if head.skipped else "merged", head)

    @property
    def instance_id(self) -> str:
        return self.head.alias_of or self.head.id
