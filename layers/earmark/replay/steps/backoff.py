"""Decides what follows an attempt that raised. It does no I/O: the time and the randomness are given."""

import random
from datetime import timedelta
from typing import NamedTuple

from earmark.core.clock import SECOND, milliseconds
from earmark.core.errors import Fatal, GateClosed, RetryAfter
from earmark.declarations.catalog import Retry
from earmark.values import failures


class Postpone(NamedTuple):
    """Run again after a delay, and use up no attempt."""

    delay_ms: int


class Fail(NamedTuple):
    final: bool
    """No attempt follows, however many are left."""
    error: BaseException | None = None
    """The member of an exception group that decided that."""


def verdict(retry: Retry, error: BaseException) -> GateClosed | Postpone | Fail:
    """Earmark's own errors count from inside an exception group too, the most final first."""
    members = list(failures.members(error))
    ordinary = [member for member in members if not isinstance(member, RetryAfter | GateClosed)]
    for member in ordinary:
        if isinstance(member, (Fatal, *retry.non_retryable)):
            return Fail(final=True, error=member)
    if (closed := failures.find(error, GateClosed)) is not None:
        return closed
    delays = [getattr(member, "delay", None) for member in members if isinstance(member, RetryAfter)]
    delays_ms = [milliseconds(delay) for delay in delays if isinstance(delay, timedelta)]
    return Postpone(max(SECOND, *delays_ms)) if delays_ms else Fail(final=False)


def pause_ms(retry: Retry, attempts: int, chance: random.Random) -> int:
    """The pause after that many attempts. Jitter only lengthens it, so the declared backoff is a floor."""
    first = milliseconds(retry.backoff)
    longest = max(first, milliseconds(retry.max_backoff))
    try:
        pause = min(first * float(retry.factor) ** (attempts - 1), longest)
    except OverflowError:
        pause = longest if first else 0
    return round(pause * (1 + retry.jitter * chance.random()) if retry.jitter else pause)
