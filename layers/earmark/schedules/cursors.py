"""A schedule's row, whether the code or the API declared it. It is due at its next slot."""

from pynamodb.attributes import BooleanAttribute
from pynamodb.expressions.update import Action

from earmark.messaging.jobs import Job
from earmark.schedules.cron import Timing, missed_slots, next_slot
from earmark.storage import due
from earmark.storage.attributes import IntegerAttribute, optional
from earmark.storage.due import Lane


class Cursor(Job, discriminator="schedule-cursor"):
    """Every slot up to `done_at` is dealt with; of `slot_at`, every target up to the job's position."""

    done_at = IntegerAttribute()
    slot_at = optional(IntegerAttribute())
    """A slot that is still owed, and comes before any that follow `done_at`."""
    removed = optional(BooleanAttribute())
    """It came due while the code did not declare it."""

    def pending_slots(self, timing: Timing, now_ms: int) -> list[int]:
        missed = missed_slots(timing, self.done_at, now_ms)
        return [self.slot_at, *(at for at in missed if at > self.slot_at)] if self.slot_at else missed

    def wait_for_slot(self, timing: Timing) -> None:
        """Make a row that is not stored yet due at its next slot."""
        if at_ms := self.slot_at or next_slot(timing, self.done_at):
            due.enter(self, Lane.SCHEDULE, at_ms)

    def done_up_to(self, timing: Timing, done_at: int) -> list[Action]:
        at_ms = next_slot(timing, done_at)
        return [Cursor.done_at.set(done_at), *(due.at(self, Lane.SCHEDULE, at_ms) if at_ms else due.never())]
