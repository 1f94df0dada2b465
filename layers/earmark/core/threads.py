"""What doing things side by side needs from the process. The test kit and the simulation have their own."""

import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, NoReturn, Protocol, TypeVar

from earmark.core.clock import SECOND

T = TypeVar("T")
R = TypeVar("R")


class Inbox(Protocol):
    def put(self, item: Any) -> None: ...

    def get(self) -> Any: ...


class Cancellable(Protocol):
    def cancel(self) -> None: ...


class Lock:
    """A lock that may be held during an AWS call. The simulation's threads can wait only for an inbox."""

    def __init__(self, inbox: Inbox) -> None:
        self._token = inbox
        inbox.put(None)

    def __enter__(self) -> None:
        self._token.get()

    def __exit__(self, *error: object) -> None:
        self._token.put(None)


class Alarm:
    """Calls a function at most once, in the context in which the alarm was set."""

    def __init__(self, function: Callable[[], object], forget: Callable[["Alarm"], object]) -> None:
        self._function: Callable[[], object] | None = function
        self._forget = forget
        self._context = copy_context()
        self._ringing = threading.RLock()

    def ring(self) -> None:
        with self._ringing:
            function, self._function = self._function, None
            self._forget(self)
            if function:
                self._context.run(function)

    def cancel(self) -> None:
        """Once this returns, the function is not running and never will."""
        with self._ringing:
            self._function = None
            self._forget(self)


class Threads:
    def __init__(self) -> None:
        self._alarms: dict[Alarm, float] = {}
        self._changed = threading.Condition()
        self._wakes_at = 0.0
        self._watcher: threading.Thread | None = None

    def start(self, function: Callable[[], object]) -> None:
        """Run a function on a new thread, with a copy of this one's context variables."""
        threading.Thread(target=copy_context().run, args=[function], name="earmark-step", daemon=True).start()

    def map(self, function: Callable[[T], R], items: Sequence[T], limit: int) -> list[R]:
        with ThreadPoolExecutor(limit) as pool:
            calls = [pool.submit(copy_context().run, function, item) for item in items]
            return [call.result() for call in calls]

    def inbox(self) -> Inbox:
        return queue.SimpleQueue()

    def wakeup(self) -> Inbox:
        """An inbox for waiting on Earmark's own threads. Unlike one for steps, it moves no test's clock."""
        return queue.SimpleQueue()

    def lock(self) -> Lock:
        return Lock(self.wakeup())

    def alarm(self, delay_ms: int, function: Callable[[], object]) -> Cancellable:
        """Call a function after a delay, on another thread. One that is cancelled costs very little."""
        return self._set(Alarm(function, self._forget), delay_ms)

    def reminder(self, delay_ms: int, function: Callable[[], object]) -> Cancellable:
        """An alarm for the worker's own upkeep. In the test kit, a slow machine alone does not ring it."""
        return self.alarm(delay_ms, function)

    def end_process(self) -> NoReturn:
        """Python cannot stop a thread, and Lambda would thaw it in the next invocation."""
        with suppress(Exception):
            sys.stdout.flush()
        os._exit(1)

    def _set(self, alarm: Alarm, delay_ms: int) -> Alarm:
        with self._changed:
            self._alarms[alarm] = at = time.monotonic() + delay_ms / SECOND
            if self._watcher is None or not self._watcher.is_alive():
                self._watcher = threading.Thread(target=self._watch, name="earmark-alarms", daemon=True)
                self._watcher.start()
            elif at < self._wakes_at:
                self._changed.notify()
        return alarm

    def _forget(self, alarm: Alarm) -> None:
        with self._changed:
            self._alarms.pop(alarm, None)

    def _watch(self) -> None:
        """Ring each alarm when it is due, and end when none is left."""
        while True:
            with self._changed:
                if not self._alarms:
                    self._watcher = None
                    return
                alarm, self._wakes_at = min(self._alarms.items(), key=lambda entry: entry[1])
                if (seconds := self._wakes_at - time.monotonic()) > 0:
                    self._changed.wait(seconds)
                    continue
            with suppress(BaseException):  # As when the test kit kills the invocation. The others still ring.
                alarm.ring()
