"""The AsyncContext: the calls of a Context that wait, as things to await."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, cast, overload

from typing_extensions import TypeForm

from earmark.authoring.base_context import BaseContext
from earmark.authoring.requests import Request
from earmark.declarations.catalog import RequestKind, TaskKind
from earmark.declarations.limits import Key, Limit

if TYPE_CHECKING:
    from earmark.replay.coroutines.handles import AsyncHandle, AsyncTaskHandle, Awaited
    from earmark.replay.replay import Replay

A = ParamSpec("A")
P = TypeVar("P")
R = TypeVar("R")


class AsyncContext(BaseContext):
    """An async workflow's first argument. An operation begins at the call, which gives an asyncio future.

    To cancel that future cancels the operation. A retry of a faulted run opens anew whatever its error had
    cancelled on the way, and begins again a timeout that faulted it. A step that is never awaited still gets
    an attempt, with a warning.
    """

    if TYPE_CHECKING:
        from earmark.replay import calls as _calls

    def __init__(self, replay: "Replay") -> None:
        from earmark.replay.coroutines import handles, loop, mapping

        super().__init__(replay)
        self._loop = cast(loop.Loop, loop.running())
        self._handles, self._mapping = handles, mapping
        self._begin = self._loop.operations.begin

    @overload
    def step(
        self, function: Callable[A, Awaitable[R]], /, *args: A.args, **kwargs: A.kwargs
    ) -> "AsyncHandle[R]": ...
    @overload
    def step(self, function: Callable[A, R], /, *args: A.args, **kwargs: A.kwargs) -> "AsyncHandle[R]": ...
    def step(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> "AsyncHandle[Any]":
        """Run a step, or give its recorded result. Raises StepFailed after its last attempt."""
        return self._begin(lambda: self._calls.step.start(self._replay, *self._step(function), args, kwargs))

    @overload
    def map(
        self,
        function: Callable[[P], Awaitable[R]] | Callable[[Any, P], Awaitable[R]],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: Literal[False] = False,
    ) -> "Awaited[list[R]]": ...
    @overload
    def map(
        self,
        function: Callable[[P], Awaitable[R]] | Callable[[Any, P], Awaitable[R]],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: bool,
    ) -> "Awaited[list[R | Exception]]": ...
    @overload
    def map(
        self,
        function: Callable[[P], R] | Callable[[Any, P], R],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: Literal[False] = False,
    ) -> "Awaited[list[R]]": ...
    @overload
    def map(
        self,
        function: Callable[[P], R] | Callable[[Any, P], R],
        items: Iterable[P],
        *,
        concurrency: int = 10,
        return_exceptions: bool,
    ) -> "Awaited[list[R | Exception]]": ...
    def map(
        self, function: Any, items: Iterable[Any], *, concurrency: int = 10, return_exceptions: bool = False
    ) -> "Awaited[Any]":
        """The result of a step, a workflow or an async `function(ctx, item)` for each item, in their order.

        At most `concurrency` are unfinished at once. The first failure cancels those, and is raised. With
        `return_exceptions` it stands in the list instead.
        """
        self._replay.check_thread()
        work = self._work(function, items, concurrency)
        mapped = self._mapping.start(self._loop, work, list(items), concurrency, return_exceptions)
        return cast("Awaited[Any]", mapped)

    def task(
        self,
        kind: TaskKind[P, R],
        payload: P | None = None,
        *,
        timeout: timedelta | None = None,
        heartbeat: timedelta | None = None,
        assignees: Iterable[str] | None = None,
    ) -> "AsyncTaskHandle[R]":
        """Ask for outside work. It times out after `timeout`, or after `heartbeat` with no sign of life.

        `assignees` are up to 20 names by which it can be listed. They do not limit who may answer.
        """
        spec = self._task(kind)
        return self._loop.operations.begin_as(
            self._handles.AsyncTaskHandle,
            lambda: self._calls.task.start(self._replay, spec, payload, timeout, heartbeat, assignees),
        )

    @overload
    def event(
        self, name: str, correlation_id: str | None = None, *, timeout: timedelta | None = None
    ) -> "AsyncHandle[Any]": ...
    @overload
    def event(
        self,
        name: str,
        correlation_id: str | None = None,
        *,
        returns: TypeForm[R],
        timeout: timedelta | None = None,
    ) -> "AsyncHandle[R]": ...
    def event(
        self,
        name: str,
        correlation_id: str | None = None,
        *,
        returns: Any = Any,
        timeout: timedelta | None = None,
    ) -> "AsyncHandle[Any]":
        """Wait for an event of this name and correlation id, or for a signal of this name to this run."""
        return self._begin(
            lambda: self._calls.event.start(self._replay, name, correlation_id, returns, timeout)
        )

    def request(
        self, kind: RequestKind[P, R], *, timeout: timedelta | None = None
    ) -> "AsyncHandle[Request[P, R]]":
        """Wait for the run's next request of this kind, oldest first."""
        spec = self._request(kind)
        return self._loop.operations.begin_as(
            self._handles.AsyncRequestHandle,
            lambda: self._calls.request.start(self._replay, spec, timeout, Request),
        )

    def timer(self, until: timedelta | datetime) -> "AsyncHandle[None]":
        """Closes after a delay or at a moment, and never before."""
        return self._begin(lambda: self._calls.timer.start(self._replay, until))

    sleep = timer

    @overload
    def child(
        self,
        workflow: Callable[[Any], Awaitable[R]],
        *,
        correlation_id: str | None = None,
        detached: bool = False,
    ) -> "AsyncHandle[R]": ...
    @overload
    def child(
        self,
        workflow: Callable[[Any, P], Awaitable[R]],
        input: P,
        *,
        correlation_id: str | None = None,
        detached: bool = False,
    ) -> "AsyncHandle[R]": ...
    @overload
    def child(
        self, workflow: Callable[[Any], R], *, correlation_id: str | None = None, detached: bool = False
    ) -> "AsyncHandle[R]": ...
    @overload
    def child(
        self,
        workflow: Callable[[Any, P], R],
        input: P,
        *,
        correlation_id: str | None = None,
        detached: bool = False,
    ) -> "AsyncHandle[R]": ...
    @overload
    def child(
        self, workflow: str, input: Any = None, *, correlation_id: str | None = None, detached: bool = False
    ) -> "AsyncHandle[Any]": ...
    def child(
        self, workflow: Any, input: Any = None, *, correlation_id: str | None = None, detached: bool = False
    ) -> "AsyncHandle[Any]":
        """Start another workflow. It is cancelled when this run ends, unless it is `detached`."""
        spec = self._workflow(workflow)
        return self._begin(
            lambda: self._calls.child.start(self._replay, spec, input, correlation_id, detached)
        )

    @asynccontextmanager
    async def hold(self, limit: Limit, key: Key | None = None) -> AsyncIterator[None]:
        """Wait for a place of the limit, and keep it across waits until the block or the run ends.

        Steps, tasks and attached children that begin inside and ask for the same key borrow it in turn.
        """
        replay, blocks = self._replay, []

        def ask() -> Any:
            blocks.append(block := self._calls.hold.Block(replay, limit, key))
            return block.hold

        try:
            await self._begin(ask)
            blocks[0].enter()
            yield
        finally:
            if blocks and not replay.scheduler.halt:
                with replay:
                    blocks[0].leave(after=self._loop.operations.cancelled_attempts())
