"""What a run logs: how many bytes, and what an operator can still find in them."""

import io
import json
import logging
import os
import subprocess
import sys
from contextlib import redirect_stdout
from datetime import datetime

import pytest

from benchmarks import effects, workloads
from earmark import App, Context
from earmark.telemetry import log
from earmark.testing import System

TRACE = "Root=1-5759e988-bd862e3fe1be46a994272793;Parent=53995c3f42cd8ad8;Sampled="
LAMBDA_REQUEST_ID = "8f507cfc-0000-4697-b07a-ac58fc914c95"

app = App()
attempts = []


@app.step
def flaky() -> None:
    attempts.append(None)
    if len(attempts) == 1:
        raise ConnectionError


@app.workflow
def refusing(ctx: Context) -> None:
    raise ArithmeticError


@app.workflow
def troubled(ctx: Context) -> None:
    ctx.log.info("begun", route="north")
    ctx.step(flaky)
    ctx.child(refusing).result()


@pytest.fixture(autouse=True)
def as_on_lambda(monkeypatch):
    monkeypatch.setenv("_X_AMZN_TRACE_ID", TRACE + "0")


@pytest.fixture
def system():
    with System(workloads.app) as system:
        yield system


def reference_run(system):
    task = system.start_and_wait_for_task("reference", effects.order(1))
    system.complete(task, effects.DECISION)
    return task.instance_id


def outlast_retention(system):
    for _ in range(3):
        system.clock.skip(days=31)
        system.tick()


def written(system, action):
    """The log lines, with request ids as long as Lambda's, and the metrics. The test's reads are left out."""
    before = len(system.logs)
    with redirect_stdout(io.StringIO()) as output:
        action()
    lines = [line for line in system.logs[before:] if line.get("method") != "GET"]
    lines = [line | {"request_id": LAMBDA_REQUEST_ID} for line in lines]
    return lines, [json.loads(line) for line in output.getvalue().splitlines() if '"_aws"' in line]


def size(lines, metrics):
    return sum(len(json.dumps(line, separators=(",", ":"))) + 1 for line in [*lines, *metrics])


def test_the_reference_workflow_logs_at_most_2600_bytes_from_dispatch_to_purge(system):
    idle = written(system, lambda: outlast_retention(system))
    life = written(system, lambda: reference_run(system))
    purge = written(system, lambda: outlast_retention(system))
    assert not system.instances()
    assert 0 < size(*life) + size(*purge) - size(*idle) <= 2600
    assert idle[0] == []


def test_steps_that_succeed_at_once_add_nothing_to_the_log(system):
    few, many = (written(system, lambda n=n: system.start("steps", n)) for n in (1, 20))
    assert [line["message"] for line in few[0]] == [line["message"] for line in many[0]] != []


def test_a_run_is_followed_by_its_id_to_its_child_and_to_the_key_that_answered(system):
    run = reference_run(system)
    lines = [line for line in system.logs if run in (line.get("instance_id"), line.get("parent"))]
    assert {line["tenant_id"] for line in lines} == {system.tenant}
    assert [(line["message"], line.get("operation") or line.get("workflow")) for line in lines] == [
        ("run started", "reference"),
        ("task opened", "approval"),
        ("webhook delivered", None),
        ("task completed", "approval"),
        ("run started", "payment"),
        ("run finished", "reference"),
    ]
    child = [line["message"] for line in system.logs if line.get("instance_id") == lines[4]["instance_id"]]
    assert child == ["run started", "run finished"]
    requests = {line["request_id"]: line for line in system.logs if line["message"] == "request"}
    answer = requests[lines[3]["request_id"]]
    assert (answer["route"], answer["status"]) == ("/tasks/{taskId}/complete", 200)
    assert answer["key_id"]


def test_the_dashboard_still_counts_runs_and_webhooks(system):
    _, metrics = written(system, lambda: reference_run(system))
    assert sum(sum(m.get("RunsFinished", [])) for m in metrics if m["service"] == "worker") == 2
    assert sum(sum(m.get("Delivered", [])) for m in metrics if m["service"] == "outbox") == 1


def test_with_metrics_switched_off_a_run_and_the_ticks_write_none_and_the_log_stays(system):
    system.redeploy(workloads.app, metrics_enabled=False)
    lines, metrics = written(system, lambda: (reference_run(system), outlast_retention(system)))
    assert metrics == []
    assert lines[-1]["message"] == "run finished"


def test_failures_and_the_apps_own_lines_are_whole():
    attempts.clear()
    with System(app) as system:
        run = system.start(troubled)
        system.advance(minutes=5)
        lines = [line for line in system.logs if line.get("instance_id") == run]
    by_message = {line["message"]: line for line in lines}
    failures = [line for line in lines if line["level"] == "ERROR"]
    assert [line["error_type"] for line in failures] == ["ConnectionError", "ChildFailed"]
    for line in [*failures, by_message["begun"]]:
        assert {"location", "service", "xray_trace_id"} <= line.keys()
        assert datetime.fromisoformat(line["timestamp"]).tzinfo
    assert by_message["begun"]["route"] == "north"
    assert by_message["step completed"]["attempt"] == 2
    assert {"child failed", "run faulted"} <= by_message.keys()


def test_a_line_names_its_trace_if_x_ray_records_it(system, monkeypatch):
    monkeypatch.setenv("_X_AMZN_TRACE_ID", TRACE + "1")
    reference_run(system)
    assert {line["xray_trace_id"] for line in system.logs} == {"1-5759e988-bd862e3fe1be46a994272793"}


def test_the_debug_level_adds_each_step_and_the_purge(system, caplog):
    with caplog.at_level(logging.DEBUG, log.name):
        run = reference_run(system)
        outlast_retention(system)
    messages = {line["message"] for line in system.logs if line.get("instance_id") == run}
    assert {"step completed", "child opened", "child completed", "run purged"} <= messages


def test_lambdas_log_level_neither_makes_libraries_talk_nor_overrides_the_users():
    script = """
import logging
logging.getLogger().setLevel("INFO")  # As Lambda's runtime does.
import earmark_functions
from earmark.telemetry import log
print(logging.getLogger("httpx").getEffectiveLevel(), log.log_level)
"""
    environment = os.environ | {"AWS_LAMBDA_LOG_LEVEL": "INFO", "POWERTOOLS_LOG_LEVEL": "ERROR"}
    levels = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert levels.split() == [str(logging.WARNING), str(logging.ERROR)]
