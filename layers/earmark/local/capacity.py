"""DynamoDB's capacity units and stored bytes, as functions of items in their wire form. It makes no call."""

from collections.abc import Iterable
from typing import Any

from earmark.core.resources import PARTITION_KEY, SORT_KEY, Index

Item = dict[str, Any]

_WRITE_UNIT_BYTES = 1024
_READ_UNIT_BYTES = 4096
_OVERHEAD_BYTES = 100  # Stored with each row and each index entry.


def item_bytes(item: Item | None) -> int:
    return sum(len(name.encode()) + _value_bytes(value) for name, value in (item or {}).items())


def stored_bytes(item: Item | None) -> int:
    return item_bytes(item) + _OVERHEAD_BYTES if item else 0


def index_stored_bytes(index: Index, item: Item) -> int:
    return stored_bytes(_entry(index, item))


def write_units(before: Item | None, after: Item | None) -> int:
    """The units of one write: the whole row at the larger of its two sizes, even if nothing changes."""
    return _units(max(item_bytes(before), item_bytes(after)), _WRITE_UNIT_BYTES)


def index_write_units(index: Index, before: Item | None, after: Item | None) -> int:
    old, new = _entry(index, before), _entry(index, after)
    if old == new:
        return 0
    moved = old and new and any(old[key] != new[key] for key in (index.partition_key, index.sort_key))
    return write_units(old, None) + write_units(None, new) if moved else write_units(old, new)


def read_units(items: Iterable[Item | None], *, consistent: bool) -> float:
    """The units of one get or one page of a query. Sizes are summed, then rounded. A miss is billed too."""
    units = _units(sum(map(item_bytes, items)), _READ_UNIT_BYTES)
    return units if consistent else units / 2


def _entry(index: Index, item: Item | None) -> Item | None:
    if not item or index.partition_key not in item or index.sort_key not in item:
        return None
    projected = (PARTITION_KEY, SORT_KEY, index.partition_key, index.sort_key, *index.includes)
    return {name: item[name] for name in projected if name in item}


def _units(size_bytes: int, unit_bytes: int) -> int:
    return max(1, -(-size_bytes // unit_bytes))


def _value_bytes(typed: dict[str, Any]) -> int:
    ((kind, value),) = typed.items()
    match kind:
        case "S" | "B":
            return len(value.encode() if isinstance(value, str) else value)
        case "N":
            digits = value.lower().partition("e")[0].lstrip("+-").replace(".", "").strip("0")
            return -(-len(digits) // 2) + 1
        case "SS" | "BS" | "NS":
            return sum(_value_bytes({kind[0]: member}) for member in value)
        case "L":
            return 3 + len(value) + sum(map(_value_bytes, value))
        case "M":
            return 3 + len(value) + item_bytes(value)
        case _:  # BOOL and NULL
            return 1
