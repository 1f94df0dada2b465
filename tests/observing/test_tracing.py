"""`App(tracing=True)`, with the SDK's in-memory exporter; and the ids in the app's own logs."""

import logging.handlers
import sys
from collections import Counter
from datetime import timedelta

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from earmark import App, ConfigurationError, Context, Webhook, current_step
from earmark.testing import aws_error
from tests.workflows.parallel import work

TRACE, CALLER = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
HEADERS = {"traceparent": f"00-{TRACE}-{CALLER}-01", "tracestate": "a=1,b=2", "baggage": "user=ada"}

app = App(tracing=True, webhooks=[Webhook("https://worker.test/hook?key=hidden", secret="whsec_c2VjcmV0")])
ask = app.task("ask")


@app.step
def flaky() -> None:
    if current_step().attempt == 1:
        raise ConnectionError("a hidden password")


@app.step
async def fetch(number: int) -> int:
    with trace.get_tracer("the app").start_as_current_span("query"):
        logging.getLogger("the.app").warning("fetching")
        return number


@app.workflow(on_event="done")
def leaf(ctx: Context) -> None:
    ctx.step(fetch, 0)


@app.workflow
def order(ctx: Context) -> None:
    ctx.step(flaky)
    ctx.task(ask).result()
    ctx.map(fetch, [1, 2])
    ctx.child(leaf).result()
    ctx.publish("done")


@app.workflow
def doomed(ctx: Context) -> None:
    ctx.sleep(timedelta(seconds=1))
    raise ValueError("a hidden password")


class Spans(SpanProcessor):
    """Its batches wait an hour, so a span is exported only if Earmark flushes."""

    def __init__(self):
        self.exporter, self.open = InMemorySpanExporter(), set()
        self.provider = provider = TracerProvider()
        provider.add_span_processor(self)
        provider.add_span_processor(BatchSpanProcessor(self.exporter, schedule_delay_millis=3_600_000))

    def on_start(self, span, parent_context=None):
        self.open.add(span.context.span_id)

    def on_end(self, span):
        self.open.remove(span.context.span_id)

    def force_flush(self, timeout_millis=None):
        return True

    def all(self):
        return self.exporter.get_finished_spans()

    def traces(self):
        return {f"{span.context.trace_id:032x}" for span in self.all()}

    def tree(self):
        """How many spans there are of each name, under each parent's name."""
        names = {span.context.span_id: span.name for span in self.all()} | {int(CALLER, 16): "caller"}
        return Counter((span.parent and names[span.parent.span_id], span.name) for span in self.all())


@pytest.fixture
def spans(monkeypatch):
    """A process can set its provider only once, so this one stands in for the test's length."""
    spans = Spans()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: spans.provider)
    yield spans
    spans.provider.shutdown()


def dispatch(system, workflow, headers=HEADERS):
    reply = system.request("POST", f"/workflow-definitions/{workflow}/dispatch", headers=headers)
    system.advance(minutes=5)
    return reply.checked()["workflowInstanceId"]


def test_one_trace_goes_from_the_request_to_steps_children_events_and_webhooks(system, spans):
    run = dispatch(system, "order")
    assert spans.open == set()
    system.complete(system.task(run))
    assert spans.traces() == {TRACE}
    assert spans.tree() == {
        ("caller", "run order"): 4,
        ("run order", "step flaky"): 2,
        ("run order", "webhook Elsa.RunTask"): 1,
        ("run order", "step fetch"): 2,
        ("run order", "run leaf"): 2,
        ("run leaf", "step fetch"): 2,
        ("step fetch", "query"): 4,
    }
    (post,), (sending,) = system.webhooks, [span for span in spans.all() if "webhook" in span.name]
    assert post.headers["traceparent"] == f"00-{TRACE}-{sending.context.span_id:016x}-01"
    assert (post.headers["tracestate"], post.headers.get("baggage")) == ("a=1,b=2", None)
    states = [span.attributes["earmark.state"] for span in spans.all() if span.name == "run order"]
    assert states == ["Suspended", "Suspended", "Suspended", "Finished"]


def test_the_trace_outlives_lost_messages_and_late_deliveries(system, spans):
    def no_starts_at_first(call, proceed):
        if call.function == "worker" and call.operation == "PutItem" and "birth" in call.params["Item"]:
            raise aws_error()
        return proceed()

    with system.dropping_messages():
        system.request("POST", "/workflow-definitions/order/dispatch", headers=HEADERS)
    with system.intercepting(no_starts_at_first):
        system.advance(minutes=5)
        system.complete(system.task())
        system.advance(minutes=5)
    assert [run.sub_status for run in system.instances(leaf)] == ["Finished"] * 2
    assert spans.traces() == {TRACE}


@pytest.mark.parametrize("headers", [{}, {"traceparent": "nonsense"}])
def test_each_run_without_a_traceparent_has_one_trace_of_its_own(system, spans, headers):
    dispatch(system, "doomed", headers), dispatch(system, "doomed", headers)
    assert len(spans.traces()) == 2
    assert spans.tree() == {(None, "run doomed"): 2, ("run doomed", "run doomed"): 2}


def test_a_callers_choice_not_to_sample_is_followed(system, spans):
    dispatch(system, "order", {"traceparent": f"00-{TRACE}-{CALLER}-00"})
    assert (spans.all(), system.webhooks[0].headers["traceparent"][-3:]) == ((), "-00")


def test_a_failure_marks_its_span_and_quotes_nothing(system, spans):
    system.receiver = lambda post: 500 if len(system.webhooks) == 1 else 200
    dispatch(system, "order"), dispatch(system, "doomed")
    failed = {span.name: span.attributes["error.type"] for span in spans.all() if not span.status.is_ok}
    assert failed == {
        "step flaky": "ConnectionError",
        "webhook Elsa.RunTask": "DeliveryFailed",
        "run doomed": "Faulted",
    }
    assert not [span for span in spans.all() if "hidden" in span.to_json()]


def test_an_app_without_tracing_makes_no_span_and_stores_no_context(rig, spans):
    rig.body = lambda ctx: ctx.step(work, "a")
    dispatch(rig, "flow")
    assert (spans.all(), TRACE in str(rig.rows())) == ((), False)


def test_tracing_without_its_extra_says_what_to_install(monkeypatch):
    monkeypatch.delitem(sys.modules, "earmark.telemetry.otel")
    monkeypatch.setitem(sys.modules, "opentelemetry", None)
    with pytest.raises(ConfigurationError, match=r"earmark\[otel\]"):
        App(tracing=True)


def test_the_apps_own_logger_gets_the_runs_ids(system, spans, caplog):
    run = dispatch(system, "leaf")
    logging.getLogger("the.app").warning("outside")
    inside, outside = [record for record in caplog.records if record.name == "the.app"]
    assert (inside.tenant_id, inside.instance_id, inside.step, inside.trace_id) == (
        "acme",
        run,
        "fetch",
        TRACE,
    )
    assert not hasattr(outside, "instance_id")


def test_a_field_that_the_app_gives_its_logger_stands(rig, caplog):
    rig.behaviours["a"] = lambda: logging.getLogger("the.app").warning("hello", extra={"step": 3})
    run = rig.run(lambda ctx: ctx.step(work, "a"))
    (record,) = [record for record in caplog.records if record.name == "the.app"]
    assert (rig.output(run), record.step, record.instance_id) == ("a", 3, run)


def test_a_handler_of_the_apps_own_gets_the_ids_and_logging_is_not_patched(rig, monkeypatch):
    handler = logging.handlers.BufferingHandler(10)
    monkeypatch.setattr(logging.getLogger("the.app"), "handlers", [handler])
    rig.behaviours["a"] = lambda: logging.getLogger("the.app.below").warning("hello")
    run = rig.run(lambda ctx: ctx.step(work, "a"))
    assert [record.instance_id for record in handler.buffer] == [run]
    assert logging.Logger.makeRecord.__module__ == "logging"
