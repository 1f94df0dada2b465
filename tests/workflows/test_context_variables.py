"""The app's code runs in a context of its own, so no context variable reaches another run."""

from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from datetime import timedelta

import pytest

from earmark import App, Context, Event, InboundRequest, Retry, Webhook, current_step
from earmark.testing import System

customer = ContextVar("customer", default="nobody")


@pytest.mark.parametrize(
    "setter", ["workflow", "step", "middleware", "key", "limit", "hook", "source", "secret"]
)
def test_a_context_variable_does_not_reach_another_tenants_run(setter):
    def at(place, result=None):
        if place == setter:
            customer.set("acme")
        return result

    @contextmanager
    def middleware(step):
        yield at("middleware")

    secret = "whsec_" + "c2VjcmV0" * 4
    hook = Webhook("https://receiver.example/hook", secret=lambda: at("secret", secret))
    app = App(middleware=[middleware], webhooks=[hook])
    ask, calls = app.task("ask"), app.limit("calls", concurrency=5)

    @app.step(limits=[calls.by(lambda: at("limit", "k"))])
    def work() -> None:
        at("step")

    @app.workflow(key=lambda _: at("key", "k"))
    def writer(ctx: Context, input: None) -> None:
        at("workflow")
        ctx.step(work)
        ctx.task(ask).result()

    @app.workflow
    def reader(ctx: Context) -> str:
        return customer.get()

    @app.inbound("hook")
    def inbound(request: InboundRequest) -> None:
        at("hook")

    @app.source("source")
    def source(record) -> Event:
        return at("source", Event("seen"))

    def scenario():
        with System(app) as system:
            system.start_and_wait_for_task(writer)
            system.request("POST", "/hooks/acme/hook", key=None).checked()
            system.send_to_source("source", {})
            assert len(system.webhooks) == 1
            return system.output(system.start(reader, tenant="other"), tenant="other")

    assert copy_context().run(scenario) == "nobody"


def test_a_workflow_does_not_see_what_its_step_set_since_a_replay_would_not():
    app = App()

    @app.step
    def work() -> None:
        customer.set("the step's")

    @app.workflow
    def flow(ctx: Context) -> str:
        ctx.step(work)
        return customer.get()

    with System(app) as system:
        assert copy_context().run(lambda: system.output(system.start(flow))) == "nobody"


@pytest.mark.parametrize("delay", ["limit", "retry"])
def test_an_attempt_that_begins_later_has_the_context_in_which_its_step_was_called(delay):
    app, keys = App(), []
    one = app.limit("one", concurrency=1).by(lambda: keys.append(customer.get()) or "k")

    @app.step(limits=[one] if delay == "limit" else [], retry=Retry(backoff=timedelta(0)))
    def whose() -> str:
        if delay == "retry" and current_step().attempt == 1:
            customer.set("the first attempt's")
            raise ConnectionError
        return customer.get()

    def serve(ctx: Context, name: str) -> str:
        customer.set(name)
        handle = ctx.start(whose)
        customer.set("changed since")
        return handle.result()

    @app.workflow
    def flow(ctx: Context) -> list[str]:
        customer.set("the root's")
        return ctx.map(serve, ["a", "b", "c"])

    with System(app) as system:
        assert copy_context().run(lambda: system.output(system.start(flow))) == ["a", "b", "c"]
    assert keys == (["a", "b", "c"] if delay == "limit" else [])
