"""Runs programs under the release, and saves all that is stored at random calls: `stops.py FOLDER SEED...`.

Each file is what a kill of every function at that call would leave. The run then goes on, so that its end
shows which ids and keys the release would have used.
"""

import json
import random
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from earmark.testing import System, Task
from tests.compatibility import archive
from tests.programs import verdict
from tests.programs.app import app
from tests.programs.driver import Driver
from tests.programs.generator import generate
from tests.programs.mishaps import Mishaps
from tests.programs.world import START, world


class _Stops:
    """A hook that keeps one call of each situation, each as likely as any other."""

    def __init__(self, driver, folder, seed):
        self._driver, self._folder, self._seed = driver, folder, seed
        self._chance, self._calls = random.Random(f"stops {seed}"), Counter()

    def __call__(self, call, proceed):
        if not self._driver.is_reading and (call.writes or call.messages):
            situation = self._situation(call)
            self._calls[situation] += 1
            if self._chance.randrange(self._calls[situation]) == 0:
                self._driver.note_recorded_steps()
                runs = [run["id"] for run in self._driver.read("/workflow-instances")["items"]]
                path = self._folder / f"{self._seed}-{situation}.jsonl"
                archive.save(self._driver.system, path, {"world": asdict(world), "runs": runs})
        return proceed()

    def _situation(self, call):
        request = self._driver.last_request
        if world.is_code_bad:
            return "under-bad-code"
        if request.endswith("/retry"):
            return "before-a-retry" if call.function == "api" else "after-a-retry"
        if request.startswith("/cancel"):
            return "cancelling"
        return "after-an-event" if request.endswith("/trigger") else "running"


def _run(folder, seed):
    program = generate(seed, may_share=False)
    world.reset()
    with System(app, now=START, seed=seed) as system, ExitStack() as hooks:
        driver = Driver(system, program)
        system.key()
        system.task_url(
            Task("any", "job", None, "any", system.tenant)
        )  # That makes the key which signs tokens.
        hooks.enter_context(system.intercepting(_Stops(driver, folder, seed)))
        if seed % 2:
            hooks.enter_context(system.intercepting(Mishaps(driver, seed)))
        try:
            driver.finish()
            hooks.close()
            verdict.check_outcome(system, program)
        except AssertionError as error:
            return {"problem": repr(error)}
    return {"world": asdict(world)}


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for seed in sys.argv[2:]:
        (folder / f"{seed}.json").write_text(json.dumps(_run(folder, int(seed))))
