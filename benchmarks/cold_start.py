"""Times a new interpreter up to a handler's first reply, importing only the assets that the CDK builds."""

import json
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE
from typing import Any

from benchmarks import driver, effects, stacks
from benchmarks.report import Finding, at_most
from earmark.core import resources

Times = tuple[float, float]
"""Seconds on the clock, and of CPU."""

_SAMPLES = 15
# The local runner's sandboxes are forked with everything imported, so a cold start cannot use one.
_FIRST_INVOCATION = """
import importlib, json, sys, time, types
sys.path[:0] = sys.argv[3:]
context = types.SimpleNamespace(aws_request_id="bench", get_remaining_time_in_millis=lambda: 29_000)
replies, sys.stdout = sys.stdout, sys.stderr
reply = importlib.import_module(sys.argv[1]).handler(json.loads(sys.argv[2]), context)
print(json.dumps([reply, time.process_time()]), file=replies, flush=True)
"""
# The baseline: only the libraries and one client, loaded as Earmark loads them. The collector is paused, and
# the client comes from core/aws.py, run by itself: importing it by name would import all of Earmark.
# pydantic imports most of itself on first use.
_LIBRARIES = """
import gc, importlib.util, json, sys, time
gc.disable()
sys.path[:0] = sys.argv[1:]
import botocore.session, cronsim, pynamodb.models, pynamodb.transactions
from aws_lambda_powertools import Logger, Metrics
from pydantic import BaseModel, Field, TypeAdapter
{more}
spec = importlib.util.spec_from_file_location("aws", sys.argv[-1] + "/earmark/core/aws.py")
spec.loader.exec_module(aws := importlib.util.module_from_spec(spec))
aws.Aws().client("dynamodb")
assert "earmark" not in sys.modules
print(json.dumps([None, time.process_time()]), flush=True)
"""
_MORE = {resources.API: "", resources.WORKER: "import standardwebhooks"}
_BUDGETS = {resources.API: 1.39, resources.WORKER: 1.45}


def cold_start(_: int) -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as scratch, driver.receiving_announcements(), stacks.stack() as stack:
        folders = build(Path(scratch))
        # The first task of a deployment makes its signing key, which no later cold start does.
        stack.start("reference", effects.order(0))
        stack.settle()
        samples: dict[resources.Function, list[list[Times]]] = {function: [] for function in _MORE}
        dispatch = stack.http_event(
            "POST", "/workflow-definitions/reference/dispatch", {"input": effects.order(1)}
        )
        for _sample in range(_SAMPLES):
            for function, rounds in samples.items():
                (event,) = [dispatch] if function is resources.API else stack.take(resources.WAKE_QUEUE)
                rounds.append(
                    [_first_reply(stack, function, folders, event), _libraries(stack, function, folders)]
                )
    for function, rounds in samples.items():
        for position, clock in enumerate(("time", "CPU")):
            # Other work on the machine only ever adds time, so the least is the steadiest figure.
            ours, least = (min(times[position] for times in side) for side in zip(*rounds, strict=True))
            measure = f"Cold start of {function.name}, {clock}"
            detail = f"times the libraries ({1000 * ours:.0f} ms against {1000 * least:.0f})"
            yield at_most(measure, ours / least, _BUDGETS[function], detail)


def build(scratch: Path) -> list[Path]:
    """What Lambda has in /var/task and /opt/python, built for this machine."""
    # Importing the CDK starts Node, which no other benchmark should wait for.
    from earmark_cdk import bundle
    from earmark_cdk.target import Target

    package = scratch / "project/benchmarks"
    package.mkdir(parents=True)
    for name in ("__init__.py", "effects.py", "prose.txt", "workloads.py"):
        shutil.copy(Path(__file__).with_name(name), package)
    project = bundle.Project(app=stacks.APP, code=package.parent, check_import=False)
    built = bundle.build(project, Target(sys.version_info.minor, platform.machine()), scratch / "out/assets")
    return [built.code, built.layer / "python"]


def _first_reply(stack: stacks.Stack, function: resources.Function, folders: list[Path], event: Any) -> Times:
    environment = stack.environment | {"AWS_LAMBDA_FUNCTION_NAME": function.name}
    return _time(environment, _FIRST_INVOCATION, function.module, json.dumps(event), *folders)


def _libraries(stack: stacks.Stack, function: resources.Function, folders: list[Path]) -> Times:
    return _time(stack.environment, _LIBRARIES.format(more=_MORE[function]), *folders)


def _time(environment: dict[str, str], program: str, *arguments: str | Path) -> Times:
    """Run a program in a new interpreter, until it prints its reply and its CPU time."""
    command = [sys.executable, "-I", "-B", "-S", "-c", program, *arguments]
    began = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=PIPE, stderr=PIPE, text=True) as process:
        line = process.stdout.readline()
        seconds = time.perf_counter() - began
        _, log = process.communicate()
    if not line:
        raise RuntimeError(f"The process ended without a reply:\n{log[-4000:]}")
    reply, cpu_seconds = json.loads(line)
    stacks.checked(reply)
    return seconds, cpu_seconds
