"""A batch of one environment's candidates, from leasing the environment to moving its cursor."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from earmark import telemetry
from earmark.connections.reconciler import candidates, environments
from earmark.connections.reconciler.candidates import Endpoint, Refused
from earmark.connections.reconciler.environments import EnvironmentRow
from earmark.connections.records import CandidateOutcome, ConnectionRow, Need, VaultRow
from earmark.runtime import Runtime
from earmark.storage.due import Hit
from earmark.storage.rows import FAILED_CALL


class Tally:
    """A tick's counts, by metric name, and its refusals by reason."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.refusals: Counter[str] = Counter()
        self.ignored: set[Hit] = set()
        """Hits whose rows were refused or are gone, and so do not count as overdue."""
        self._lock = threading.Lock()

    def add(self, name: str) -> None:
        with self._lock:
            self.counts[str(name)] += 1

    def refuse(self, reason: Refused) -> None:
        with self._lock:
            self.counts["RefusedCandidates"] += 1
            self.refusals[reason.value] += 1


@dataclass
class Backlog:
    """An environment's due hits that are in no batch yet."""

    key: str
    hits: list[Hit]
    row: EnvironmentRow | None = None


@dataclass(eq=False)
class Batch:
    environment: EnvironmentRow
    last: Hit
    later: list[Hit]
    """The rest of the environment's backlog."""
    waiting: dict[Endpoint | None, deque[ConnectionRow]] = field(default_factory=dict)
    running: int = 0
    failed: bool = False
    """A candidate failed, and that could not be recorded."""
    unfinished: bool = False
    looked_ahead: bool = False


def open_batch(rt: Runtime, backlog: Backlog, tally: Tally) -> Batch | None:
    environment = None
    try:
        if (environment := environments.lease(rt, backlog.key, backlog.row)) is None:
            tally.add("SkippedScopes")
            return None
        hits, size = environments.from_cursor(environment, backlog.hits), rt.settings.reconciler_batch_size
        batch = Batch(environment, hits[:size][-1], hits[size:])
        for row in _read_due(rt, hits[:size], tally):
            batch.waiting.setdefault(candidates.endpoint(row), deque()).append(row)
        accepted = {row.sk for rows in batch.waiting.values() for row in rows}
        tally.ignored.update([hit for hit in hits[:size] if hit.sk not in accepted])
        return batch
    except Exception as error:
        telemetry.log_failure("an environment could not be scanned", error)
        tally.add("FailedScans")
    if environment is not None:
        try:
            environments.back_off(rt, environment)
        except Exception as error:
            telemetry.log_failure("an environment's backoff was not recorded; its lease stands in", error)
    return None


def close_batch(rt: Runtime, batch: Batch, tally: Tally) -> Backlog | None:
    """Release the environment. Return the rest of its backlog, if this tick may go on with it."""
    try:
        if batch.failed:
            environments.back_off(rt, batch.environment)
            tally.add("FailedPages")
        elif batch.unfinished or batch.waiting:
            environments.release(rt, batch.environment)
        elif environments.advance(rt, batch.environment, batch.last if batch.later else None):
            tally.add("CompletedPages")
            return Backlog(batch.environment.pk, batch.later, batch.environment) if batch.later else None
        else:
            tally.add(CandidateOutcome.LOST_RACE)
    except Exception as error:
        telemetry.log_failure("an environment's cursor was not saved", error)
        tally.add("FailedPages")
    return None


def first_delayed(rt: Runtime, batch: Batch, slow: Callable[[Endpoint | None], bool]) -> Hit | None:
    """Find the first candidate after this batch that is not a cleanup and needs no slow endpoint."""
    size = rt.settings.reconciler_batch_size
    for start in range(0, len(batch.later), size):
        if rt.deadline.near:
            break
        hits = {hit.sk: hit for hit in batch.later[start : start + size]}
        for row in _read_due(rt, list(hits.values()), Tally()):
            if row.need != Need.CLEANUP and not slow(candidates.endpoint(row)):
                return hits[row.sk]
    return None


def _read_due(rt: Runtime, hits: list[Hit], tally: Tally) -> Iterator[ConnectionRow]:
    for row in _read(hits, tally):
        if isinstance(checked := candidates.check(row, rt.now()), Refused):
            tally.refuse(checked)
        else:
            yield checked


def _read(hits: list[Hit], tally: Tally) -> list[VaultRow]:
    try:
        return VaultRow.find_many([(hit.pk, hit.sk) for hit in hits], ConnectionRow, VaultRow)
    except FAILED_CALL:
        raise
    except Exception:
        # Bisect, so that a row that is damaged or from a later version does not fail the whole batch.
        if len(hits) == 1:
            tally.refuse(Refused.UNREADABLE)
            return []
        return _read(hits[: len(hits) // 2], tally) + _read(hits[len(hits) // 2 :], tally)
