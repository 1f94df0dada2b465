"""Runs that wait for the same events in several ways. The release runs this file: `listening_app.py FOLDER`.

It sends the events, and saves all that is stored before each write that follows.
"""

import random
import sys
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import Any

from earmark import App, Context, TimedOut
from earmark.testing import System
from tests.compatibility import archive

LARGE = random.Random(0).randbytes(4200).hex()
"""It takes side rows, and so a guard."""

SCENES = {
    "one run": ({"a": "typed"}, [1, "misfit", 2]),
    "several runs": ({"a": "typed", "b": "untyped", "c": "both at once", "d": "impatient"}, [1, 2]),
    "a misfit for some": ({"a": "typed", "b": "untyped"}, ["misfit", 1]),
    "a misfit for all": ({"a": "typed", "b": "typed"}, ["misfit", 1]),
    "a large one": ({"a": "untyped", "b": "untyped"}, [LARGE]),
    "a crowd": ({"a": "crowd"}, [1, 2, 3, 4, 5, 6]),
}
"""Each has its runs' ways of waiting, and the events that are sent before any worker wakes."""

app = App()


@app.workflow
def listening(ctx: Context, way: str) -> list[Any]:
    """Gives what it has heard by the time that it hears a 0."""
    heard = []

    def wait():
        timeout = timedelta(seconds=20) if way == "impatient" and not heard else None
        return ctx.event("news", timeout=timeout, **({} if way == "untyped" else {"returns": int}))

    at_once = [wait() for _ in range({"both at once": 2, "crowd": 7}.get(way, 0))]
    heard += ctx.all(*at_once)
    while 0 not in heard:
        try:
            heard.append(wait().result())
        except TimedOut:
            heard.append("timed out")
    return [each for each in heard if each != 0]


def _save_each_write(folder, scene):
    ways, payloads = SCENES[scene]
    numbers, sent = count(), []

    def save(call, proceed):
        if call.writes:
            archive.save(system, folder / f"{scene} {next(numbers):03}.jsonl", {"sent": sent})
        return proceed()

    with System(app) as system:
        for run, way in ways.items():
            system.start(listening, way, instance_id=run)
        with system.intercepting(save):
            for payload in payloads:
                sent.append(payload)
                system.send_event("news", payload, idempotency_key=str(len(sent)), settle=False)
            system.settle()


if __name__ == "__main__":
    for each in SCENES:
        _save_each_write(Path(sys.argv[1]), each)
