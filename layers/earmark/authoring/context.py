"""The Context: everything that a plain workflow can do durably."""

import uuid
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, TypeVarTuple, overload

from typing_extensions import TypeForm

from earmark.authoring.base_context import BaseContext, checked_key
from earmark.authoring.handles import Handle, TaskHandle, futures_of
from earmark.authoring.references import check_workflow_code
from earmark.authoring.requests import Request
from earmark.core.errors import Abort
from earmark.declarations.catalog import RequestKind, TaskKind
from earmark.declarations.limits import Key, Limit

A = ParamSpec("A")
P = TypeVar("P")
R = TypeVar("R")
R2 = TypeVar("R2")
R3 = TypeVar("R3")
R4 = TypeVar("R4")
Ts = TypeVarTuple("Ts")


class Context(BaseContext):
    """A workflow's first argument. Each call is recorded, and gives the same answer on every replay."""

    if TYPE_CHECKING:  # mypy does not inherit what a module's attributes are.
        from earmark.replay import calls as _calls

    @overload
    def step(self, function: Callable[A, Awaitable[R]], /, *args: A.args, **kwargs: A.kwargs) -> R: ...
    @overload
    def step(self, function: Callable[A, R], /, *args: A.args, **kwargs: A.kwargs) -> R: ...
    def step(self, function: Callable[A, R], /, *args: A.args, **kwargs: A.kwargs) -> R:
        """Run a step, or return its recorded result. Raises StepFailed after its last attempt.

        It runs the very function that it is given, so a decorator above `@app.step` runs too. Each attempt
        has a copy of the caller's context variables, so the workflow never sees what a step sets.
        """
        with self._replay:
            spec, passed = self._step(function)
            return self._calls.step.run(self._replay, spec, passed, args, kwargs)  # type: ignore[no-any-return]

    @overload
    def start(
        self, function: Callable[A, Awaitable[R]], /, *args: A.args, **kwargs: A.kwargs
    ) -> Handle[R]: ...
    @overload
    def start(self, function: Callable[A, R], /, *args: A.args, **kwargs: A.kwargs) -> Handle[R]: ...
    def start(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Handle[Any]:
        """Begin a step, and go on while it runs. Started steps overlap, and each is retried by itself.

        It begins once all of the workflow's code waits. It gets one attempt before the run ends, however long
        it must wait for that. After a killed worker, the unrecorded steps run again one at a time, so only
        the one that kills the worker loses attempts.
        """
        with self._replay:
            spec, passed = self._step(function)
            return Handle(self._calls.step.start(self._replay, spec, passed, args, kwargs))

    def branch(
        self, key: str | int | uuid.UUID, function: Callable[["Context", *Ts], R], /, *args: *Ts
    ) -> Handle[R]:
        """Begin `function(ctx, *args)` beside the rest of the workflow. It runs whenever the rest waits.

        `key` tells it from the other branches here. It may use all of `ctx` but `restart`. Branches take
        turns in the same order on every replay, so they may share state.

        When a faulted run is retried, what a sibling did after the failure does not count as compensation. A
        failure that a sibling did compensate for stays failed.
        """
        with self._replay:
            check_workflow_code(self._replay.catalog, function, "ctx.branch")
            return Handle(
                self._calls.branch.start(
                    self._replay, checked_key("A branch's key", key), partial(function, self, *args)
                )
            )

    @overload
    def map(
        self,
        function: Callable[[P], Awaitable[R]],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    def map(
        self,
        function: Callable[[P], Awaitable[R]],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: bool,
    ) -> list[R | Exception]: ...
    @overload
    def map(
        self,
        function: Callable[[Any, P], Awaitable[R]],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    def map(
        self,
        function: Callable[[Any, P], Awaitable[R]],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: bool,
    ) -> list[R | Exception]: ...
    @overload
    def map(
        self,
        function: Callable[[P], R],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    def map(
        self,
        function: Callable[[P], R],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: bool,
    ) -> list[R | Exception]: ...
    @overload
    def map(
        self,
        function: Callable[["Context", P], R],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: Literal[False] = False,
    ) -> list[R]: ...
    @overload
    def map(
        self,
        function: Callable[["Context", P], R],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: bool,
    ) -> list[R | Exception]: ...
    def map(
        self, function: Any, items: Iterable[Any], *, concurrency: int = 10, return_exceptions: bool = False
    ) -> list[Any]:
        """The result of a step, a workflow or a plain `function(ctx, item)` for each item, in their order.

        At most `concurrency` are unfinished at once. The first failure cancels those, and is raised. With
        `return_exceptions` it stands in the list instead. An item that does not fit the function's type fails
        likewise. If the run is cancelled, the map raises Cancelled even if its items catch theirs.
        """
        with self._replay:
            work = self._work(function, items, concurrency)
        listed = list(items)  # A generator may use `ctx` too.
        with self._replay:
            return self._calls.mapping.run(self._replay, work, listed, concurrency, return_exceptions)

    def task(
        self,
        kind: TaskKind[P, R],
        payload: P | None = None,
        *,
        timeout: timedelta | None = None,
        heartbeat: timedelta | None = None,
        assignees: Iterable[str] | None = None,
    ) -> TaskHandle[R]:
        """Ask for outside work. It times out after `timeout`, or after `heartbeat` with no sign of life.

        `assignees` are up to 20 names by which it can be listed. They do not limit who may answer.
        """
        with self._replay:
            spec = self._task(kind)
            return TaskHandle(
                self._calls.task.start(self._replay, spec, payload, timeout, heartbeat, assignees)
            )

    @overload
    def event(
        self, name: str, correlation_id: str | None = None, *, timeout: timedelta | None = None
    ) -> Handle[Any]: ...
    @overload
    def event(
        self,
        name: str,
        correlation_id: str | None = None,
        *,
        returns: TypeForm[R],
        timeout: timedelta | None = None,
    ) -> Handle[R]: ...
    def event(
        self,
        name: str,
        correlation_id: str | None = None,
        *,
        returns: Any = Any,
        timeout: timedelta | None = None,
    ) -> Handle[Any]:
        """Wait for an event of this name and correlation id, or for a signal of this name to this run.

        It takes any event that was sent by its deadline, and the oldest kept one first.

        Only the workflow's code knows `returns`, so the run is woken to check an event against it: at once if
        it is blocked on this wait, and otherwise within about ten minutes. Until then, a second event is
        reserved for this run too, and a deadline that passes counts only if the event does not fit. If the
        run is interrupted, or does not check for an hour, the event is kept for it as a signal is. An event
        that several runs refuse makes one dead letter, whose replay reaches only those runs.
        """
        with self._replay:
            return Handle(self._calls.event.start(self._replay, name, correlation_id, returns, timeout))

    def request(self, kind: RequestKind[P, R], *, timeout: timedelta | None = None) -> Handle[Request[P, R]]:
        """Wait for the run's next request of this kind, oldest first."""
        with self._replay:
            spec = self._request(kind)
            return Handle(self._calls.request.start(self._replay, spec, timeout, Request))

    def timer(self, until: timedelta | datetime) -> Handle[None]:
        """A handle that closes after a delay or at a moment, and never before."""
        with self._replay:
            return Handle(self._calls.timer.start(self._replay, until))

    def sleep(self, until: timedelta | datetime) -> None:
        self.timer(until).result()

    @overload
    def child(
        self,
        workflow: Callable[[Any], Awaitable[R]],
        *,
        correlation_id: str | None = None,
        detached: bool = False,
    ) -> Handle[R]: ...
    @overload
    def child(
        self,
        workflow: Callable[[Any, P], Awaitable[R]],
        input: P,
        *,
        correlation_id: str | None = None,
        detached: bool = False,
    ) -> Handle[R]: ...
    @overload
    def child(
        self, workflow: Callable[["Context"], R], *, correlation_id: str | None = None, detached: bool = False
    ) -> Handle[R]: ...
    @overload
    def child(
        self,
        workflow: Callable[["Context", P], R],
        input: P,
        *,
        correlation_id: str | None = None,
        detached: bool = False,
    ) -> Handle[R]: ...
    @overload
    def child(
        self, workflow: str, input: Any = None, *, correlation_id: str | None = None, detached: bool = False
    ) -> Handle[Any]: ...
    def child(
        self, workflow: Any, input: Any = None, *, correlation_id: str | None = None, detached: bool = False
    ) -> Handle[Any]:
        """Start another workflow. It is cancelled when this run ends, unless it is `detached`.

        A faulted child cannot be retried by itself while a parent that was told of the fault is running, nor
        once a run above it has compensated for the fault or been cancelled.
        """
        with self._replay:
            spec = self._workflow(workflow)
            return Handle(self._calls.child.start(self._replay, spec, input, correlation_id, detached))

    @overload
    def all(self, a: Handle[R], b: Handle[R2], /) -> tuple[R, R2]: ...
    @overload
    def all(self, a: Handle[R], b: Handle[R2], c: Handle[R3], /) -> tuple[R, R2, R3]: ...
    @overload
    def all(self, a: Handle[R], b: Handle[R2], c: Handle[R3], d: Handle[R4], /) -> tuple[R, R2, R3, R4]: ...
    @overload
    def all(self, *handles: Handle[R]) -> tuple[R, ...]: ...
    def all(self, *handles: Handle[Any]) -> tuple[Any, ...]:
        """Every value, in order. Raises the first failure, and leaves the other handles open."""
        with self._replay:
            return self._calls.joins.all_of(self._replay, futures_of("all", handles))

    @overload
    def wait(self, *handles: Handle[R]) -> Handle[R]: ...
    @overload
    def wait(self, *handles: Handle[R], timeout: timedelta | None) -> Handle[R] | None: ...
    def wait(self, *handles: Handle[Any], timeout: timedelta | None = None) -> Handle[Any] | None:
        """The first handle to close, well or badly, or None after `timeout`. Cancels nothing."""
        with self._replay:
            futures = futures_of("wait", handles)
            winner = self._calls.joins.wait(self._replay, futures, timeout)
            return handles[futures.index(winner)] if winner else None

    def first(self, *handles: Handle[R]) -> Handle[R]:
        """The first handle to close. The others are cancelled, unless they have closed too."""
        with self._replay:
            futures = futures_of("first", handles)
            return handles[futures.index(self._calls.joins.first(self._replay, futures))]

    @contextmanager
    def hold(self, limit: Limit, key: Key | None = None) -> Iterator[None]:
        """Wait for a place of the limit, and keep it across waits until the block or the run ends.

        Steps, branches and attached children that begin inside and ask for the same key borrow it in turn.
        A run that faults gives the place up, and takes it again before a retry goes on. If a deploy removes
        the block, the place is given up once the run has been woken, and waits again or ends.
        """
        with self._replay:
            block = self._calls.hold.Block(self._replay, limit, key)
            block.wait()
            block.enter()
        error = None
        try:
            yield
        except BaseException as raised:
            error = raised
            raise
        finally:
            if not isinstance(error, Abort | GeneratorExit):
                with self._replay:
                    block.leave()
