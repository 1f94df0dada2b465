"""What Lambda and CloudWatch would bill for an invocation: its time and its log, beside its AWS calls.

The construct has Lambda log its own lines only for failures, so there is no START, END or REPORT to count.
"""

import math
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, TextIO

from earmark.core.aws import Aws
from earmark.local.meter import Meter, Usage

CALL_SECONDS = 0.010
"""How long an AWS call is taken to last. Each counts in full, even where calls overlap."""

_FULL_CORE_MB = 1769
_EVENT_BYTES = 26  # What CloudWatch adds to the size of each line.
# A line of the construct's access log, less its path: the fields' names, two ids, a time and an address.
_ACCESS_LINE_BYTES = 266


def compute(memory_mb: int, cpu_seconds: float, calls: int) -> Usage:
    """The compute of one invocation. Lambda bills whole milliseconds, and shares out cores by memory."""
    seconds = cpu_seconds * max(1, _FULL_CORE_MB / memory_mb) + calls * CALL_SECONDS
    billed_ms = max(1, math.ceil(round(seconds * 1000, 6)))
    return Usage.of(cpu_seconds=cpu_seconds, gb_seconds=billed_ms / 1000 * memory_mb / 1024)


class InvocationMeter:
    """Meters a process that runs nothing but handlers, one at a time, against an emulator in another.

    The process's CPU is then what Lambda would spend: botocore's serialising, signing and parsing
    are in it, and the emulator's work is not.
    """

    def __init__(self, aws: Aws, cpu_seconds: Callable[[], float] = time.process_time) -> None:
        self._meter = Meter().watch(aws)
        self._cpu_seconds = cpu_seconds
        self._began = 0.0
        self._printed: list[str] = []
        self._lock = threading.Lock()
        for stream in {sys.stdout, sys.stderr}:
            self._listen(stream)

    def begin(self) -> None:
        self._began = self._handlers_cpu_seconds()

    def end(self, event: Mapping[str, Any], memory_mb: int) -> Usage:
        """The usage of the invocation since `begin`."""
        cpu_seconds = max(0, self._handlers_cpu_seconds() - self._began)
        self._meter.invoked(event)
        requests = self._meter.take()
        with self._lock:
            printed, self._printed = "".join(self._printed), []
        access_bytes = _ACCESS_LINE_BYTES + len(event["rawPath"]) + _EVENT_BYTES if "rawPath" in event else 0
        logs = Usage.of(printed_bytes=_size(printed), log_bytes=_log_bytes(printed) + access_bytes)
        return requests + logs + compute(memory_mb, cpu_seconds, sum(requests.calls.values()))

    def _handlers_cpu_seconds(self) -> float:
        return self._cpu_seconds() - self._meter.own_cpu_seconds

    def _listen(self, stream: TextIO) -> None:
        """Wrap the stream's own `write`, since the loggers hold on to the stream that they were made with."""
        write = stream.write

        def keep_and_write(text: str) -> int:
            written = write(text)
            with self._lock:
                self._printed.append(text)
            return written

        stream.write = keep_and_write  # type: ignore[method-assign]


def _log_bytes(text: str) -> int:
    return _size(text) + text.count("\n") * _EVENT_BYTES


def _size(text: str) -> int:
    return len(text.encode(errors="backslashreplace"))
