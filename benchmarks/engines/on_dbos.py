"""DBOS with its default settings, on Postgres, which it recommends and which spares it polling."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dbos import DBOS

from benchmarks import driver, effects
from benchmarks.effects import Order
from benchmarks.engines import postgres

check, announce, pay = (DBOS.step()(step) for step in (effects.check, effects.announce, effects.pay))


@DBOS.workflow()
def payment(order: Order) -> Order:
    return pay(order)


def _approved(order: Order) -> bool:
    announce(order, DBOS.workflow_id)
    decision = DBOS.recv("approval", timeout_seconds=3 * 86_400)
    return bool(decision and decision["approved"])


@DBOS.workflow()
def reference(order: Order) -> Order:
    checked = check(order)
    return payment(checked) if _approved(checked) else checked


@DBOS.workflow()
def ten_steps(order: Order) -> Order:
    for _ in range(9):
        order = check(order)
    return pay(order) if _approved(order) else order


@DBOS.step()
async def wait_100_ms(number: int, places: asyncio.Semaphore) -> int:
    async with places:
        await asyncio.sleep(effects.WAIT_SECONDS)
    return number


@DBOS.workflow()
async def waits_mapped(count: int) -> int:
    """Concurrent async steps. A queue would make a workflow of each, and poll for them.

    DBOS needs steps to start in a fixed order, so each waits for its place after it has started.
    """
    places = asyncio.Semaphore(effects.MAP_CONCURRENCY)
    waits = [wait_100_ms(number, places) for number in range(count)]
    return sum(await asyncio.gather(*waits, return_exceptions=True))


_WORKFLOWS = {"reference": reference, "ten_steps": ten_steps, "waits_mapped": waits_mapped}


class Dbos(driver.Engine):
    def start(self, workflow: str, input: Any) -> Any:
        return DBOS.start_workflow(_WORKFLOWS[workflow], input)

    def complete(self, task_id: str) -> None:
        DBOS.send(task_id, effects.DECISION, "approval", idempotency_key=f"approval-{task_id}")

    def output(self, run: Any) -> Any:
        return run.get_result()


@contextmanager
def launch(_: Path) -> Iterator[Dbos]:
    with postgres.server() as url:
        DBOS(config={"name": "bench", "system_database_url": url})
        DBOS.launch()
        try:
            yield Dbos()
        finally:
            DBOS.destroy()


if __name__ == "__main__":
    driver.main(launch)
