"""Reading through a whole table or index, for the few jobs that no key can serve."""

from collections.abc import Iterator
from typing import Any

from pynamodb.expressions.condition import Condition

from earmark.core import resources
from earmark.core.resources import Index, Table
from earmark.runtime import Runtime
from earmark.storage import tables

Item = dict[str, dict[str, Any]]
"""Attributes as DynamoDB types them. They are not decoded, so a row of any kind or format is found."""

Segments = list[tuple[int, int, Item | None]]
"""What is left of a scan: each unfinished segment's number, how many there were, and its position."""

_KEYS = (resources.PARTITION_KEY, resources.SORT_KEY)


def pages(
    table: Table,
    *,
    index: Index | None = None,
    where: Condition | None = None,
    also: tuple[str, ...] = (),
    after: Item | None = None,
    segment: tuple[int, int] = (0, 1),
    size: int | None = None,
) -> Iterator[tuple[list[Item], Item | None]]:
    """Each page's keys, with the attributes in `also`, and the `after` that continues from that page.

    The last page has no such position. `size` counts rows before `where` leaves some out. A table is read
    consistently; an index cannot be.
    """
    connection: Any = tables.bound().tables[table.name]  # pynamodb declares the start key as a string.
    while True:
        page = connection.scan(
            index_name=index and index.name,
            filter_condition=where,
            attributes_to_get=[*_KEYS, *also],
            consistent_read=index is None,
            exclusive_start_key=after,
            segment=segment[0],
            total_segments=segment[1],
            limit=size,
        )
        after = page.get("LastEvaluatedKey")
        yield page["Items"], after
        if not after:
            return


def side_by_side(
    rt: Runtime, table: Table, where: Condition, left: Segments | None, size: int
) -> Iterator[tuple[list[Item], Segments]]:
    """Scan a table, or what is `left` of it, on threads. Gives a page of each segment, and the rest."""

    def read(segment: tuple[int, int, Item | None]) -> tuple[list[Item], Item | None]:
        number, total, after = segment
        return next(pages(table, where=where, after=after, segment=(number, total), size=size))

    threads = rt.settings.batch_concurrency
    left = left or [(number, threads, None) for number in range(threads)]
    while left:
        found = rt.concurrently(read, left, threads)
        left = [
            (number, total, after)
            for (number, total, _), (_, after) in zip(left, found, strict=True)
            if after
        ]
        yield [item for items, _ in found for item in items], left
