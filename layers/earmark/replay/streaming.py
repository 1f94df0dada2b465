"""Writes a run's stream, from any thread, at most five times a second unless a step ends.

A segment is stored in one transaction with the head, behind the journal's fence, and that write lists its
attempts there as *open*. The append that records an attempt takes it off the list, once its chunks or their
retraction are stored. So whatever a later wake finds open has died, and that wake retracts it.
"""

import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, Protocol

from pynamodb.expressions.update import Action

from earmark.core import bounds
from earmark.core.errors import TooLarge
from earmark.core.threads import Cancellable
from earmark.history import History
from earmark.replay.endings import Halt, Yielded
from earmark.runs import streams
from earmark.runs.heads import Head
from earmark.runs.streams import Chunk, Segment
from earmark.runtime import Runtime
from earmark.storage import payloads
from earmark.storage.rows import FAILED_CALL, Transaction

_INTERVAL_MS = 200
_SEGMENT_BYTES = 300_000


class Attempt(Protocol):
    @property
    def outcome(self) -> object | None: ...


class _Unwritten(NamedTuple):
    source: str
    chunk: Chunk
    position: int | None = None
    """Of the entry of a `ctx.emit`."""

    @property
    def item(self) -> streams.Item:
        return [self.source] if self.chunk is streams.RETRACTION else [self.source, self.chunk.value]


class Stream:
    def __init__(self, rt: Runtime, history: History) -> None:
        self._rt, self._log, self._name = rt, history.log, rt.new_id()
        self._head = Head(history.head.pk, history.head.sk, nonce=history.head.nonce)
        self._head.format = Head.written_format
        self._chunks = history.head.step_chunks or 0
        self._sources: dict[Attempt, str] = {}
        self._ended: set[str] = set()
        """The next append takes these off the head's list."""
        self._holds_up_appends = self._is_closed = self._is_lost = False
        self._unwritten: deque[_Unwritten] = deque()
        self._unwritten_bytes = self._next_write_ms = self._writers = 0
        self._batch: list[_Unwritten] = []
        """A write that fails may have landed, so the next try has the same items."""
        self._alarm: Cancellable | None = None
        self._lock = threading.Lock()
        self._writing = rt.threads.lock()

    def emit(self, attempt: Attempt, value: object) -> None:
        chunk = Chunk.of(value)
        with self._lock:
            if attempt.outcome is not None or self._is_closed or self._is_lost:  # It may have timed out.
                return
            if self._chunks >= bounds.STEP_CHUNKS:
                raise TooLarge(
                    f"A run's steps emit at most {bounds.STEP_CHUNKS:,} chunks. Use ctx.restart or children."
                )
            self._chunks += 1
            if attempt not in self._sources:
                self._sources[attempt] = self._rt.new_id(10)
            self._add(_Unwritten(self._sources[attempt], chunk))
        if self._unwritten_bytes >= _SEGMENT_BYTES:  # So that memory stays bounded.
            with suppress(*FAILED_CALL):
                self._write(everything=False)
        self._write_soon()

    def emit_recorded(self, chunks: Iterable[tuple[int, Chunk]]) -> None:
        """Store the workflow's own chunks, given the positions of their entries, which are committed."""
        with self._lock:
            for position, chunk in chunks:
                self._add(_Unwritten(streams.WORKFLOW, chunk, position))
        self.flush()

    def source_of(self, attempt: Attempt) -> str | None:
        return self._sources.get(attempt)

    def end(self, attempt: Attempt, *, counts: bool) -> None:
        """The next append records how the attempt has ended."""
        with self._lock:
            source = self._sources.pop(attempt, None)
        if source and counts:
            self._ended.add(source)
            self._holds_up_appends = True
        elif source:
            self.retract([source])

    def retract(self, sources: Iterable[str]) -> None:
        with self._lock:
            for source in sources:
                self._add(_Unwritten(source, streams.RETRACTION))
                self._ended.add(source)
        self._holds_up_appends = True

    def before_append(self) -> list[Action]:
        if self._holds_up_appends:
            self.flush()
        return [Head.open_sources.delete(self._ended)] if self._ended else []

    def after_append(self) -> None:
        self._ended = set()

    def flush(self) -> None:
        self._write(everything=True)
        if self._is_lost:
            raise Halt(Yielded())
        self._holds_up_appends = False
        self._write_soon()

    def close(self) -> None:
        with self._lock:
            self._is_closed, alarm = True, self._alarm
        if alarm:
            alarm.cancel()

    def _add(self, unwritten: _Unwritten) -> None:
        self._unwritten.append(unwritten)
        self._unwritten_bytes += unwritten.chunk.size_bytes

    def _write_soon(self, *, on_alarm: bool = False) -> None:
        """It never waits for another's write. Whoever makes that one calls this afterwards."""
        with self._lock:
            self._alarm = None if on_alarm else self._alarm
            is_needed = (self._unwritten or self._batch) and not (self._is_closed or self._is_lost)
            if self._alarm or self._writers or not is_needed:
                return
            if (wait_ms := self._next_write_ms - self._rt.now()) > 0 and not on_alarm:
                self._set_alarm(wait_ms)
                return
        with suppress(*FAILED_CALL):  # It is tried again, at the latest before the step's append.
            self._write(everything=False)
        with self._lock:
            if (self._unwritten or self._batch) and not (self._alarm or self._is_closed or self._is_lost):
                self._set_alarm(max(1, self._next_write_ms - self._rt.now()))

    def _set_alarm(self, delay_ms: int) -> None:
        self._alarm = self._rt.threads.alarm(delay_ms, lambda: self._write_soon(on_alarm=True))

    def _write(self, *, everything: bool) -> None:
        """Write one segment, or as many as hold what has been added so far."""
        with self._lock:
            self._writers += 1
        try:
            with self._writing:
                left = len(self._batch) + len(self._unwritten)
                while left > 0 and not self._is_lost:
                    self._batch = self._batch or self._take_batch()
                    self._next_write_ms = self._rt.now() + _INTERVAL_MS
                    self._is_lost = not self._store(self._batch)
                    left, self._batch = left - len(self._batch) if everything else 0, []
        finally:
            with self._lock:
                self._writers -= 1

    def _take_batch(self) -> list[_Unwritten]:
        batch, size_bytes = [], 0
        with self._lock:
            while self._unwritten and size_bytes < _SEGMENT_BYTES:
                batch.append(self._unwritten.popleft())
                size_bytes += batch[-1].chunk.size_bytes
            self._unwritten_bytes -= size_bytes
        return batch

    def _store(self, batch: list[_Unwritten]) -> bool:
        """False if a rival has appended, or has written to the stream."""
        log, end = self._log, self._log.stream_length + len(batch)
        segment = Segment(
            *streams.key(self._head, end),
            data=payloads.inline([each.item for each in batch]),
            size_bytes=sum(each.chunk.size_bytes for each in batch),
            writer=self._name,
        )
        actions: list[Action] = [Head.stream_length.set(end)]
        if of_steps := {each.source for each in batch if each.position is None}:
            actions += [Head.open_sources.add(of_steps), Head.step_chunks.set(self._chunks)]
        if positions := [each.position for each in batch if each.position is not None]:
            actions.append(Head.emitted.set(max(positions) + 1))
        tried = None
        while tried != (tried := log.own_ids):  # This worker's own append may have moved the fence meanwhile.
            transaction = Transaction().amend(self._head, actions, log.fence & log.as_streamed)
            if transaction.create(segment).commit() or self._has_landed(segment):
                log.stream_length = end
                return True
        return False

    def _has_landed(self, segment: Segment) -> bool:
        stored = Segment.find(segment.pk, segment.sk)
        return stored is not None and stored.writer == self._name
