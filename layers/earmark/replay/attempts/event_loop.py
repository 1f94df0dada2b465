"""The one event loop on which a process runs async steps. Only an app that has one imports this."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, TypeVar, TypeVarTuple

from earmark.values.failures import Returned

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_on_threads: ContextVar[set[Future[Any]]] = ContextVar("earmark_on_threads")
_starting = threading.Lock()
_running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None


class Call:
    """An awaitable that has been handed to the loop, with the caller's context variables."""

    def __init__(self, awaitable: Awaitable[Any]) -> None:
        self._loop = _loop()
        self._outcome: Future[Returned[Any] | BaseException] = Future()
        self._on_threads: set[Future[Any]] = set()
        self._cancelled = False
        self._loop.call_soon_threadsafe(self._begin, awaitable)

    def result(self) -> Any:
        """Wait until it has ended. After `cancel` that includes its cleanup, and its work on threads."""
        outcome = self._outcome.result()
        for work in list(self._on_threads) if self._cancelled else ():
            with suppress(CancelledError):
                work.exception()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome.value

    def cancel(self) -> None:
        self._cancelled = True
        self._loop.call_soon_threadsafe(lambda: self._task.cancel())

    def _begin(self, awaitable: Awaitable[Any]) -> None:
        def ended(task: asyncio.Task[Returned[Any] | BaseException]) -> None:
            self._outcome.set_result(asyncio.CancelledError() if task.cancelled() else task.result())

        _on_threads.set(self._on_threads)
        self._task = self._loop.create_task(_outcome_of(awaitable))
        self._task.add_done_callback(ended)


class _Loop(asyncio.SelectorEventLoop):
    """Notes what each step hands to an executor, since cancelling the step does not stop that."""

    def __init__(self) -> None:
        super().__init__()
        self._threads: Executor = ThreadPoolExecutor(thread_name_prefix="asyncio")

    def set_default_executor(self, executor: Executor) -> None:
        self._threads = executor

    def run_in_executor(
        self, executor: Executor | None, func: Callable[[*Ts], T], *args: *Ts
    ) -> asyncio.Future[T]:
        work, unfinished = (executor or self._threads).submit(func, *args), _on_threads.get(set())
        unfinished.add(work)
        work.add_done_callback(unfinished.discard)
        return asyncio.wrap_future(work, loop=self)


async def _outcome_of(awaitable: Awaitable[Any]) -> Returned[Any] | BaseException:
    try:
        return Returned(await awaitable)
    except BaseException as error:
        return error


def _loop() -> asyncio.AbstractEventLoop:
    global _running
    with _starting:
        if _running is None or not _running[1].is_alive():
            loop = _Loop()
            _running = loop, threading.Thread(target=_run, args=[loop], name="earmark-async", daemon=True)
            _running[1].start()
        return _running[0]


def _run(loop: asyncio.AbstractEventLoop) -> None:
    asyncio.set_event_loop(loop)
    while not loop.is_closed():
        with suppress(SystemExit, KeyboardInterrupt):  # asyncio lets these out of any task that a step made.
            loop.run_forever()
