"""The test kit's deployment: invokes the handlers, delivers their messages and moves the clock."""

import importlib
import io
import json
import logging
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import Context, ContextVar
from dataclasses import replace
from datetime import datetime, timedelta
from functools import partial
from itertools import count
from typing import Any, ClassVar, NoReturn, Self

from boto3.dynamodb.types import TypeDeserializer

from earmark import bootstrap
from earmark.authoring import checks
from earmark.authoring.app import App, catalog_of
from earmark.core import resources
from earmark.core.clock import SECOND, SystemClock, to_ms
from earmark.core.errors import ConfigurationError
from earmark.core.outbound import Reply
from earmark.core.resources import ScheduleTrigger
from earmark.core.settings import Settings, variable
from earmark.devtools.events import scheduled
from earmark.runtime import Runtime
from earmark.storage.due import Lane
from earmark.storage.rows import FAILED_CALL
from earmark.telemetry import log
from earmark.testing import emulator, events, interruptions, posts
from earmark.testing.calls import AwsCall, Hook, Killed
from earmark.testing.clock import VirtualClock, span
from earmark.testing.queues import Queues, send_batch
from earmark.testing.threads import KitThreads

_FUNCTIONS = {function.name: function for function in resources.FUNCTIONS}
_SCHEDULED = [f.name for f in resources.FUNCTIONS if any(isinstance(t, ScheduleTrigger) for t in f.triggers)]
# Two shards still exercise merging, at half the queries. One thread keeps a test's order fixed.
_DEFAULTS = {"index_shards": 2, "batch_concurrency": 1, "public_url": f"https://{events.HOST}"}
_INVOCATIONS_TO_SETTLE = 20_000
# What kills or fails an invocation on AWS too. Anything else is a bug, and reaches the test.
INVOCATION_FAILURES = (Killed, *FAILED_CALL)

_invocation: ContextVar[events.Invocation | None] = ContextVar("earmark_test_invocation", default=None)
_observed: ContextVar[bool] = ContextVar("earmark_test_observed", default=True)


class Deployment:
    runtime: Runtime
    """What the handlers are given."""
    queues: Queues

    _open: ClassVar[bool] = False

    def __init__(self, app: App, *, now: datetime | None = None, seed: int = 0, **settings: Any) -> None:
        """The clock starts at `now`, or else at the present. Other keywords are Earmark's settings."""
        if not isinstance(app, App):
            raise ConfigurationError(f"A System takes an earmark.App, not a {type(app).__name__}.")
        if now is not None and now.tzinfo is None:
            raise ConfigurationError("System(now=) needs a time zone, as in datetime(..., tzinfo=UTC).")
        self.app = app
        self.clock = VirtualClock(to_ms(now) if now else SystemClock().now_ms())
        self.calls: list[AwsCall] = []
        """Every AWS call so far. Clear it to count from here."""
        self.webhooks: list[posts.Post] = []
        """Every POST so far, with the failed ones and those to OAuth providers."""
        self.receiver: posts.Receiver | None = None
        """Answers the POSTs, and may call the API. Without one, each gets a 200."""
        self._random, self._overrides = random.Random(seed), settings
        self._hooks: list[Hook] = []
        self._records: list[logging.LogRecord] = []
        self._numbers, self._exits = count(1), ExitStack()

    def __enter__(self) -> Self:
        if Deployment._open:
            raise ConfigurationError("Another System is open. A process can have one at a time.")
        with ExitStack() as exits:
            self._resource_variables = emulator.fresh_resources()
            Deployment._open = True
            exits.callback(setattr, Deployment, "_open", False)
            exits.callback(bootstrap.install, None)
            self.queues = Queues(self.clock, Settings.from_environment(self._resource_variables))
            emulator.clients()[0].route = self._route
            logger, recorder = logging.getLogger(log.name), _Recorder(self._records)
            logger.addHandler(recorder)
            exits.callback(logger.removeHandler, recorder)
            exits.enter_context(interruptions.passing_through())
            self.redeploy(self.app)
            self._exits = exits.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._exits.close()

    def redeploy(self, app: App, **settings: Any) -> None:
        """Serve another App, or other settings, on the same data and with cold caches."""
        if unknown := sorted((self._overrides | settings).keys() - Settings.model_fields.keys()):
            raise ConfigurationError(f"No setting is named {unknown[0]!r}.")
        given: dict[str, Any] = _DEFAULTS | self._overrides | settings
        checked = Settings.from_environment(
            self._resource_variables | {variable(k): v for k, v in given.items()}
        )
        checks.check(catalog := catalog_of(app), checked.worker_timeout_seconds)
        visibility_seconds = resources.visibility_seconds(checked.worker_timeout_seconds)
        self.queues.at(checked.wake_queue_url).visibility_ms = visibility_seconds * SECOND
        redeployed = hasattr(self, "runtime")
        self.app, self._overrides = app, self._overrides | settings
        # A copy, so that replacing a step leaves the App as it was for the next test.
        catalog = replace(catalog, steps=dict(catalog.steps))
        aws = emulator.clients()[0]
        threads = KitThreads(self.clock, _kill)
        self.runtime = Runtime(
            catalog, checked, aws, self.clock, self._random, self._post, threads, self._settle_meanwhile
        )
        bootstrap.install(self.runtime)
        if redeployed and self._due_times(Lane.LIMIT):
            self.invoke(resources.BOOKMARK_PROCESSOR.name)  # It notices that the limits have changed.
        if catalog.schedules:
            self.invoke(resources.SCHEDULER.name)  # A schedule counts its slots from its first tick.

    def invoke(
        self, function: str, event: Mapping[str, Any] | None = None, *, remaining_seconds: float | None = None
    ) -> Any:
        """Call one handler, by default with a schedule's event. What it raises is passed on."""
        if function not in _FUNCTIONS:
            raise ConfigurationError(
                f"No function is named {function!r}. There are: {', '.join(_FUNCTIONS)}."
            )
        declared, now = _FUNCTIONS[function], self.clock.now_ms()
        usual = (
            self.runtime.settings.worker_timeout_seconds
            if declared is resources.WORKER
            else declared.timeout_seconds
        )
        seconds = usual if remaining_seconds is None else remaining_seconds
        request_id = f"invocation-{next(self._numbers)}"
        context = events.Invocation(function, request_id, self.clock, now + int(seconds * SECOND))
        handler = importlib.import_module(declared.module).handler
        token = _invocation.set(context)
        try:
            reply = handler(scheduled(function, now) if event is None else event, context)
        finally:
            _invocation.reset(token)
        if context.killed:
            raise Killed
        return reply

    def deliver(self, function: str | None = None, *, remaining_seconds: float | None = None) -> int:
        """Hand one batch from each queue to its function, or only to that one. Returns how many batches."""
        batches = 0
        for queue in self.queues.all:
            if function in (None, queue.function.name) and (batch := self.queues.receive(queue)):
                batches += 1
                event = events.sqs(queue, batch)
                with suppress(*INVOCATION_FAILURES):
                    reply = self.invoke(queue.function.name, event, remaining_seconds=remaining_seconds)
                    self.queues.acknowledge(queue, batch, reply)
        return batches

    def settle(self, *, remaining_seconds: float | None = None) -> None:
        """Deliver messages until none is ready. Delayed and failed ones wait for `advance`."""
        for _ in range(_INVOCATIONS_TO_SETTLE):
            if not self.deliver(remaining_seconds=remaining_seconds):
                return
        raise AssertionError(f"The queues were still busy after {_INVOCATIONS_TO_SETTLE} invocations.")

    def tick(self, *, settle: bool = True) -> None:
        """Delete the rows whose TTL has passed, and run each scheduled function once."""
        emulator.delete_expired(self.clock.now_ms())
        for function in _SCHEDULED:
            with suppress(*INVOCATION_FAILURES):
                self.invoke(function)
        if settle:
            self.settle()

    def advance(self, delta: timedelta = timedelta(0), /, *, ticks: bool = True, **units: float) -> None:
        """Let time pass, as in `advance(days=3)`, stopping wherever a row, a message or a cron slot is due.

        With `ticks=False` the scheduled functions and TTL stay off, and only messages are delivered.
        """
        end_ms = self.clock.now_ms() + span(delta, units)
        tick_ms = int(self.runtime.settings.tick_seconds * SECOND)
        ticked_ms, backoff_ms = 0, tick_ms
        while True:
            self.settle()
            now = self.clock.now_ms()
            due = self._due_times() if ticks else []
            fresh = [at for at in due if at > ticked_ms]
            # A row that a tick left overdue (behind a lease, say) is tried again, less and less often.
            stuck = [ticked_ms + backoff_ms] if due and min(due) <= ticked_ms else []
            tick_at = min(fresh + stuck, default=end_ms + 1)
            message_at = self.queues.next_visible_ms()
            if message_at is not None and message_at <= min(max(tick_at, now), end_ms):
                self.clock.reach(message_at)
            elif tick_at <= end_ms:
                self.clock.reach(tick_at)
                ticked_ms, backoff_ms = self.clock.now_ms(), backoff_ms * 2 if tick_at in stuck else tick_ms
                self.tick(settle=False)
            else:
                break
        self.clock.reach(end_ms)
        if ticks:
            emulator.delete_expired(end_ms)

    @contextmanager
    def intercepting(self, hook: Hook) -> Iterator[None]:
        """Send every AWS call in the block through `hook(call, proceed)`.

        It may act before or after `proceed()`, raise in its place, call it twice, or change the reply.
        """
        self._hooks.append(hook)
        try:
            yield
        finally:
            self._hooks.remove(hook)

    @contextmanager
    def dropping_messages(self) -> Iterator[list[str]]:
        """Lose every queue message that is sent in the block. Yields the list of their bodies."""
        dropped: list[str] = []

        def drop(call: AwsCall, proceed: Callable[[], dict[str, Any]]) -> dict[str, Any]:
            if not call.messages:
                return proceed()
            dropped.extend(call.messages)
            return {"MessageId": "dropped"}

        with self.intercepting(drop):
            yield dropped

    def rows(self, table: str | None = None) -> list[dict[str, Any]]:
        """What is stored in "state", "connections" or "keys", or in all three, as plain values."""
        names = [table] if table else [declared.name for declared in resources.TABLES]
        items = [i for name in names for i in emulator.scan(getattr(self.runtime.settings, f"{name}_table"))]
        rows = [{name: _plain(value) for name, value in item.items()} for item in items]
        return sorted(rows, key=lambda row: (row["pk"], row["sk"]))

    @property
    def objects(self) -> dict[str, int]:
        """The size of each object in the bucket, by its key."""
        return emulator.object_sizes(self.runtime.settings.bucket)

    @property
    def messages(self) -> list[str]:
        """The body of every message in a queue, delayed and failed ones included."""
        return [message.body for queue in self.queues.all for message in list(queue.messages.values())]

    @property
    def logs(self) -> list[dict[str, Any]]:
        """Every line that was logged so far."""
        return [json.loads(log.registered_formatter.format(record)) for record in self._records]

    def _settle_meanwhile(self) -> None:
        """In a context of their own, as the functions share nothing with the request that waits for them."""
        Context().run(self.settle)

    def _due_times(self, lane: str = "") -> list[int]:
        return [
            int(item["due_at"]["N"])
            for table in resources.TABLES
            if resources.DUE_INDEX in table.indexes
            for item in emulator.scan(
                getattr(self.runtime.settings, table.setting), IndexName=resources.DUE_INDEX.name
            )
            if item["due_shard"]["S"].startswith(lane)
        ]

    def _route(
        self, service: str, operation: str, params: dict[str, Any], to_moto: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        if not _observed.get():
            return to_moto()
        with _killable() as caller:
            call = AwsCall(service, operation, params, caller.function_name if caller else None)
            self.calls.append(call)
            proceed: Callable[[], dict[str, Any]] = partial(self._carry_out, call, to_moto)
            for hook in list(self._hooks):
                proceed = partial(hook, call, proceed)
            return proceed()

    def _carry_out(self, call: AwsCall, to_moto: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        self.clock.skip(milliseconds=1)  # So that whatever follows a call is strictly later.
        if call.operation == "SendMessage":
            return self.queues.send(call.params)
        if call.operation == "SendMessageBatch":
            return send_batch(call.params, self.queues.send)
        if call.operation == "ChangeMessageVisibility":
            return self.queues.change_visibility(call.params)
        if call.operation == "DeleteMessage":
            return self.queues.delete(call.params)
        if call.operation == "GetQueueAttributes":
            return self.queues.attributes(call.params)
        if call.operation == "Invoke":
            try:
                reply = self.invoke(resources.TOKEN_BROKER.name, json.loads(call.params["Payload"]))
            except INVOCATION_FAILURES:
                return {"StatusCode": 200, "FunctionError": "Unhandled", "Payload": io.BytesIO(b"{}")}
            return {"StatusCode": 200, "Payload": io.BytesIO(json.dumps(reply).encode())}
        return to_moto()

    def _post(self, url: str, body: bytes, headers: Mapping[str, str], timeout_seconds: float) -> Reply:
        with _killable():
            lowered = {name.lower(): value for name, value in headers.items()}
            post = posts.Post(url, body, lowered, self.clock.now(), timeout_seconds)
            self.webhooks.append(post)
            return posts.answer(self.receiver, post)


class _Recorder(logging.Handler):
    def __init__(self, records: list[logging.LogRecord]) -> None:
        super().__init__()
        self._records = records

    def emit(self, record: logging.LogRecord) -> None:
        self._records.append(record)


@contextmanager
def unobserved() -> Iterator[None]:
    """Make the block's AWS calls without running a hook, recording a call or moving the clock."""
    token = _observed.set(False)
    try:
        yield
    finally:
        _observed.reset(token)


@contextmanager
def _killable() -> Iterator[events.Invocation | None]:
    """Mark the current invocation as killed if the block raises Killed. Raises Killed if it already is."""
    caller = _invocation.get()
    if caller and caller.killed:
        raise Killed
    try:
        yield caller
    except Killed:
        if caller:
            caller.killed = True
        raise


def _kill() -> NoReturn:
    with _killable():
        raise Killed


def _plain(value: Any) -> Any:
    if "B" in value:
        return value["B"]
    if "N" in value and value["N"].lstrip("-").isdigit():
        return int(value["N"])
    return TypeDeserializer().deserialize(value)
