"""The latest report of a run's progress. It has a row of its own, so that it adds nothing to an append."""

from typing import Any, NamedTuple, Self

from pynamodb.attributes import BinaryAttribute, UnicodeAttribute

from earmark.core import bounds
from earmark.core.errors import TooLarge
from earmark.storage import payloads
from earmark.storage.rows import Row
from earmark.values import jsontext
from earmark.values.codec import Codec

SORT_KEY = "progress"

_CODEC: Codec[Any] = Codec(Any, "The progress")


class Report(NamedTuple):
    value: Any
    """JSON, as people see it."""
    step_key: str | None = None
    """The operation that made it, if a step did."""

    @classmethod
    def of(cls, value: object, step_key: str | None = None) -> "Report":
        shown = _CODEC.encode(value).shown
        if (size := len(jsontext.dump(shown))) > bounds.PROGRESS_BYTES:
            limit = f"16 KiB ({bounds.PROGRESS_BYTES:,})"
            raise TooLarge(f"The progress is {size:,} bytes of JSON; the limit is {limit}.")
        return cls(shown, step_key)


class Progress(Row, discriminator="progress"):
    written_format = 3

    data = BinaryAttribute(legacy_encoding=False)
    reached = UnicodeAttribute()
    """How far the worker that wrote it had come."""

    @classmethod
    def of(cls, pk: str, data: bytes, *, epoch: int, position: int) -> Self:
        return cls(pk, SORT_KEY, data=data, reached=f"{epoch:012x}.{position:08x}")

    @property
    def report(self) -> Report:
        return Report(*payloads.load(self.pk, self.data))


def write(pk: str, report: Report, *, epoch: int, position: int) -> bool:
    """Store it, unless a rival worker that had come further has reported."""
    row = Progress.of(pk, payloads.inline(report), epoch=epoch, position=position)
    return row.create(or_replace=Progress.reached <= row.reached)
