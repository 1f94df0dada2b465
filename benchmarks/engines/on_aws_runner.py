"""The AWS durable execution SDK on its in-process runner, which keeps everything in memory."""

import json
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from aws_durable_execution_sdk_python.config import CallbackConfig, Duration, MapConfig, NestingType
from aws_durable_execution_sdk_python.context import DurableContext
from aws_durable_execution_sdk_python.execution import durable_execution
from aws_durable_execution_sdk_python_testing.exceptions import DurableFunctionsLocalRunnerError
from aws_durable_execution_sdk_python_testing.runner import DurableFunctionTestRunner

from benchmarks import driver, effects
from benchmarks.effects import Order


@durable_execution
def payment(order: Order, context: DurableContext) -> Order:
    return context.step(lambda _: effects.pay(order), name="pay")


def _approved(order: Order, context: DurableContext) -> bool:
    approval = context.create_callback("approval", CallbackConfig(timeout=Duration.from_days(3)))
    context.step(lambda _: effects.announce(order, approval.callback_id), name="announce")
    return json.loads(approval.result())["approved"]


@durable_execution
def reference(order: Order, context: DurableContext) -> Order:
    checked = context.step(lambda _: effects.check(order), name="check")
    return context.invoke("payment", checked, name="payment") if _approved(checked, context) else checked


@durable_execution
def ten_steps(order: Order, context: DurableContext) -> Order:
    for _ in range(9):
        order = context.step(lambda _, order=order: effects.check(order), name="check")
    return context.step(lambda _: effects.pay(order), name="pay") if _approved(order, context) else order


@durable_execution
def waits_mapped(count: int, context: DurableContext) -> int:
    def wait(item: DurableContext, number: int, *_: object) -> int:
        return item.step(lambda _: effects.wait_100_ms(number), name="wait")

    # FLAT records each item's step, and no context around it.
    config = MapConfig(max_concurrency=effects.MAP_CONCURRENCY, nesting_type=NestingType.FLAT)
    return sum(context.map(list(range(count)), wait, "waits", config).get_results())


_WORKFLOWS = {"reference": reference, "ten_steps": ten_steps, "waits_mapped": waits_mapped}


class AwsRunner(driver.Engine):
    """A runner serves one function, so there is one for each workflow."""

    def __init__(self, runners: dict[str, DurableFunctionTestRunner]) -> None:
        self._runners = runners
        self._completions: list[str] = []

    def start(self, workflow: str, input: Any) -> Any:
        self._runner = self._runners[workflow]  # The driver ends one workflow's runs before the next's.
        return self._runner.run_async(json.dumps(input), 4 * 86_400, execution_name=uuid.uuid4().hex)

    def complete(self, task_id: str) -> None:
        self._completions.append(task_id)
        try:
            self._runner.send_callback_success(task_id, json.dumps(effects.DECISION).encode())
        except DurableFunctionsLocalRunnerError:
            if self._completions.count(task_id) < 2:  # It refuses a duplicate.
                raise

    def output(self, run: Any) -> Any:
        return json.loads(self._runner.wait_for_result(run, driver.TIMEOUT_SECONDS).result)


@contextmanager
def launch(_: Path) -> Iterator[AwsRunner]:
    with ExitStack() as stack:
        # Left to skip time, a runner could jump ahead to the task's timeout.
        runners = {
            name: stack.enter_context(DurableFunctionTestRunner(handler, skip_time=False))
            for name, handler in _WORKFLOWS.items()
        }
        runners["reference"].register_durable_function("payment", payment)
        yield AwsRunner(runners)


if __name__ == "__main__":
    driver.main(launch)
