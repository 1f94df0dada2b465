"""Tracing through the OpenTelemetry API. The app sets up the SDK, and so where the spans go."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from earmark.core.errors import RetryAfter
from earmark.telemetry import logs
from earmark.telemetry.tracing import Span, Tracer
from earmark.values import failures

# Not the global propagator: baggage may hold anything, and would be stored and sent to webhooks.
_W3C = TraceContextTextMapPropagator()
_TRACESTATE_CHARACTERS = 512
_FLUSH_MS = 2000


class _OtelSpan(Span):
    def __init__(self, span: trace.Span) -> None:
        self._span = span

    def describe(self, **attributes: str | int) -> None:
        self._span.set_attributes(_named(attributes))

    def fail(self, error_type: str) -> None:
        self._span.set_attribute("error.type", error_type)
        self._span.set_status(trace.StatusCode.ERROR)


class OtelTracer(Tracer):
    def __init__(self) -> None:
        self._has_spans = False

    def current(self) -> str | None:
        return " ".join(self.headers().values()) or None

    def headers(self) -> dict[str, str]:
        headers: dict[str, str] = {}
        _W3C.inject(headers)
        return {name: value for name, value in headers.items() if len(value) <= _TRACESTATE_CHARACTERS}

    def continuing(self, stored: str | None) -> AbstractContextManager[object]:
        parent, _, state = (stored or "").partition(" ")
        return _attached(_W3C.extract({"traceparent": parent, "tracestate": state}, context.Context()))

    def receiving(self, headers: Mapping[str, str]) -> AbstractContextManager[object]:
        return _attached(_W3C.extract(headers, context.get_current()))

    @contextmanager
    def span(self, name: str, kind: str, **attributes: str | int) -> Iterator[Span]:
        started = trace.get_tracer("earmark").start_as_current_span(
            name,
            kind=trace.SpanKind[kind.upper()],
            attributes=_named(attributes),
            record_exception=False,
            set_status_on_exception=False,
        )
        with started as current, logs.bound(trace_id=_trace_id(current)):
            span = _OtelSpan(current)
            try:
                yield span
            except Exception as error:
                if failures.find(error, RetryAfter) is None:
                    span.fail(type(next(failures.members(error))).__name__)
                raise
            finally:
                self._has_spans = True

    def attempt(self, step: Any) -> AbstractContextManager[object]:
        ids = {"tenant_id": step.tenant_id, "instance_id": step.instance_id, "workflow": step.workflow}
        return self.span(f"step {step.name}", "internal", step=step.name, attempt=step.attempt, **ids)

    def flush(self) -> None:
        """Only an SDK's provider has the method. An exporter that fails must not fail the invocation."""
        if self._has_spans:
            self._has_spans = False
            with suppress(Exception):
                trace.get_tracer_provider().force_flush(_FLUSH_MS)  # type: ignore[attr-defined]


@contextmanager
def _attached(wanted: context.Context) -> Iterator[None]:
    token = context.attach(wanted)
    try:
        yield
    finally:
        context.detach(token)


def _named(attributes: Mapping[str, str | int]) -> dict[str, str | int]:
    return {f"earmark.{name}": value for name, value in attributes.items()}


def _trace_id(span: trace.Span) -> str | None:
    ids = span.get_span_context()
    return trace.format_trace_id(ids.trace_id) if ids.is_valid else None
