"""The cost budgets, by counts. `make bench` takes the same measures at full size."""

import json

import pytest

from benchmarks import counts
from benchmarks.workloads import app
from earmark.testing import System


def measured(measure, *arguments, seed=0):
    with System(app, seed=seed) as system:
        return measure(system, *arguments)


@pytest.mark.parametrize(
    ("workflow", "write_units", "dollars"),
    [
        ("payment", 6, 7.2),
        ("task_and_step", 31, 28.3),
        ("reference", 50, 44.2),
        ("reference_with_branch", 32, 29),
        ("ten_steps", 41, 34.6),
    ],
)
def test_a_run_keeps_to_its_write_units_and_its_dollars_a_million(
    workflow, write_units, dollars, monkeypatch
):
    monkeypatch.delenv("EARMARK_PRICES", raising=False)
    usage = measured(counts.reference_run, workflow)
    assert usage["write_units"] <= write_units
    assert usage.dollars_per_million() <= dollars


def test_from_its_completion_to_its_finish_the_reference_workflow_takes_at_most_21_calls():
    assert sum(measured(counts.completion_to_finish).calls.values()) <= 21


def test_one_more_step_takes_a_write_unit_its_share_of_a_page_and_no_message():
    life, purge = measured(counts.run_of_steps, 1)
    longer_life, longer_purge = measured(counts.run_of_steps, 31)
    pages = longer_purge["write_units"] - purge["write_units"]
    assert 1 <= pages <= 8
    assert 30 < longer_life["write_units"] - life["write_units"] <= 30 + 8
    assert (longer_life + longer_purge)["sqs.SendMessage"] == (life + purge)["sqs.SendMessage"]


def test_a_completion_is_acknowledged_after_at_most_three_calls():
    assert sum(measured(counts.acknowledgement).calls.values()) <= 3


def test_an_idle_tick_costs_the_same_however_many_runs_tenants_and_connections_wait():
    assert measured(counts.idle_ticks, 10) == measured(counts.idle_ticks, 200)


def test_an_idle_tick_pays_for_one_metric_a_function(capsys):
    with System(app) as system:
        system.tick()
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines() if '"_aws"' in line]
    groups = [group for line in lines for group in line["_aws"]["CloudWatchMetrics"]]
    assert [metric["Name"] for group in groups for metric in group["Metrics"]] == ["OldestOverdueSeconds"] * 4


def test_resuming_a_run_makes_the_same_requests_however_many_others_wait():
    assert measured(counts.resume_among, 2) == measured(counts.resume_among, 200)


@pytest.mark.parametrize(("order", "at_once"), [*((order, 1) for order in counts.ORDERS), ("shuffled", 10)])
def test_a_fan_out_ten_times_as_wide_reads_at_most_twenty_times_as_much(order, at_once):
    narrow = measured(counts.fan_out, "gated_tasks", 10, order, at_once)
    wide = measured(counts.fan_out, "gated_tasks", 100, order, at_once)
    assert wide.read_units <= 20 * narrow.read_units
    # Replays are what takes CPU. About nine are expected, against a hundred if every end caused one.
    assert 1 <= wide.replays <= 20


def test_a_map_of_sleeping_branches_reads_its_journal_twice_and_not_after_its_end():
    narrow, wide = (measured(counts.sleeping_map, count, count) for count in (20, 200))
    assert wide.read_units <= 2 * narrow.read_units
    assert (wide.journal_reads, wide.journal_reads_after_the_end) == (2, 0)


def test_a_parent_is_not_replayed_for_each_child_that_ends():
    assert 1 <= measured(counts.fan_out, "gated_children", 24, "first to last").replays <= 14


def test_a_thousand_unused_connections_cost_at_most_two_dollars_a_month(monkeypatch):
    monkeypatch.delenv("EARMARK_PRICES", raising=False)
    _, three_days = measured(counts.unused_connection, 3, False)
    assert three_days["kms_requests"] >= 3  # It is kept alive.
    assert 10 * three_days.dollars_per_million() / 1000 <= 2
