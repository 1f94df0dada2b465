"""Programs that the release began, this tree finishes: part of `make upgrade-check`."""

import json
from contextlib import nullcontext

import pytest

from tests.compatibility import archive
from tests.compatibility import release as releases
from tests.programs import seeds, verdict
from tests.programs.app import app
from tests.programs.driver import Driver
from tests.programs.generator import generate
from tests.programs.mishaps import Mishaps
from tests.programs.world import world

SEEDS = seeds.chosen([35, 36, 42, 46, 64, 78, 120, 130, 131, 186, 199, 293])
"""Between them these are stopped in each situation of `stops.py`."""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stops")
    releases.install(tmp_path_factory.mktemp("release")).run("tests.programs.stops", folder, *SEEDS)
    return folder


@pytest.mark.parametrize("seed", SEEDS)
def test_a_program_that_was_stopped_under_the_release_ends_as_it_would_have(folder, seed):
    program, ended = generate(seed, may_share=False), json.loads((folder / f"{seed}.json").read_text())
    if "problem" in ended:
        pytest.skip(f"The release itself gets this program wrong: {ended['problem']}")
    stops = sorted(folder.glob(f"{seed}-*.jsonl"))
    assert stops
    for path in stops:
        print("Going on from", path)
        with archive.opened(path, app, with_messages=seed % 3 > 0, seed=-1 - seed) as (system, notes):
            world.reset(**notes["world"])
            driver = Driver(system, program)
            system.key()
            with system.intercepting(Mishaps(driver, seed)) if seed % 4 < 2 else nullcontext():
                driver.finish()
            verdict.check_outcome(system, program)
            _check_names(ended["world"], set(notes["runs"]))
            verdict.check_nothing_is_left(system)


def _check_names(released, runs):
    """The runs that had begun use the release's keys, ids and tokens, also in what they do later."""

    def names(state):
        keys = {f"{run} {label}": key for run, label, key, _ in state["attempts"] if run in runs}
        ids = {name: id for name, id in state["ids"].items() if name.split()[0] in runs}
        return keys | ids | state["tokens"]

    ours, theirs = names(vars(world)), names(released)
    assert {name: ours[name] for name in ours if name in theirs} == {
        n: theirs[n] for n in theirs if n in ours
    }
