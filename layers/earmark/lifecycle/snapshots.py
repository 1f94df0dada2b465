"""A run's rows as they are stored, so that it can be replayed elsewhere."""

import base64
from collections.abc import Callable
from typing import Any

from pydantic import BaseModel

from earmark.history import History
from earmark.outbox import items
from earmark.runs.heads import Head
from earmark.storage.rows import Row, check_format


class RunSnapshot(BaseModel, defer_build=True):
    """A run's rows in DynamoDB's JSON form, a page at a time. They hold no secret of Earmark's."""

    operations: list[dict[str, Any]]
    next_key: str | None = None


def snapshot(head: Head, *, after: str | None, max_bytes: int) -> RunSnapshot:
    rows: list[dict[str, Any]] = []
    size, beyond = 0, Row.sk > after if after else None
    for item in Row.items(head.pk, range_key_condition=beyond, consistent_read=True):
        if size >= max_bytes:
            return RunSnapshot(operations=rows, next_key=rows[-1]["sk"]["S"])
        if not item["sk"]["S"].startswith(items.PREFIX):
            check_format(item)
            rows.append(_with_bytes(item, lambda data: base64.b64encode(data).decode()))
            size += len(str(rows[-1]))
    return RunSnapshot(operations=rows)


def history_of(snapshot: RunSnapshot) -> History | None:
    return History.of(_with_bytes(row, base64.b64decode) for row in snapshot.operations)


def _with_bytes(row: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    return {name: {"B": convert(value["B"])} if "B" in value else value for name, value in row.items()}
