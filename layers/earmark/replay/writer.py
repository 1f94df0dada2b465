"""Writing ahead: nothing leaves the worker before all that it may depend on is committed.

Entries gather here while the workflow's code runs, and so do *effects*: what the code has asked to be done
outside, such as making a bookmark. What is decided together is then written together.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from pynamodb.expressions.update import Action

from earmark.core.clock import SECOND
from earmark.history import History
from earmark.outbox import delivery, items
from earmark.outbox.commands import Command
from earmark.outbox.items import Item
from earmark.replay.endings import Halt, Yielded
from earmark.runs import entries, interventions
from earmark.runs.entries import Entry
from earmark.runs.heads import Head, RunState
from earmark.runs.journal import Operation, State
from earmark.runtime import Runtime
from earmark.storage.attributes import assign

if TYPE_CHECKING:
    from earmark.replay.streaming import Stream

Effect = Callable[[Runtime], None]

SLOW_MS = SECOND
"""An invocation or an attempt that lasts this long is shown as running."""

_MOST_EFFECTS = 100


class Writer:
    def __init__(self, history: History) -> None:
        self.unwritten: list[Entry] = []
        self.is_urgent = False
        """Something that is unwritten may be depended on."""
        self.write_by_ms: int | None = None
        self.busy_since_ms: int | None = None
        """How far into the invocation it first did something new."""
        self.stream: Stream | None = None
        self._opening_stream = threading.Lock()
        self._history, self._head = history, history.head
        self._changes: dict[str, Action] = {}
        self._effects: deque[Effect] = deque()
        self._commands: list[Command] = []
        self._staged: list[Item] = []
        self._committed: deque[Item] = deque()

    @property
    def is_full(self) -> bool:
        """The effects that wait are as many as one invocation should risk."""
        return len(self._effects) >= _MOST_EFFECTS

    @property
    def has_unwritten_attempts(self) -> bool:
        return any(map(_tells_of_an_attempt, self.unwritten))

    @property
    def unwritten_attempts(self) -> list[Entry]:
        """With the openings of their steps."""
        steps = {entry.key for entry in self.unwritten if _tells_of_an_attempt(entry)}
        return [entry for entry in self.unwritten if entry.key in steps and not _calls_off(entry)]

    @property
    def has_streamed(self) -> bool:
        return bool(self.stream or self._history.log.stream_length)

    def open_stream(self, rt: Runtime) -> "Stream":
        """Any thread may call it."""
        from earmark.replay.streaming import Stream  # Here, so that an app without streams does not load it.

        with self._opening_stream:
            self.stream = self.stream or Stream(rt, self._history)
        return self.stream

    def retract_dead_attempts(self, rt: Runtime) -> None:
        """The append comes first. After it, no worker that may still have one of them can record it."""
        if self._head.open_sources:
            self.commit(rt)
            self._history.log.stream_length = self._head.stream_length or 0
            self.open_stream(rt).retract(sorted(self._head.open_sources or ()))
            self.open_stream(rt).flush()

    def record(self, entry: Entry, *, urgent: bool = True) -> None:
        self._history.journal.add(entry)
        self.unwritten.append(entry)
        self.is_urgent |= urgent

    def supersede(self, operations: Iterable[Operation], retries: int = 0, *, anew: bool = False) -> None:
        keys = list(dict.fromkeys(each.key for each in operations))
        for entry in entries.superseding(keys, retries, anew=anew):
            self.record(entry)

    def record_interventions(self) -> None:
        """But for a redo, which is recorded before a replay begins."""
        for each in interventions.pending(self._head):
            if each.name != interventions.REDO and each.key not in self._history.journal.operations:
                self.record(each, urgent=False)

    def change_head(self, name: str, value: object) -> None:
        self._changes[name], self.is_urgent = assign(getattr(Head, name), value), True

    def after_commit(self, effect: Effect) -> None:
        self._effects.append(effect)

    def send(self, command: Command) -> None:
        """The next append commits it."""
        self._commands.append(command)
        self.after_commit(lambda rt: delivery.after_commit(rt, [self._committed.popleft()]))

    def flush(self, rt: Runtime) -> None:
        """Carry out the effects, in the order of the code. A replay asks again for those that are left."""
        if self._effects:
            self.note_work(rt)
            if self.unwritten or self._changes or self._commands:
                self.commit(rt)
        while self._effects:
            self._effects.popleft()(rt)
            if self._effects and rt.deadline.near:
                raise Halt(Yielded())

    def note_work(self, rt: Runtime) -> None:
        if self.busy_since_ms is None:
            self.busy_since_ms = rt.deadline.elapsed_ms

    def commit_ahead(self, rt: Runtime, *, nearly_last: bool = False) -> None:
        if self.is_urgent:
            self.commit(rt, nearly_last=nearly_last)

    def commit(self, rt: Runtime, *, nearly_last: bool = False) -> None:
        is_slow = rt.deadline.elapsed_ms >= SLOW_MS and not nearly_last
        showing = [Head.state.set(RunState.EXECUTING)] if is_slow else []
        self._append(rt, showing, nearly_last=nearly_last)

    def conclude(
        self, rt: Runtime, actions: Sequence[Action], told: Sequence[Command] = (), **options: bool
    ) -> None:
        """The append that suspends, interrupts or ends the run. A request on the head fails it."""
        with self._announcing(told):
            self._append(rt, actions, unless_requested=True, **options)

    def restart(self, rt: Runtime, actions: Sequence[Action], told: Sequence[Command]) -> None:
        with self._announcing(told):
            if not self._history.log.begin_anew([*actions, *self._pending_head_changes(rt)]):
                raise Halt(Yielded())
            self._written()

    def deliver_the_rest(self, rt: Runtime) -> None:
        """Carry out the effects that waited for the last append."""
        while self._effects:
            self._effects.popleft()(rt)

    def keep_only_attempts(self) -> None:
        """Forget what code that does not fit the journal has asked for. Steps that have run are facts."""
        self.unwritten = self.unwritten_attempts
        self._changes, self._commands, self._effects, self._committed = {}, [], deque(), deque()
        self._history.journal.length = self._history.log.length + len(self.unwritten)
        self._history.journal.seen = min(self._history.journal.seen, self._history.log.length)

    @contextmanager
    def _announcing(self, commands: Sequence[Command]) -> Iterator[None]:
        """They tell of what the block's write does, so if that fails, no later write may commit them."""
        if interventions.has_pending_redo(self._head):  # An append has taken it in, so it fails no write.
            raise Halt(Yielded())
        earlier = list(self._commands)
        for command in commands:
            self.send(command)
        try:
            yield
        except BaseException:
            self._commands, self._staged = earlier, []
            raise

    def _append(self, rt: Runtime, actions: Sequence[Action], **options: bool) -> None:
        log, journal = self._history.log, self._history.journal
        if log.is_lost:
            raise Halt(Yielded())
        self.record_interventions()
        unseen = assign(Head.unseen, journal.length - journal.seen or None)
        changes = [
            *actions,
            *self._pending_head_changes(rt),
            *interventions.removing(self._head, self.unwritten),
            unseen,
        ]
        if not log.append(self.unwritten, changes, **options):
            raise Halt(Yielded())
        self._written()

    def _stage(self, rt: Runtime) -> list[Action]:
        """Store the commands' items. The head has one marker, so the items that still need it go first."""
        if self._commands and not self._staged:
            history = self._history
            for item in history.items:
                items.outlive_marker(item, self._head)
            self._staged = items.stage(rt, self._head, self._commands)
            history.items = [item for item in history.items if not item.vanished] + self._staged
            history.is_only_head = False
        return [Head.marker.set(self._staged[0].marker)] if self._staged else []

    def _pending_head_changes(self, rt: Runtime) -> list[Action]:
        """What the next append changes on the head, whatever its own purpose."""
        if redone := self._redone_sources():
            self.open_stream(rt).retract(redone)
        streamed = self.stream.before_append() if self.stream else []
        return [*self._changes.values(), *self._stage(rt), *streamed]

    def _redone_sources(self) -> list[str]:
        redone = (each for each in self.unwritten if isinstance(each, entries.Superseded) and each.anew)
        outcomes = (self._history.journal.operations[key].outcome for each in redone for key in each.keys)
        return [outcome.source for outcome in outcomes if outcome and outcome.source]

    def _written(self) -> None:
        if self.stream:
            self.stream.after_append()
        self._committed += self._staged
        self.unwritten, self._changes, self._commands, self._staged = [], {}, [], []
        self.is_urgent, self.write_by_ms = False, None


def _tells_of_an_attempt(entry: Entry) -> bool:
    return isinstance(entry, entries.Progress) or (isinstance(entry, entries.Closed) and entry.attempts > 0)


def _calls_off(entry: Entry) -> bool:
    return isinstance(entry, entries.Closed) and entry.state == State.CANCELLED
