"""Runs seeds or tests against the engine on the import path. `mutations` starts it as a subprocess.

    python -m simulation.trial REPORT seeds SCENARIO FIRST COUNT
    python -m simulation.trial REPORT tests TEST...

It writes each failure to the file REPORT, as JSON, and stops at the first that counts as a catch.
"""

import json
import sys
from collections.abc import Generator
from pathlib import Path
from traceback import walk_tb
from typing import Any, NamedTuple

import pytest

from earmark.testing import System
from simulation.logs import EXPECTED_ERRORS
from simulation.recorder import GUARANTEES
from simulation.scenarios import BY_NAME
from simulation.seed import simulate

_CATCHES = tuple(f"{name}:" for name in (*GUARANTEES, "leftover"))


class Failure(NamedTuple):
    where: str
    """A seed's number, or a test's id."""
    what: str
    is_catch: bool
    """Whether a guarantee or an assertion failed. A crash does not count: it tests none of the checks."""


def try_seeds(scenario: str, first: str, count: str) -> list[Failure]:
    failures = []
    for seed in range(int(first), int(first) + int(count)):
        if violation := simulate(seed, BY_NAME[scenario]).violation:
            failures.append(Failure(str(seed), violation, violation.startswith(_CATCHES)))
            if failures[-1].is_catch:
                break
    return failures


def try_tests(*tests: str) -> list[Failure]:
    watcher = _Watcher()
    status = pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider", *tests], plugins=[watcher])
    if status and not watcher.failures:
        sys.exit(f"pytest ended with {status!r}.")
    return watcher.failures


class _Watcher:
    def __init__(self) -> None:
        self.failures: list[Failure] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Function) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except Exception as error:
            # The handlers log what they catch, so a crash in one may show only as a failed assertion.
            in_scope = (each for frame, _ in walk_tb(error.__traceback__) for each in frame.f_locals.values())
            logs = (line for each in in_scope if isinstance(each, System) for line in each.logs)
            crashes = {line["error_type"] for line in logs if line.get("error_type")} - EXPECTED_ERRORS
            what = f"a handler raised {min(crashes)}" if crashes else f"{type(error).__name__}: {error}"
            self.failures.append(
                Failure(item.nodeid, what, isinstance(error, AssertionError) and not crashes)
            )
            if self.failures[-1].is_catch:
                item.session.shouldstop = "caught"
            raise


if __name__ == "__main__":
    report, mode, *arguments = sys.argv[1:]
    found = try_seeds(*arguments) if mode == "seeds" else try_tests(*arguments)
    Path(report).write_text(json.dumps([failure._asdict() for failure in found]))
