"""What stands in a journal for an operation's arguments: for each name, digests of what the caller gave."""

from collections.abc import Mapping, Sequence
from typing import Any

from earmark.values import jsontext

Digests = Mapping[str, Sequence[str]]


def digests_of(readings: Sequence[Any]) -> list[str]:
    """Of each reading that `Codec.given` has of a value."""
    distinct = readings[:1] if all(reading is readings[0] for reading in readings) else readings
    return sorted({jsontext.digest(reading)[:10] for reading in distinct})


def differing(recorded: Digests, now: Digests) -> list[str]:
    return [name for name in {**recorded, **now} if set(recorded.get(name, ())).isdisjoint(now.get(name, ()))]
