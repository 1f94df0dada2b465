"""Other threads: `ctx` is refused on them, and a step that has timed out is not over while one runs."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

import pytest

from earmark import App, Cancelled, Context, Retry, StepFailed, current_step
from earmark.testing import System
from tests.workflows.parallel import ask, work

SECOND = timedelta(seconds=1)
ONCE = {"timeout": timedelta(seconds=2), "retry": Retry(attempts=1)}


@pytest.mark.parametrize("call", ["step", "scope", "result"])
def test_ctx_is_refused_on_another_thread(rig, call):
    def body(ctx):
        task = ctx.task(ask, "a")
        calls = {
            "step": lambda: ctx.step(work, "a"),
            "scope": ctx.scope("s").__enter__,
            "result": task.result,
        }
        with ThreadPoolExecutor() as threads:
            return threads.submit(calls[call]).result()

    error = rig.instance(rig.run(body)).error
    assert (error["type"], "another thread" in error["message"], rig.ran) == ("ConfigurationError", True, {})


def test_a_lazy_result_is_consumed_inside_its_attempt():
    app, attempts = App(), []

    def fetch(page: int) -> int:
        attempts.append(current_step().attempt)
        token = current_step().access_token("crm")
        if current_step().attempt == 1:
            raise ConnectionError(f"refused: /pages/{page}?token={token}")
        return page

    @app.step
    def pages() -> list[int]:
        return map(fetch, [1, 2])

    @app.workflow
    def flow(ctx: Context) -> list[int]:
        return ctx.step(pages)

    with System(app) as system:
        system.connect("crm", api_key="the-secret")
        run = system.start(flow)
        system.advance(seconds=2)
        assert (system.output(run), attempts) == ([1, 2], [1, 2, 2])
        assert system.journal(run)[0]["failures"][0]["message"] == "refused: /pages/1?token=[redacted]"


class Booking(System):
    """`book` times out, and goes on for three seconds more, or with `hangs` until the test is over."""

    def __init__(self, body, *, hangs=False):
        app, self.seen, self.over = App(), [], threading.Event()
        self.seat = app.limit("seat", concurrency=1)

        @app.step(**ONCE)
        def book() -> None:
            self.clock.skip(seconds=2)
            until_ms = self.clock.now_ms() + 3000
            while (hangs or self.clock.now_ms() < until_ms) and not self.over.wait(0.02):
                self.clock.skip(seconds=0.5 * (not self.has_ended_a_process))
            self.seen.append("booked")

        @app.step
        def release() -> None:
            self.seen.append("released after the process ended" if self.has_ended_a_process else "released")

        @app.workflow
        def flow(ctx: Context) -> None:
            body(self, ctx)

        self.book, self.release = book, release
        super().__init__(app)

    @property
    def has_ended_a_process(self):
        return any("ends its process" in line["message"] for line in self.logs)

    def __exit__(self, *exception):
        self.over.set()
        super().__exit__(*exception)


def compensating(system, ctx):
    try:
        ctx.step(system.book)
    except StepFailed:
        ctx.step(system.release)


def compensating_a_map(system, ctx):
    try:
        ctx.map(lambda ctx, item: ctx.step(system.book) if item == 0 else ctx.sleep(SECOND) or 1 / 0, [0, 1])
    except ZeroDivisionError:
        ctx.step(system.release)


def compensating_a_cancellation(system, ctx):
    try:
        ctx.start(system.book)
        system.cancel(ctx.instance_id, settle=False)
        ctx.sleep(timedelta(days=1))
    except Cancelled:
        ctx.step(system.release)


@pytest.mark.parametrize("body", [compensating, compensating_a_map, compensating_a_cancellation])
def test_a_compensation_waits_for_the_thread_of_a_step_that_timed_out(body):
    with Booking(body) as system:
        system.output(system.start("flow"))
        assert system.seen == ["booked", "released"]


def test_a_compensation_waits_for_the_end_of_the_process_if_the_thread_hangs():
    with Booking(compensating, hangs=True) as system:
        system.output(system.start("flow"))
        assert system.seen == ["released after the process ended"]


@pytest.mark.parametrize("waits", [True, False])
def test_a_hold_outlasts_the_thread_of_a_step_that_timed_out(waits):
    def body(system, ctx):
        with suppress(StepFailed), ctx.hold(system.seat):
            booking = ctx.start(system.book)
            booking.result() if waits else ctx.restart() if not system.seen else None

    def note_giving_up(call, proceed):
        reply = proceed()
        if call.operation == "UpdateItem" and "/limit/" in call.params["Key"]["pk"]["S"]:
            system.seen += ["given up"] * (not reply["Attributes"]["holders"]["M"])
        return reply

    with Booking(body) as system, system.intercepting(note_giving_up):
        system.start("flow")
        assert system.seen[:2] == ["booked", "given up"]


@pytest.mark.parametrize("executor", [None, ThreadPoolExecutor(4)])
def test_an_async_step_that_times_out_keeps_its_place_until_its_thread_returns(executor):
    app, seen = App(), []

    def call(name: str) -> None:
        seen.append(f"{name} began")
        for _ in range(8 if name == "a" else 0):
            system.clock.skip(seconds=0.5)
            threading.Event().wait(0.03)
        seen.append(f"{name} ended")

    @app.step(limits=[app.limit("one", concurrency=1)], **ONCE)
    async def slow(name: str) -> None:
        loop = asyncio.get_running_loop()
        await (loop.run_in_executor(executor, call, name) if executor else asyncio.to_thread(call, name))

    @app.workflow
    def flow(ctx: Context) -> list[str]:
        return [type(each).__name__ for each in ctx.map(slow, "ab", return_exceptions=True)]

    with System(app) as system:
        run = system.start(flow)
        system.advance(minutes=1)
        assert system.output(run) == ["StepFailed", "NoneType"]
    assert seen == ["a began", "a ended", "b began", "b ended"]
