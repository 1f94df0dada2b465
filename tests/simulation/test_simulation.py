"""A short set of seeds. `make simulate` runs many."""

import os
import subprocess
import sys

import pytest

from simulation.faults import Fault
from simulation.mutations import ENGINE, ROOT
from simulation.recorder import GUARANTEES
from simulation.rules import CONTROLS, MUTATIONS
from simulation.scenarios import limits
from simulation.seed import kill_once, simulate

SEEDS = range(30)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_guarantees_hold_under_faults(seed):
    assert simulate(seed).violation is None


def test_those_seeds_check_every_guarantee():
    unchecked = set(GUARANTEES)
    for seed in SEEDS:
        if unchecked:
            unchecked -= simulate(seed).checked.keys()
    assert unchecked == set()


def test_a_seed_gives_the_same_history_in_another_process():
    here = simulate(3)
    assert here.injected and here.digest != simulate(4).digest
    there = subprocess.run(
        [sys.executable, "-m", "simulation", "--replay", "3"],
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "12345"},
        capture_output=True,
        text=True,
    )
    assert f"history {here.digest}" in there.stdout


@pytest.mark.parametrize("kill", [Fault.KILL_BEFORE, Fault.KILL_AFTER])
def test_the_reference_workflow_survives_a_kill_at_each_of_its_aws_calls(kill):
    without_kill = kill_once(None)
    assert without_kill.violation is None and without_kill.counts["runs"] == 2
    for number in range(1, without_kill.counts["AWS calls"] + 1):
        result = kill_once((number, kill))
        assert (number, result.violation, result.injected[kill]) == (number, None, 1)


def test_a_place_is_handed_on_after_a_kill_at_each_aws_call():
    for number in range(1, kill_once(None, limits.handing_over).counts["AWS calls"] + 1):
        assert (number, kill_once((number, Fault.KILL_AFTER), limits.handing_over).violation) == (
            number,
            None,
        )


@pytest.mark.parametrize("mutation", (*MUTATIONS, CONTROLS[0]), ids=lambda mutation: mutation.rule)
def test_each_mutation_still_fits_the_engine(mutation):
    compile(mutation.apply((ROOT / ENGINE / mutation.path).read_text()), mutation.path, "exec")
