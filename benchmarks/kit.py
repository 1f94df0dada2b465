"""How long a user's test takes that skips three days."""

import io
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from statistics import median

from benchmarks import effects, workloads
from benchmarks.report import Finding, at_most
from earmark import telemetry
from earmark.testing import System

_TESTS = 9


def kit(_: int) -> Iterator[Finding]:
    telemetry.log.setLevel(logging.CRITICAL)
    cold = "moto" not in sys.modules  # An earlier benchmark may have imported it.
    first, *later = (_test_seconds() for _test in range(1 + _TESTS))
    if cold:
        yield Finding("Seconds for a process's first test, which imports moto", f"{first:.2f}")
    yield at_most("Seconds for a test that skips three days", median(later), 1)


def _test_seconds() -> float:
    began = time.perf_counter()
    with System(workloads.app) as system, redirect_stdout(io.StringIO()):  # The metrics.
        run = system.start("reference", effects.order(1))
        system.advance(days=3, seconds=1)
        assert system.instance(run).error["type"] == "TimedOut"
    return time.perf_counter() - began
