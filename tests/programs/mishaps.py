"""Kills, errors, delays and lost messages, at AWS calls that a seed chooses."""

import random

from earmark.testing import Killed, aws_error

_KINDS = (
    "kill before",
    "kill after",
    "kill before",
    "kill after",
    "error",
    "lost reply",
    "slow",
    "very slow",
)


class Mishaps:
    """A hook for `System.intercepting`."""

    def __init__(self, driver, seed):
        self._driver, self._chance = driver, random.Random(f"mishaps {seed}")
        self._longest_gap = self._chance.choice([40, 80, 200])
        self._calls_left = self._chance.randint(1, self._longest_gap)

    def __call__(self, call, proceed):
        if self._driver.is_reading or not (call.writes or call.function == "worker" or call.messages):
            return proceed()
        self._calls_left -= 1
        if self._calls_left:
            return proceed()
        self._calls_left, kind = self._chance.randint(12, self._longest_gap), self._chance.choice(_KINDS)
        if call.operation == "SendMessage" and kind == "lost reply":
            return {"MessageId": "lost"}
        if "slow" in kind:
            self._driver.system.clock.skip(seconds=2 if kind == "slow" else 160)
            return proceed()
        if kind in ("kill after", "lost reply"):
            proceed()
        self._driver.note_recorded_steps()
        raise Killed if "kill" in kind else aws_error("InternalServerError")
