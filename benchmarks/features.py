"""Each feature through each interface, at a usual size and at ten times that."""

import io
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from benchmarks import effects
from benchmarks.interfaces import PATIENCE, ByClient, ByCommand, Interface, InTheKit, OverHttp
from benchmarks.report import Finding
from benchmarks.stacks import ROOT
from earmark import Client, telemetry
from earmark.local.meter import Usage
from earmark.local.options import Options
from earmark.local.runner import Runner
from earmark.testing import System

_APP = "benchmarks.features_app:app"
_SERVED = {"HTTP": OverHttp, "the client": ByClient, "the command line": ByCommand}
_MOST_GROWTH = 15
_PAUSE_SECONDS = 6


@dataclass
class Trial:
    way: Interface
    client: Client
    """For what is set up around the feature."""
    wait: Callable[[str], Any]
    sleep: Callable[[float], None]
    usage: Callable[[], Usage] = Usage
    seconds: float = 0
    used: Usage = field(default_factory=Usage)

    @contextmanager
    def measuring(self) -> Iterator[None]:
        before, began = self.usage(), time.perf_counter()
        yield
        self.seconds = time.perf_counter() - began
        self.used = self.usage() - before


Feature = Callable[[Trial, int], None]


def _running(workflow: str) -> Feature:
    def feature(trial: Trial, size: int) -> None:
        with trial.measuring():
            assert trial.way.run(workflow, size) == size

    return feature


def _large_output(trial: Trial, size: int) -> None:
    with trial.measuring():
        assert len(trial.way.run("large_output", size)) == size


def _large_input(trial: Trial, size: int) -> None:
    text = effects.text(2, size)
    with trial.measuring():
        assert trial.way.run("large_input", text) == size


def _streamed_reply(trial: Trial, size: int) -> None:
    run = trial.client.dispatch("answering")
    with trial.measuring():
        assert trial.way.ask(run, "say", size) == len(trial.way.chunks(run)) == size


def _redo(trial: Trial, size: int) -> None:
    run = trial.wait(trial.client.dispatch("long_run", size)).id
    with trial.measuring():
        trial.way.redo(run, "measure")
        assert trial.wait(run).output == size


def _export(trial: Trial, size: int) -> None:
    run = trial.wait(trial.client.dispatch("long_run", size)).id
    with trial.measuring():
        assert trial.way.export(run).count("look_up") >= size


def _resume(trial: Trial, size: int) -> None:
    trial.client.pause("paused")
    trial.sleep(_PAUSE_SECONDS)
    runs = [trial.client.dispatch("paused") for _ in range(size)]
    trial.sleep(1 + size / 20)  # Until each has met the pause.
    with trial.measuring():
        trial.way.resume("paused")
        assert [trial.wait(run).output for run in runs] == [4] * size


def _inbox(trial: Trial, size: int) -> None:
    run = trial.client.dispatch("assigning", size)
    while trial.client.instance(run).sub_status in ("Pending", "Executing"):
        trial.sleep(0.2)
    with trial.measuring():
        assert len(trial.way.inbox(run)) == size


_FEATURES: dict[str, tuple[Feature, int]] = {
    "bytes of output": (_large_output, 1_300_000),
    "bytes of input": (_large_input, 370_000),
    "gathered steps": (_running("gathering"), 70),
    "turns of an agent": (_running("researching"), 4),
    "chunks of a reply": (_streamed_reply, 700),
    "steps under a shared quota": (_running("under_a_quota"), 13),
    "events into batches": (_running("publishing"), 20),
    "steps of a redone run": (_redo, 300),
    "steps of an exported run": (_export, 300),
    "tasks in an inbox": (_inbox, 30),
    "resumed runs": (_resume, 6),
}


def features(shrink: int) -> Iterator[Finding]:
    """With `--small`, only the usual size."""
    factors = (1, 10) if shrink == 1 else (1,)
    for name, (feature, usual) in _FEATURES.items():
        sizes = [usual * factor for factor in factors]
        times, bills = (_served(feature, sizes, meter=meter) for meter in (False, True))
        times["the kit"] = _in_the_kit(feature, sizes)
        for way, trials in times.items():
            figure = " and ".join(f"{trial.seconds:.2f}" for trial in trials) + " s"
            if way in bills:
                dollars = " and ".join(f"${trial.used.dollars_per_million():,.0f}" for trial in bills[way])
                figure += f"; requests of {dollars} a million"
            measure = f"{' and '.join(f'{size:,}' for size in sizes)} {name}, by {way}"
            growth = trials[-1].seconds / trials[0].seconds
            yield Finding(measure, figure, f"at most {_MOST_GROWTH} times as long", growth <= _MOST_GROWTH)


def _served(feature: Feature, sizes: list[int], *, meter: bool) -> dict[str, list[Trial]]:
    with Runner(Options(app=_APP, folder=ROOT, tick_seconds=3600, meter=meter)) as runner:
        client = Client(runner.url, runner.key)

        def usage() -> Usage:
            return sum(list(runner.usage.values()), Usage())

        def tried(way: Interface, size: int) -> Trial:
            trial = Trial(way, client, partial(client.wait, timeout=PATIENCE), time.sleep, usage)
            feature(trial, size)
            return trial

        ways = {name: way(runner.url, runner.key) for name, way in _SERVED.items()}
        tried(ways["HTTP"], sizes[0])  # To warm the functions.
        return {name: [tried(way, size) for size in sizes] for name, way in ways.items()}


def _in_the_kit(feature: Feature, sizes: list[int]) -> list[Trial]:
    from benchmarks.features_app import app

    telemetry.log.setLevel(logging.WARNING)

    def tried(size: int) -> Trial:
        with System(app) as system, redirect_stdout(io.StringIO()):
            wait, sleep = partial(system.instance, wait=25), lambda seconds: system.advance(seconds=seconds)
            feature(trial := Trial(InTheKit(system), system.client(), wait, sleep), size)
        return trial

    return [tried(size) for size in [sizes[0], *sizes]][1:]
