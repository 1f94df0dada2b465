"""What plain and async workflows' contexts share.

Every function imports this with the app, and only the worker runs a workflow. So the replay and its
operations are imported when the first context is made.
"""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

from earmark.authoring.references import check_workflow_code, declared, is_declared
from earmark.core import bounds
from earmark.core.errors import ConfigurationError, Invalid
from earmark.declarations.catalog import RequestKind, StepSpec, TaskKind, WorkflowSpec
from earmark.runs.reports import Report
from earmark.telemetry.app_log import AppLog

if TYPE_CHECKING:
    from earmark.replay.operations.mapping import Work
    from earmark.replay.replay import Replay


class BaseContext:
    """The calls that never wait, which are the same in plain and async workflows."""

    def __init__(self, replay: "Replay") -> None:
        from earmark.replay import calls

        self._replay, self._calls = replay, calls

    @property
    def instance_id(self) -> str:
        return self._replay.head.id

    @property
    def tenant_id(self) -> str:
        return self._replay.head.tenant

    @property
    def correlation_id(self) -> str | None:
        return self._replay.head.correlation_id

    @property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """A logger that adds the run's ids, and is silent while the run is replaying."""
        replay = self._replay
        return AppLog(lambda: bool(replay.scheduler.halt or replay.replaying or replay.rt is None))

    def report(self, value: object) -> None:
        """Show a value of up to 16 KiB as the run's `progress`. A replayed call changes nothing."""
        replay, report = self._replay, Report.of(value)
        if replay.reporter and not replay.scheduler.halt:
            if not replay.replaying:
                replay.reporter.report(report)
            elif replay.after_crash:
                replay.reporter.recover(report, replay.coverage.unreached)

    def emit(self, value: object) -> None:
        """Add a chunk of up to 32 KiB to the run's stream. A replayed call adds none."""
        with self._replay:
            self._calls.emit.run(self._replay, value)

    def tag(self, name: str, value: str) -> None:
        """Set one of the run's 8 tags, by which it can be found. Children that start later inherit it."""
        with self._replay:
            self._calls.tag.put(self._replay, name, value)

    def publish(
        self, name: str, payload: Any = None, *, correlation_id: str | None = None, start: bool = True
    ) -> None:
        """Send an event. It resumes waiting runs and, if `start` is true, starts `on_event` workflows."""
        with self._replay:
            self._calls.send.publish(self._replay, name, payload, correlation_id, start)

    def signal(self, instance_id: str, name: str, payload: Any = None) -> None:
        """Send an event to one run of this tenant. It is kept until that run waits for it.

        It becomes a dead letter if the run has ended, or ends without it. One that was kept before a fault
        first waits out `event_ttl`, for a retry.
        """
        with self._replay:
            self._calls.send.signal(self._replay, instance_id, name, payload)

    @contextmanager
    def scope(self, key: object) -> Iterator[None]:
        """Count the operations inside apart, so that adding or reordering scopes shifts no other's."""
        self._replay.check_thread()
        running = self._replay.branch
        outer = running.scope
        running.scope = (*outer, checked_key("A scope's key", key))
        try:
            yield
        finally:
            running.scope = outer

    def patched(self, name: str) -> bool:
        """False in a run that had passed this point before the code called it; otherwise true."""
        with self._replay:
            return self._calls.value.patched(self._replay, name)

    def restart(self, input: Any = None) -> NoReturn:
        """Begin this run again with a new input and an empty journal. Open handles are cancelled."""
        with self._replay:
            self._calls.restart.run(self._replay, input)

    def now(self) -> datetime:
        """The time, in UTC, at which the run first came to this call."""
        with self._replay:
            return self._calls.value.now(self._replay)

    def uuid(self) -> uuid.UUID:
        """A random UUID, the same on every replay."""
        with self._replay:
            return self._calls.value.uuid(self._replay)

    def _step(self, function: object) -> tuple[StepSpec, Callable[..., Any] | None]:
        catalog = self._replay.catalog
        spec = declared(catalog, catalog.steps, "step", function)
        return spec, function if callable(function) and not catalog.declares(function) else None

    def _task(self, kind: object) -> TaskKind[Any, Any]:
        catalog = self._replay.catalog
        return declared(catalog, catalog.tasks, "task", getattr(kind, "name", kind))

    def _request(self, kind: object) -> RequestKind[Any, Any]:
        catalog = self._replay.catalog
        return declared(catalog, catalog.requests, "request", getattr(kind, "name", kind))

    def _workflow(self, function: object) -> WorkflowSpec:
        catalog = self._replay.catalog
        return declared(catalog, catalog.workflows, "workflow", function)

    def _work(self, function: Any, items: object, concurrency: object) -> "Work":
        """What a map does with each item."""
        if isinstance(concurrency, bool) or not isinstance(concurrency, int) or concurrency < 1:
            raise ConfigurationError(
                f"A map's concurrency must be a whole number, at least 1, not {concurrency!r}."
            )
        if isinstance(items, set | frozenset):
            raise ConfigurationError("ctx.map knows its items by index, and a set has no order. Sort it.")
        replay, catalog = self._replay, self._replay.catalog
        if is_declared(catalog, "step", function):
            spec, passed = self._step(function)
            return self._calls.mapping.Work(
                spec.name,
                self._calls.Step,
                lambda item: self._calls.step.start(replay, spec, passed, (item,), {}),
            )
        if is_declared(catalog, "workflow", function):
            flow = self._workflow(function)
            return self._calls.mapping.Work(
                flow.name,
                self._calls.Child,
                lambda item: self._calls.child.start(replay, flow, item, None, False),
            )
        check_workflow_code(catalog, function, "ctx.map", is_async=replay.branch.is_task)
        return self._calls.mapping.Work(getattr(function, "__name__", "item"), None, partial(function, self))


def checked_key(what: str, key: object) -> str:
    if not isinstance(key, str | int | uuid.UUID):
        raise Invalid(f"{what} must be a string, an integer or a UUID, not {type(key).__name__}.")
    return bounds.check_name(what, str(key))
