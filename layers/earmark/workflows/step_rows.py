"""The writes to a step's row. It is first stored by whichever comes first, so a quick step takes one."""

from typing import Any

from earmark.bookmarks import closing, mailboxes, timers
from earmark.core.codec.encoded import Encoded
from earmark.core.failures import Failure, failure
from earmark.runs.operations import Operation, State
from earmark.storage import due
from earmark.storage.attributes import assign
from earmark.storage.due import Lane
from earmark.workflows.outcomes import Halt, Yielded
from earmark.workflows.replay import Replay, Site

_FAILURES_KEPT = 10
_TRIES = 5
_OF_ONE_STATE = ("deadline", "gate", "shared", "suspect", "waits_at", "asked_at", "registered")
_CANCELLED = failure("Cancelled", "The step was cancelled.")


class StepRow:
    def __init__(self, replay: Replay, site: Site) -> None:
        self.row = site.row or replay.row_for(site, State.READY, attempts=0)
        self.stopped_by: str | None = None
        """Set if its branch was stopped while an attempt was under way. That attempt is then its last."""
        self.first_attempt_at = (
            None
            if site.row is None
            else (site.row.first_attempt_at if site.row.limit else site.row.created_at)
        )
        self._replay, self._site = replay, site

    def last_crashed(self) -> bool:
        return any(entry["type"] == "Crashed" for entry in self._history()[-1:])

    def complete(self, attempts: int, result: Encoded) -> bool:
        """A result is worth more than whatever else a rival worker has written, short of closing the step."""
        stored = self._replay.store(self.row, result)
        for _ in range(_TRIES):
            if self.row.closed:
                break
            if self.write(State.COMPLETED, attempts=attempts, result=stored):
                return True
        return False

    def fail(self, attempts: int, error: Failure, pause_ms: int | None) -> None:
        """Record a failed attempt. Without a pause, it is the step's last."""
        history = [*self._history(), {"attempt": attempts, "at": self._replay.rt.now(), **error}]
        fields = {"attempts": attempts, "failures": self.row.store(history[-_FAILURES_KEPT:])}
        if pause_ms is None:
            self._end_attempt(State.FAILED, result=self.row.store(error), **fields)
        else:
            self.pause(pause_ms, **fields)

    def pause(self, delay_ms: int, **fields: Any) -> None:
        if delay_ms == 0:
            self._end_attempt(State.READY, **fields)
        elif self._end_attempt(State.OPEN, deadline=self._replay.rt.now() + delay_ms, **fields):
            timers.notify_at_deadline(self._replay.rt, self.row)

    def park(self, attempts: int, gate: str, until_ms: int | None) -> bool:
        if parked := self._end_attempt(State.OPEN, attempts=attempts, gate=gate, deadline=until_ms):
            mailboxes.enter(self.row)
            timers.notify_at_deadline(self._replay.rt, self.row)
        return parked

    def wait_for_limit(self, where: dict[str, Any], until_ms: int | None, *, suspect: bool) -> bool:
        """An attempt that shared its worker's death is still not counted, and the step is still a suspect."""
        attempts = (self.row.attempts or 0) - (self.row.state is State.RUNNING)
        fields = where | {"format": 2, "attempts": attempts, "deadline": until_ms, "suspect": suspect or None}
        says_so = self.row.is_joining(where["waits_at"]) and bool(self.row.suspect) >= suspect
        if parked := says_so or self.write(State.OPEN, **fields):
            timers.notify_at_deadline(self._replay.rt, self.row)
        return parked

    def cancel(self) -> None:
        while not self.row.closed:
            self.write(State.CANCELLED, result=self.row.store(_CANCELLED))

    def write(self, state: State, **fields: Any) -> bool:
        """Store the step's state. False if another writer was first, whose row this copy then shows."""
        row, replay = self.row, self._replay
        fields = dict.fromkeys(_OF_ONE_STATE) | fields | {"state": state}
        fields |= {"first_attempt_at": self.first_attempt_at} if row.limit or "limit" in fields else {}
        if state in (State.COMPLETED, State.FAILED, State.CANCELLED):
            fields["closed_at"] = replay.rt.now()
        if self._site.row is None:
            return self._create(fields)
        if row.gate and row.gate != fields["gate"]:
            fields["past_gates"] = {row.gate, *(row.past_gates or ())}
        actions = [assign(getattr(Operation, name), value) for name, value in fields.items()]
        if fields["deadline"]:
            actions += due.at(row, Lane.TIMER, fields["deadline"])
        elif row.state is State.OPEN:
            # Nothing woke the run for this step. A rival may have cleared the need behind this invocation.
            actions += closing.needs_wake(replay.rt, row)
            replay.journal.add_need(row)
        won = row.change(actions, row.unchanged)
        if row.vanished:
            raise Halt(Yielded())
        if won:
            mailboxes.withdraw(row)
        return won

    def _create(self, fields: dict[str, Any]) -> bool:
        """The copy is changed only once the write has ended, since one that raised may not have happened."""
        stored = Operation(**self.row.attribute_values | fields)
        if stored.deadline:
            due.mark(stored, Lane.TIMER, stored.deadline)
        created = stored.create()
        self.row.attribute_values = stored.attribute_values
        self._replay.adopt(self._site, self.row)
        return created

    def _end_attempt(self, state: State, **fields: Any) -> bool:
        """It tries again if what was in the way is only the write that showed this attempt as running."""
        if self.stopped_by:
            ending = {} if state is State.FAILED else {"result": self.row.store(_CANCELLED)}
            fields |= ending | {"stopped_by": self.stopped_by, "deadline": None, "gate": None}
            state = State.CANCELLED if ending else state
        was = self.row.state
        won = self.write(state, **fields) or (
            was is not State.RUNNING and self.row.state is State.RUNNING and self.write(state, **fields)
        )
        return won and not self.stopped_by

    def _history(self) -> list[Failure]:
        return self._replay.journal.load(self.row.failures) or []
