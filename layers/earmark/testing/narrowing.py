"""Hides from moto the rows that a call cannot touch.

moto copies a whole table for each transaction, and sorts one for each query, so a test's time would grow with
the square of its rows.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

from earmark.core.resources import PARTITION_KEY, SORT_KEY

Tables = dict[str, Any]
"""moto's tables by name. The `items` of each are its rows, by partition key and then by sort key."""


def narrowed(tables: Tables, operation: str, params: dict[str, Any]) -> AbstractContextManager[object]:
    if operation == "Query":
        return _for_query(tables[params["TableName"]], params)
    if operation == "TransactWriteItems":
        return _for_transaction(
            tables, [write for item in params["TransactItems"] for write in item.values()]
        )
    return nullcontext()


@contextmanager
def _for_query(table: Any, params: dict[str, Any]) -> Iterator[None]:
    """The partition key is one of the expression's strings, so the rows of all those are shown."""
    from moto.dynamodb.models.dynamo_type import DynamoType

    whole = table.items
    strings = {value["S"] for value in params["ExpressionAttributeValues"].values() if "S" in value}
    if "IndexName" in params:
        name = table.get_index(params["IndexName"]).schema[0]["AttributeName"]
        rows = [row for each in whole.values() for row in each.values() if name in row.attrs]
        rows = [row for row in rows if row.attrs[name].value in strings]
    else:
        rows = [row for string in strings for row in whole.get(DynamoType({"S": string}), {}).values()]
    table.items = _by_key(rows)
    try:
        yield
    finally:
        table.items = whole


@contextmanager
def _for_transaction(tables: Tables, writes: list[dict[str, Any]]) -> Iterator[None]:
    with ExitStack() as stack:
        for name in {write["TableName"] for write in writes}:
            items = [write.get("Key") or write["Item"] for write in writes if write["TableName"] == name]
            stack.enter_context(_only(tables, name, items))
        yield


@contextmanager
def _only(tables: Tables, name: str, items: list[dict[str, Any]]) -> Iterator[None]:
    from moto.dynamodb.models.dynamo_type import DynamoType

    whole = tables[name].items
    keys = [(DynamoType(item[PARTITION_KEY]), DynamoType(item[SORT_KEY])) for item in items]
    tables[name].items = _by_key([whole[pk].pop(sk) for pk, sk in keys if sk in whole[pk]])
    try:
        yield
    finally:
        table = tables[name]  # After a refusal it is moto's copy.
        for pk, rows in table.items.items():
            whole[pk] |= rows
        table.items = whole


def _by_key(rows: list[Any]) -> dict[Any, dict[Any, Any]]:
    items: dict[Any, dict[Any, Any]] = defaultdict(dict)
    for row in rows:
        items[row.hash_key][row.range_key] = row
    return items
