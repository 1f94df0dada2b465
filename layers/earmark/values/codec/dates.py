"""What pydantic gets wrong of a date: it takes any digits for a Unix time, and writes a zone as an offset."""

import re
from datetime import datetime, time, timezone
from typing import Any

from pydantic_core import PydanticCustomError, TzInfo

_NUMERIC = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?", re.IGNORECASE)
_UNIX_TIME = re.compile(r"(\d{10}|\d{13})(\.\d+)?")
"""In seconds or milliseconds, from 2001 on."""
_COMPACT = re.compile(r"(19|2\d)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])[0-2]\d[0-5]\d([0-5]\d(\d{3})?)?")
"""A date and a time without separators, to the minute, the second or the millisecond."""
_SUSPECT = re.compile(rb'"[-+]?[\d.]+([eE][-+]?\d+)?"|\d{8}')
_ZONE_FILE = re.compile(r"tzfile\('(?:.*zoneinfo/)?(.+)'\)")


def may_hold_digits(text: bytes) -> bool:
    """Whether some JSON has anything that `check_not_digits` could refuse."""
    return _SUSPECT.search(text) is not None


def check_not_digits(value: Any, node_type: str) -> None:
    """Refuse 20300131 and 20300131093000, which are no Unix times, and other text that is only a number."""
    if isinstance(value, str):
        misread = _NUMERIC.fullmatch(value) and not _UNIX_TIME.fullmatch(value)
    else:
        misread = isinstance(value, int | float) and (10**7 <= value < 10**8 or _is_compact(value))
    if misread:
        raise PydanticCustomError(f"{node_type}_parsing", f"Input should be a {node_type}, not only digits")


def _is_compact(number: float) -> bool:
    return 10**11 <= number < 10**17 and _COMPACT.fullmatch(str(int(number))) is not None


def zone_of(value: datetime | time) -> list[Any] | None:
    """What its JSON leaves out: the name of its zone, and which it is of an hour that occurs twice."""
    name = None
    if value.tzinfo is not None and not isinstance(value.tzinfo, timezone | TzInfo):
        from zoneinfo import ZoneInfo

        if isinstance(value.tzinfo, ZoneInfo):
            name = value.tzinfo.key
        elif file := _ZONE_FILE.fullmatch(repr(value.tzinfo)):  # dateutil's zones have no name but this.
            name = file[1] if file[1][0] != "/" else None
    return [name, value.fold] if name or value.fold else None


def in_zone(value: datetime | time, zone: list[Any] | None) -> datetime | time:
    name, fold = zone or (None, 0)
    if name is None:
        return value.replace(fold=fold)
    from zoneinfo import ZoneInfo

    return value.replace(tzinfo=ZoneInfo(name), fold=fold)
