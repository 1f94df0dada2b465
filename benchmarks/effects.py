"""What the raced workflows' steps do, the same on every engine."""

import json
import os
import time
import urllib.request
from pathlib import Path
from typing import Any

Order = dict[str, Any]

MAP_STEPS = 100
MAP_CONCURRENCY = 20
WAIT_SECONDS = 0.1

DECISION = {"approved": True, "note": "Within this quarter's budget for the team, as agreed. " * 3}


def order(number: int) -> Order:
    """About 200 bytes as JSON."""
    return {
        "number": number,
        "cents": 1250,
        "note": "Train to the customer and back, one night in town. " * 3,
    }


def check(order: Order) -> Order:
    return order | {"checked": True}


def announce(order: Order, task_id: str) -> None:
    """For the engines that have no webhook of their own."""
    body = json.dumps({"payload": {"taskId": task_id, "taskPayload": order}}).encode()
    urllib.request.urlopen(os.environ["BENCH_WEBHOOK_URL"], body, timeout=30).close()


def wait_100_ms(number: int) -> int:
    time.sleep(WAIT_SECONDS)
    return number


def pay(order: Order) -> Order:
    if ledger := os.environ.get("BENCH_LEDGER"):
        with Path(ledger).open("a") as file:
            file.write(f"{order['number']}\n")
    return order | {"paid": True}
