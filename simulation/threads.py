"""The handlers' threads as greenlets on the loop, so that the seed decides their order."""

from collections import deque
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from typing import Any, NoReturn, TypeVar

from earmark.core.threads import Cancellable, Inbox, Threads
from simulation.loop import Loop

T = TypeVar("T")
R = TypeVar("R")


class LoopThreads(Threads):
    def __init__(self, loop: Loop) -> None:
        self._loop = loop

    def start(self, function: Callable[[], object]) -> None:
        self._loop.spawn(self._loop.process, partial(copy_context().run, function))

    def map(self, function: Callable[[T], R], items: Sequence[T], limit: int) -> list[R]:
        results: dict[int, R] = {}
        pending, errors = deque(enumerate(items)), list[Exception]()

        def work() -> None:
            while pending:
                number, item = pending.popleft()
                try:
                    results[number] = function(item)
                except Exception as error:
                    errors.append(error)

        threads = (partial(copy_context().run, work) for _ in range(min(limit, len(items))))
        self._loop.join(self._loop.process, *threads)
        if errors:
            raise errors[0]
        return [results[number] for number in range(len(items))]

    def inbox(self) -> Inbox:
        return _Inbox(self._loop)

    wakeup = inbox

    def alarm(self, delay_ms: int, function: Callable[[], object]) -> Cancellable:
        return _Alarm(self._loop, delay_ms, function)

    def end_process(self) -> NoReturn:
        self._loop.kill()


class _Inbox:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._items: deque[Any] = deque()

    def put(self, item: Any) -> None:
        self._items.append(item)
        self._loop.notify()

    def get(self) -> Any:
        self._loop.wait(self._items.__len__)
        self._loop.check_alive()
        return self._items.popleft()


class _Alarm:
    def __init__(self, loop: Loop, delay_ms: int, function: Callable[[], object]) -> None:
        self._loop, self._process = loop, loop.process
        self._function, self._context = function, copy_context()
        self._cancelled = self._ringing = False
        loop.at(loop.now + delay_ms, self._on_time)

    def cancel(self) -> None:
        self._cancelled = True
        self._loop.wait(lambda: not self._ringing or self._loop.stopped)

    def _on_time(self) -> None:
        if not self._cancelled:
            self._loop.spawn(self._process, self._ring)

    def _ring(self) -> None:
        self._loop.check_alive()
        if not self._cancelled:
            self._ringing = True
            try:
                self._context.run(self._function)
            finally:
                self._ringing = False
                self._loop.notify()
