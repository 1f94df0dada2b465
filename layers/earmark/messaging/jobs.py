"""Large jobs: work on more items than one invocation has the time or the memory for.

Every large job pages by key, keeps its position in a row, goes on past a failing item, sends its messages
ten to a call, and continues in the delivery function when its time is up. Where its items come from decides
which of two loops runs it:

|               | `sweeps.Tick.sweep`                        | `walk`, here                                  |
|---------------|--------------------------------------------|-----------------------------------------------|
| Its items     | the rows that are due in a lane            | anything with ordered keys                    |
| For example   | timers, outbox items, runs to purge        | a slot's tenants, an event's waiters          |
| Its position  | a row that is done has left the lane       | a key, on the row that stands for the job     |
| An item fails | it is backed off                           | a later pass comes back for it                |
| An item kills | a late row is backed off before it is done | after a kill, each item's position is saved   |
| It spreads    | in pages, side by side                     | from one invocation to the next               |

They nest. A `Job` is a row in a lane, so a sweep finds it again after any crash; and a walk whose items
are slow can store them as rows that are due, to have them done side by side.

To add a job, give its row a lane, sweep that lane in a scheduled function, and name the lane in the
`delivery` handler. Doing an item twice must be harmless.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TypeVar

from pynamodb.attributes import UnicodeAttribute
from pynamodb.expressions.update import Action

from earmark import telemetry
from earmark.core.clock import SECOND
from earmark.messaging import queues
from earmark.messaging.sweeps import Outcome
from earmark.runtime import Runtime
from earmark.storage import due
from earmark.storage.attributes import IntegerAttribute, assign, optional
from earmark.storage.rows import Row

T = TypeVar("T")
Items = Callable[[str], Iterable[tuple[str, T]]]

_FIRST_PAUSE_MS = 2 * SECOND


class Job(Row):
    """A row that is due for as long as its work is unfinished, and holds the position of its walk."""

    position = optional(UnicodeAttribute())
    """The key of the last item that this pass has dealt with."""
    again_after = optional(UnicodeAttribute())
    """The key before this pass's first failure, where the next pass begins. Empty for the very start."""
    passes = optional(IntegerAttribute())
    """How many passes have left an item undone."""


def forget_position() -> list[Action]:
    """For the write that ends a walk, if its row stays."""
    return [Job.position.remove(), Job.again_after.remove(), Job.passes.remove()]


def walk(
    rt: Runtime,
    job: Job,
    items_after: Items[T],
    do: Callable[[T], object],
    *,
    concurrency: int = 1,
    saving: Sequence[Action] = (),
) -> Outcome:
    """Call `do` for each item that `job` has yet to do. `items_after(key)` gives keys and items, in order.

    DELIVERED: all are done, and the caller now removes the row or moves it on. One page costs no write.
    DEFERRED: another invocation goes on, as time ran out or the row changed.
    FAILED: all but those that raised are done. The row is due again after a pause, for another pass.

    Saving the position is a change of `job`, with the actions `saving`, if this copy of it is current.
    """
    lane = due.lane_of(job)
    assert lane, "A job is due until it is done."
    position, again_after = job.position or "", job.again_after
    # The last invocation saved nothing, or this pass begins at a failure: the first page may hold a killer.
    items_to_save_singly = queues.PAGE_ROWS if job.resends or job.passes else 0

    def save(position: str, again_after: str | None, at_ms: int, *actions: Action) -> bool:
        positions = assign(Job.position, position or None), assign(Job.again_after, again_after)
        return job.change([*positions, *due.at(job, lane, at_ms), *actions, *saving], job.unchanged)

    def attempt(entry: tuple[str, T]) -> bool:
        try:
            do(entry[1])
        except Exception as error:
            telemetry.log_failure("an item of a job failed, and is left for the next pass", error)
            return False
        return True

    entries, unsaved, begun = iter(items_after(position)), 0, False
    with queues.batching(rt):
        while group := list(islice(entries, 1 if items_to_save_singly else concurrency)):
            if begun and rt.deadline.near:
                if save(position, again_after, rt.now()):
                    queues.hand_over(rt, lane, [due.hit_for(job)])
                return Outcome.DEFERRED
            if items_to_save_singly:
                # Stored as if it had failed, so that if it kills this invocation the next goes on behind it.
                before = position if again_after is None else again_after
                ours = save(group[0][0], before, rt.resend_at())
                items_to_save_singly, unsaved = items_to_save_singly - 1, 0
            elif unsaved >= queues.PAGE_ROWS:
                ours, unsaved = save(position, again_after, rt.resend_at()), 0
            else:
                ours = True
            if not ours:
                return Outcome.DEFERRED
            for (key, _), done in zip(group, rt.concurrently(attempt, group, concurrency), strict=True):
                if again_after is None and not done:
                    again_after = position
                position = key
            unsaved, begun = unsaved + len(group), True
    if again_after is None:
        return Outcome.DELIVERED
    passes = job.passes or 0
    pause_ms = due.pause_ms(_FIRST_PAUSE_MS, passes)
    saved = save(again_after, None, rt.now() + pause_ms, Job.passes.set(passes + 1))
    if saved and pause_ms < rt.settings.tick_seconds * SECOND:
        queues.hand_over(rt, lane, [due.hit_for(job)])
    return Outcome.FAILED
