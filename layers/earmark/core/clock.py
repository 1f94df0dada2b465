"""Time, as whole milliseconds since the epoch."""

import time
from datetime import UTC, datetime, timedelta
from typing import NamedTuple, Protocol

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LAST_MS = 253_402_300_799_000  # The end of the year 9999, where datetime stops.


class Clock(Protocol):
    def now_ms(self) -> int: ...

    def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class Deadline(NamedTuple):
    """When a Lambda invocation began, and when it will be killed."""

    clock: Clock
    started_ms: int
    ends_ms: int

    @property
    def elapsed_ms(self) -> int:
        return self.clock.now_ms() - self.started_ms

    @property
    def remaining_ms(self) -> int:
        return self.ends_ms - self.clock.now_ms()

    @property
    def near(self) -> bool:
        """Whether to stop taking work, and use the time that is left to save progress."""
        return self.remaining_ms <= min(10 * SECOND, (self.ends_ms - self.started_ms) // 4)

    def share(self, fraction: float) -> "Deadline":
        """An earlier deadline, so that one of several jobs leaves time for the others."""
        now = self.clock.now_ms()
        return Deadline(self.clock, now, now + int((self.ends_ms - now) * fraction))


def milliseconds(delta: timedelta) -> int:
    """Rounded up, so that nothing happens early."""
    return -(-delta // _MILLISECOND)


def to_ms(moment: datetime) -> int:
    return milliseconds(moment - _EPOCH)


def to_datetime(ms: int) -> datetime:
    return _EPOCH + min(ms, _LAST_MS) * _MILLISECOND


def to_optional_datetime(ms: int | None) -> datetime | None:
    return None if ms is None else to_datetime(ms)
