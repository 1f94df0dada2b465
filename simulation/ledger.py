"""Keeps a copy of every run, and checks the guarantees at each write.

The copies remain after a purge. The handlers cannot see them.
"""

import re
import zlib
from dataclasses import dataclass, field
from typing import Any

from earmark.messaging.dead_letters import DeadLetter
from earmark.runs import heads
from earmark.runs.heads import Head, RunState
from earmark.runs.operations import BookmarkKind, Operation, State
from earmark.storage import due, payloads
from earmark.storage.due import Lane
from earmark.storage.payloads import Blob
from earmark.storage.rows import SYSTEM, Row, tenant_of
from simulation.loop import MAX_SKEW_MS, Loop, Process
from simulation.recorder import Recorder
from simulation.storage import Item, decoded

SECRET = "planted-secret"
"""Part of every API key, OAuth token and client secret, so that a leak can be found by searching."""
REDEPLOYED = "redeployed"
"""The style of a job whose workflow acts as if its code had changed, so that its run may be interrupted."""
_SECRETS = re.compile(rf"{SECRET}|et_1\.|whsec_")
_TRACKED = ("head", "op", "blob", "dead-letter")


@dataclass
class Run:
    head: Head
    input: Any
    operations: dict[str, Operation] = field(default_factory=dict)
    """Of every incarnation, by sort key, in the order of their creation."""
    output: Any = None
    purged: bool = False
    failures: list[RunState] = field(default_factory=list)
    """Each time that it became Faulted or Interrupted."""

    @property
    def ended(self) -> bool:
        return not self.head.running

    def of_kind(self, kind: str) -> list[Operation]:
        return [row for row in self.operations.values() if row.kind == kind]


class Ledger:
    def __init__(self, loop: Loop, recorder: Recorder, *, has_faults: bool) -> None:
        self.has_faults = has_faults
        """The engine cannot tell injected kills from a workflow's own, so a few in a row interrupt a run."""
        self.runs: list[Run] = []
        self.latest: dict[str, Run] = {}
        """The newest run of each partition key. An id can be used again after a purge."""
        self.letters: dict[str, DeadLetter] = {}
        self.recorded: dict[str, tuple[int, Process]] = {}
        """By a step's label: when its result was stored, and by which invocation."""
        self.executed: set[str] = set()
        """The label of each step that has begun."""
        self.began_ms: dict[str, list[int]] = {}
        """By label, for the code that kills its worker: each time that it began."""
        self.created_ms: dict[str, int] = {}
        self.armed_ms: dict[str, int] = {}
        """By an operation's id: when it was created, and when it was armed, without clock skew."""
        self._loop, self._recorder = loop, recorder
        self._blobs: dict[str, dict[str, bytes]] = {}
        self._seen: dict[str, Any] = {}
        self._taken_ms: dict[str, int] = {}
        self._executions = 0

    def load(self, pk: str, stored: bytes | None) -> Any:
        return payloads.load(pk, stored, self._blobs.get(pk))

    def is_interrupted_by_kills(self, head: Head) -> bool:
        interrupted = head.state is RunState.INTERRUPTED
        return interrupted and "killed the worker" in self.load(head.pk, head.error)["message"]

    def child_of(self, bookmark: Operation) -> Run | None:
        """Return the run that a child bookmark started, or None if it has not started."""
        assert bookmark.child_id is not None, f"The {bookmark.label} is not a child."
        return self.latest.get(heads.partition_key(bookmark.tenant, bookmark.child_id))

    def expect_unchanged(self, label: str, value: Any) -> None:
        """Check that `value` equals the first value that was reported under `label` (G2)."""
        first = self._seen.setdefault(label, value)
        self._recorder.expect(first == value, "G2", f"{label} was {first!r:.200}, and is now {value!r:.200}.")

    def step_began(self, label: str, idempotency_key: str) -> int:
        """Check that a step may run and has its own idempotency key (G4). Return the execution's number.

        A recorded step may run again only in another worker that began before it was recorded.
        """
        if label in self.recorded:
            at_ms, writer = self.recorded[label]
            allowed = self._loop.process is not writer and self._loop.process.started_ms <= at_ms
            self._recorder.expect(allowed, "G4", f"The step {label} ran again after it was recorded.")
        for name, value in ((f"key of {label}", idempotency_key), (f"step of {idempotency_key}", label)):
            same = self._seen.setdefault(name, value) == value
            self._recorder.expect(same, "G4", f"The {name} changed from {self._seen[name]} to {value}.")
        self.executed.add(label)
        self._executions += 1
        return self._executions

    def expect_no_secret(self, text: str) -> None:
        """Check the text of a log line, metric, message, row or error body for secrets (G8)."""
        found = _SECRETS.search(text)
        context = found and text[max(0, found.start() - 200) : found.end() + 100]
        self._recorder.expect(not found, "G8", f"A secret leaked: {context}")

    def on_write(self, before: Item | None, after: Item | None) -> None:
        item = after or before or {}
        pk, caller = item["pk"]["S"], self._loop.process.tenant
        if caller:
            self._recorder.expect(
                tenant_of(pk) in (caller, SYSTEM), "G6", f"A request of {caller} wrote {pk}."
            )
        if after is None:
            if item["sk"]["S"] == heads.HEAD:
                self._on_purge(self.latest[pk])
            return
        plain = decoded(after)
        self.expect_no_secret(" ".join(_text(value) for value in plain.values()))
        row = Row.from_raw_data(plain) if after["type"]["S"] in _TRACKED else None
        if isinstance(row, Blob):
            self._blobs.setdefault(pk, {})[row.sk] = row.data
        elif isinstance(row, DeadLetter):
            self.letters[pk] = row
        elif isinstance(row, Head) and row.alias_of is None:
            self._on_head(row, created=before is None)
        elif isinstance(row, Operation) and "/run/" in pk:
            self._on_operation(row, created=before is None)

    def _on_head(self, head: Head, *, created: bool) -> None:
        expect, run = self._recorder.expect, self.latest.get(head.pk)
        if run is None or created:
            expect(not (run and head.derived), "G3", f"{head.pk} was started a second time.")
            if head.parent_pk:
                parents = (other for other in self.runs if other.head.pk == head.parent_pk)
                committed = any(head.parent_sk in parent.operations for parent in parents)
                expect(committed, "G3", f"{head.pk} was started by a command that was never committed.")
            self.latest[head.pk] = Run(head, self.load(head.pk, head.input))
            self.runs.append(self.latest[head.pk])
            return
        if head.ttl is not None:  # A tombstone.
            self._on_purge(run)
            return
        was, run.head = run.head, head
        retried = was.state is RunState.FAULTED and head.retries > was.retries and was.purged_at is None
        if not was.running and not retried:
            same = (was.state, was.output) == (head.state, head.output)
            expect(same, "G2", f"{head.pk} had ended as {was.state}, and became {head.state}.")
        if head.state is not was.state and head.state in (RunState.FAULTED, RunState.INTERRUPTED):
            run.failures.append(head.state)
        if head.state is RunState.FINISHED:
            run.output = self.load(head.pk, head.output)
        redeployed = isinstance(run.input, dict) and run.input.get("style") == REDEPLOYED
        if head.state is RunState.INTERRUPTED and not redeployed:
            why = self.load(head.pk, head.error)
            deadly = self.is_interrupted_by_kills(head) and (self.has_faults or head.workflow == "hanging")
            expect(deadly, "G9", f"{head.pk} was interrupted, with no deploy: {why}")

    def _on_purge(self, run: Run) -> None:
        self._recorder.expect(run.ended, "G1", f"{run.head.pk} was purged while it was running.")
        run.purged = True

    def _on_operation(self, row: Operation, *, created: bool) -> None:
        expect, now, run = self._recorder.expect, self._loop.now, self.latest[row.pk]
        expect(not run.purged, "G1", f"The {row.label} was written after the purge of {row.pk}.")
        was = run.operations.get(row.sk)
        if was and was.closed:
            same = not created and (was.state, was.result) == (row.state, row.result)
            expect(same, "G2", f"The {row.label} of {row.pk} was {was.state}, and is written as {row.state}.")
        run.operations[row.sk] = row
        self.created_ms.setdefault(row.id, now)
        if row.registered:
            self.armed_ms.setdefault(row.id, now)
        if row.kind == BookmarkKind.EVENT and row.deadline and not row.closed:
            expect(due.lane_of(row) == Lane.TIMER, "G2", f"The {row.label} of {row.pk} lost its deadline.")
        if row.event_id:
            # An event is held for a run that was waiting, and its next wait may be the one to take it.
            waits = (wait for wait in run.operations.values() if wait.kind == row.kind)
            in_time = self.created_ms[next(waits).id] <= self._taken_ms.setdefault(row.event_id, now)
            expect(
                in_time, "G3", f"The {row.label} of {row.pk} took an event that was spent before it waited."
            )
        fired = row.state is State.TIMED_OUT or (
            row.kind == BookmarkKind.TIMER and row.state is State.COMPLETED
        )
        if fired and row.deadline:
            expect(now >= row.deadline - MAX_SKEW_MS, "G2", f"The {row.label} of {row.pk} fired early.")
        if row.kind == BookmarkKind.STEP and row.state is State.COMPLETED:
            result = self.load(row.pk, row.result)
            self.recorded.setdefault(result["label"], (now, self._loop.process))
            self.expect_unchanged(result["label"], result)


def _text(value: dict[str, Any]) -> str:
    """Return an attribute's value as searchable text, decompressed if it is a compressed payload."""
    data = value.get("B")
    if data is None:
        return str(value.get("S", ""))
    try:
        return (zlib.decompress(data[1:]) if data[:1] == b"z" else data).decode("latin-1")
    except zlib.error:
        return str(data.decode("latin-1"))
