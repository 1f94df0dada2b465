"""The engine's side of a handle, and waiting for some of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, Self

from earmark.bookmarks import closing
from earmark.core.codec import Codec
from earmark.core.errors import TimedOut
from earmark.runs.operations import Operation, State
from earmark.workflows import ending, kinds
from earmark.workflows.replay import Replay
from earmark.workflows.retry_plan import Cause, Redo


class Future(ABC):
    """Something that closes once, with a value or an error."""

    is_replayed = False
    """It closes by running workflow code, so a replay finds it open even if an earlier one saw it close."""

    def __init__(self, replay: Replay, identity: str, name: str) -> None:
        self.replay, self.identity, self.name = replay, identity, name
        self.races: list[Redo] = []
        """For each race that it won: what a retry must redo to run the race again, if this has failed."""
        self.watches: list[Watch] = []
        self.was_read = False

    @property
    @abstractmethod
    def id(self) -> str: ...

    @property
    @abstractmethod
    def closed(self) -> bool: ...

    @property
    @abstractmethod
    def failed(self) -> bool: ...

    @property
    @abstractmethod
    def closing_time(self) -> int: ...

    @abstractmethod
    def cancel(self) -> None: ...

    @abstractmethod
    def mark_read(self) -> None:
        """Note that the running branch has been told how it closed."""

    @abstractmethod
    def to_redo(self) -> list[Operation]:
        """The rows that a retry must set aside for it to be tried again. It has none unless it failed."""

    @abstractmethod
    def cancelled_rows(self) -> list[Operation]:
        """The same, but only if it was cancelled."""

    @abstractmethod
    def _value(self) -> Any: ...

    @abstractmethod
    def _error(self) -> tuple[BaseException, Cause]: ...

    @property
    def quiet(self) -> bool:
        """Its completion would wake nobody."""
        return False

    @property
    def ended_by_cancellation(self) -> bool:
        """It passed on the run's cancellation, which whoever waits for it must then get for itself."""
        return False

    @property
    def got_cancellation(self) -> bool:
        """The run's cancellation was raised in it, whatever it made of that."""
        return False

    def listen(self) -> None:  # noqa: B027
        """Make sure that its closing wakes the run. That may find it closed."""

    def refresh(self) -> None:  # noqa: B027
        """Called if another row says that it has closed, and this replay has not seen that."""

    def on_awaited(self) -> None:  # noqa: B027
        """Called before a branch waits for it."""

    def changed(self) -> None:
        if self.closed:
            for watch in self.watches:
                watch.on_closed(self)

    def wait(self, point: str | None) -> None:
        """Wait until it has closed. The run's cancellation is raised at `point`, or with None not at all."""
        if point:
            self.replay.raise_if_cancelled_at(point)
        if not self.closed:
            with Watch(self.replay, [self]) as watch:
                while not self.closed:
                    watch.wait(point, self.listen)
        if point and self.ended_by_cancellation:
            self.replay.frontier(point, working=False)

    def value(self) -> Any:
        if self.failed:
            raise self.error()
        self.mark_read()
        return self._value()

    def error(self, *also: Redo) -> BaseException:
        """The error to raise in the running branch. If it faults the run, a retry redoes `also` too."""
        self.mark_read()
        error, cause = self._error()
        self.replay.branch.retry_plan.raising(
            error, cause.redoing(*self.races, *also), self.replay.branch.path
        )
        return error


class RowFuture(Future):
    """One whose row says how it closed."""

    def __init__(self, replay: Replay, identity: str, row: Operation, codec: Codec[Any]) -> None:
        super().__init__(replay, identity, row.name)
        self.row, self.codec = row, codec
        if replay.branch.holds:
            replay.holds_around[row.sk] = replay.branch.holds

    @property
    def id(self) -> str:
        if self.row.key != self.identity:
            self.replay.branch.reissued_at = max(self.replay.branch.reissued_at, self.row.created_at)
        return self.row.child_id or self.row.id

    @property
    def closed(self) -> bool:
        """A row that was cancelled along with its branch gives no answer: that branch runs no more code."""
        return self.row.closed and not self.row.was_stopped(self.replay.head.retries)

    @property
    def failed(self) -> bool:
        return self.closed and self.row.state is not State.COMPLETED

    @property
    def closing_time(self) -> int:
        """A deadline counts from when it passed, however late it was acted on."""
        return min(at for at in (self.row.closed_at, self.row.deadline) if at is not None)

    @property
    def quiet(self) -> bool:
        return bool(self.row.quiet)

    def listen(self) -> None:
        if self.quiet and not self.row.closed and not self.replay.dry:
            closing.listen(self.row)
            self.changed()

    def refresh(self) -> None:
        if not self.replay.dry:
            self.row.reload()
            self.changed()

    def on_awaited(self) -> None:
        self.replay.news.listen(self.row, self.changed)

    def cancel(self) -> None:
        if not self.row.closed:
            ending.cancel_bookmark(self.replay.rt, self.row, even_detached=True)
            self.changed()

    def mark_read(self) -> None:
        branch, news = self.replay.branch, self.replay.news
        self.was_read = True
        news.read.add(self.row.sk)
        branch.saw_new_input |= self.row.sk in news.fresh
        branch.read_until_ms = max(branch.read_until_ms, self.closing_time)

    def to_redo(self) -> list[Operation]:
        return [self.row] if self.failed else []

    def cancelled_rows(self) -> list[Operation]:
        return [self.row] if self.row.state is State.CANCELLED else []

    def _value(self) -> Any:
        return self.replay.result(self.row, self.codec)

    def _error(self) -> tuple[BaseException, Cause]:
        row, stored = self.row, self.replay.journal.load(self.row.result)
        kind = TimedOut if row.state is State.TIMED_OUT else kinds.of(row).failure
        return kind(row.name, stored["type"], stored["message"]), Cause(row.name, [self.to_redo], stored)

    def __repr__(self) -> str:
        return f"<{self.row.label}>"


class Watch:
    """A branch's wait for some futures. It learns which have closed without looking through them all."""

    def __init__(self, replay: Replay, futures: Iterable[Future] = ()) -> None:
        self.open: dict[Future, None] = {}
        self._replay, self._branch = replay, replay.branch
        self._closed: list[Future] = []
        for future in futures:
            self.add(future)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for future in self.open:
            future.watches.remove(self)

    def add(self, future: Future) -> None:
        if future.closed:
            self._closed.append(future)
        elif future not in self.open:
            self.open[future] = None
            future.watches.append(self)
            future.on_awaited()

    def on_closed(self, future: Future) -> None:
        if self.open.pop(future, False) is None:
            self._closed.append(future)
            self._replay.scheduler.wake(self._branch)

    def take_closed(self) -> list[Future]:
        closed, self._closed = self._closed, []
        return closed

    def wait(self, point: str | None, listen: Callable[[], None]) -> None:
        """Wait until something may have changed. `listen` makes sure that the run would be woken for that."""
        replay, still_open = self._replay, len(self.open)
        if point and not replay.dry:
            replay.refresh_if_stale(working=False)
            if replay.cancellation_is_due() and any(future.is_replayed for future in self.open):
                replay.scheduler.catch_up(or_until=lambda: len(self.open) < still_open)
                if len(self.open) < still_open:
                    return
            # A step that is under way gives its result first, as it would if it ran on this thread.
            if not self._branch.steps_under_way:
                replay.frontier(point, working=False)
        listen()
        if len(self.open) == still_open:
            replay.scheduler.block()
