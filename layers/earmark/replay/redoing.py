"""While a redo is under way: what becomes of the operations that were recorded before it.

A redone step takes its old outcome's turn, so the replay keeps to its path but for what the new result
changes. An operation that is then given other arguments, or is not reached, is superseded too, if it has done
nothing yet or the operator has named it. Otherwise it interrupts the run. That leave ends once the replay has
come through all that was recorded, so that no later deploy can use it.
"""

from collections.abc import Callable, Iterable
from typing import NoReturn, cast

from earmark.core import bounds
from earmark.events import replies
from earmark.history import History
from earmark.outbox import cancelling
from earmark.replay.endings import Halt, Interrupted, Yielded
from earmark.replay.writer import Writer
from earmark.runs import entries
from earmark.runs.journal import Operation, State
from earmark.runtime import Runtime


class Redoing:
    def __init__(self, history: History, writer: Writer, unreached: dict[str, Operation]) -> None:
        self._history, self._journal = history, history.journal
        self._writer, self._unreached = writer, unreached
        self._open = [each for each in self._journal.redos if not each.resolved]
        self._may_replace_work = bool(self._open)
        if self._journal.redos:  # A worker may have died before it had done this.
            self._call_off(each for each in self._journal.operations.values() if each.superseded)

    @property
    def is_under_way(self) -> bool:
        return bool(self._open)

    def covers(self, operation: Operation) -> bool:
        return any(operation.position < redo.position for redo in self._open)

    def lets_stand(self, operation: Operation) -> bool:
        """What had been cancelled stays so, whatever its arguments are now."""
        redos = self._journal.redos
        return bool(redos) and operation.position < redos[-1].position and operation.ended_as(State.CANCELLED)

    def is_named(self, operation: Operation) -> bool:
        return _is_named(operation, self._open)

    def replace(self, operation: Operation, how: str) -> None:
        """The code now gives it other arguments.

        A step may have had an attempt that died unrecorded, so without leave it keeps its idempotency key.
        """
        if self._has_acted(operation):
            _require_named_in_repeat(operation, self._open, f"is called with {how}")
        keeps_its_key = isinstance(operation.opening, entries.Step) and not self.is_named(operation)
        self._supersede([operation], anew=not keeps_its_key)

    def check_may_add(self, kind: type[entries.Opening], name: str) -> None:
        """New work may stand in the place of work that was done, which shows only once it is too late."""
        if not (self._may_replace_work and kind.has_effect):
            return
        if any(name in (*asked.steps, *asked.repeat) for asked in map(_asked, self._open)):
            return
        for old in self._relevant(self._unreached.values()):
            if old.opening.has_effect and self._has_acted(old) and not self.is_named(old):
                problem = f"the {kind.tag} {name!r} is new, and may take the place of the {old.label}."
                _interrupt(name, problem, "do it")
        self._may_replace_work = False

    def check_may_try_again(self, step: Operation) -> None:
        """It runs at most once, and has failed. A retry gives leave for that, but a redo alone does not."""
        redos = [] if step.redone else self._since_the_end_of(step)
        failure = self._history.load(step.outcome.value).json if redos and step.outcome else None
        if step.ended_as(State.FAILED) and failure and failure["type"] == "OutcomeUnknown":
            _require_named_in_repeat(step, redos, "would run again, though it may have had its effect.")

    def drop(self, left: Iterable[Operation]) -> None:
        """The code has gone past these without coming to them."""
        dropped = self._relevant(left)
        for operation in dropped:
            if self._has_acted(operation) if operation.opening.has_effect else self._is_unread(operation):
                _require_named_in_repeat(
                    operation, self._open, "is no longer reached.", to="go on without it"
                )
        self._supersede(dropped)

    def end_if_through(self, has_more_ahead: Callable[[], bool]) -> None:
        """Call it when the workflow has been given every outcome that it can be."""
        if self._open and not has_more_ahead():
            left = self._relevant(self._unreached.values())
            if not any(each.original.opening.inserted for each in left):  # Nothing tells where those belong.
                self.end()

    def end(self) -> None:
        self.drop(self._unreached.values())
        for redo in self._open:
            self._writer.record(entries.Resolved(redo.key), urgent=False)
        self._open = []

    def undo_failure(
        self, rt: Runtime | None, decision: Operation, stopped: Iterable[Operation] = ()
    ) -> None:
        """A redone step no longer fails. Take back what its failure decided, and replay anew."""
        if self.covers(decision):
            self._take_back(rt, [decision, *stopped])

    def undo_cancellations(self, rt: Runtime | None, awaited: Iterable[Operation]) -> None:
        """The same for what had been cancelled before a redo, by code or an end that the run now avoids."""
        if cancelled := [each for each in awaited if self._since_the_end_of(each)]:
            for child in (each for each in cancelled if isinstance(each.opening, entries.Child)):
                _require_named_in_repeat(
                    child, self._since_the_end_of(child), "was cancelled, and is now awaited."
                )
            self._take_back(rt, cancelled)

    def _take_back(self, rt: Runtime | None, operations: list[Operation]) -> NoReturn:
        if rt:
            self._writer.supersede(operations)
            self._writer.commit(rt)
        raise Halt(Yielded())

    def _since_the_end_of(self, operation: Operation) -> list[Operation]:
        return [redo for redo in self._journal.redos if operation.outcome_position < redo.position]

    def _relevant(self, operations: Iterable[Operation]) -> list[Operation]:
        """What an earlier deploy left behind before the redone steps is no matter of the redo's."""
        if not self._open:
            return []
        since = min(_asked(redo).since for redo in self._open)
        later = (each for each in operations if each.position >= since and each.matters_to_a_redo)
        return [each for each in later if self.covers(each) and not each.ended_as(State.CANCELLED)]

    def _has_acted(self, operation: Operation) -> bool:
        opening, progress = operation.opening, operation.progress
        if isinstance(opening, entries.Hold):
            return False
        row = self._history.bookmarks.get(operation.key)
        was_tried = isinstance(progress, entries.AttemptBegan) or bool(progress and progress.attempts)
        is_answered = opening.gets_answer and row is not None and row.closed
        return operation.closed or was_tried or is_answered or isinstance(opening, entries.Child)

    def _is_unread(self, wait: Operation) -> bool:
        """It has an event or a request that the workflow has not had."""
        answer = wait.outcome or self._history.bookmarks.get(wait.key)
        return wait.read is None and answer is not None and answer.state == State.COMPLETED

    def _supersede(self, operations: list[Operation], *, anew: bool = True) -> None:
        self._writer.supersede(operations, anew=anew)
        for operation in operations:
            self._unreached.pop(operation.key, None)
        self._call_off(operations)

    def _call_off(self, operations: Iterable[Operation]) -> None:
        rows, writer = self._history.bookmarks, self._writer

        def call_off(rt: Runtime) -> None:
            for operation in left:
                if operation.holds_a_place:
                    cancelling.release(rt, rows[operation.key])
                    writer.record(entries.Released(operation.key, rt.now()), urgent=False)
                elif not operation.closed:
                    outcome = cancelling.close_unattended(rt, operation, rows.get(operation.key))
                    writer.record(outcome, urgent=False)
                if event_id := _unanswered_request(operation):
                    replies.close(rt, replies.of(self._history.head, event_id), replies.ReplyState.UNANSWERED)
                    writer.record(entries.Resolved(operation.key, rt.now()), urgent=False)
                if rt.deadline.near:
                    raise Halt(Yielded())

        left = [
            each for each in operations if each.holds_a_place or not each.closed or _unanswered_request(each)
        ]
        if left:
            writer.after_commit(call_off)


def _asked(redo: Operation) -> entries.Intervention:
    return cast(entries.Intervention, redo.opening)


def _is_named(operation: Operation, redos: list[Operation]) -> bool:
    later = (redo for redo in redos if operation.position < redo.position)
    return any(operation.opening.name in _asked(redo).repeat for redo in later)


def _require_named_in_repeat(
    operation: Operation, redos: list[Operation], problem: str, to: str = "do it again"
) -> None:
    if not _is_named(operation, redos):
        _interrupt(operation.opening.name, f"the {operation.label} {problem}", to)


def _interrupt(name: str, problem: str, to: str) -> NoReturn:
    message = f"After the redo, {problem} To {to}, redo with {name!r} in `repeat`."
    raise Halt(Interrupted(bounds.printable(message), name))


def _unanswered_request(wait: Operation) -> str | None:
    return wait.outcome.event_id if wait.redone and wait.outcome and not wait.resolved else None
