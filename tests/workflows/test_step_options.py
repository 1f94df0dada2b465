"""Async steps, timeouts, `at_most_once`, `match_arguments`, retry policies and middleware."""

import asyncio
import itertools
import threading
from contextlib import contextmanager
from datetime import datetime, timedelta

import pytest

from earmark import App, ConfigurationError, Context, Retry, RetryAfter, StepFailed, current_step
from earmark.testing import Killed, System

MINUTE = timedelta(minutes=1)


def app_of(function, *, middleware=(), **options):
    """An app whose workflow `flow` gives the step's result, or how it failed."""
    app = App(middleware=middleware)
    step = app.step("work", **options)(function)

    @app.workflow
    def flow(ctx: Context):
        try:
            return ctx.step(step)
        except StepFailed as error:
            return error.error_type

    return app


def pauses(entry):
    times = [datetime.fromisoformat(failure["at"]) for failure in entry["failures"]]
    return [(later - earlier).total_seconds() for earlier, later in itertools.pairwise(times)]


def refuse():
    raise ConnectionError("refused")


def test_async_steps_of_all_runs_share_one_event_loop():
    loops = []

    async def work() -> str:
        loops.append(asyncio.get_running_loop())
        await asyncio.sleep(0)
        return current_step().name

    with System(app_of(work)) as system:
        assert [system.output(system.start("flow")) for _ in range(2)] == ["work", "work"]
    assert loops[0] is loops[1] and not loops[0].is_closed()


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError, ValueError])
def test_whatever_an_async_step_raises_is_an_ordinary_failure(error):
    async def work():
        raise error

    with System(app_of(work, retry=Retry(attempts=1))) as system:
        assert system.output(system.start("flow")) == error.__name__


@pytest.mark.parametrize("clock", ["virtual", "real"])
def test_an_async_step_is_cancelled_at_its_timeout_and_retried(clock):
    cleaned_up = []

    async def work() -> int:
        if current_step().attempt == 1:
            try:
                system.clock.skip(seconds=31 if clock == "virtual" else 0)
                await asyncio.Event().wait()
            finally:
                cleaned_up.append(True)
        return current_step().attempt

    timeout = timedelta(seconds=30 if clock == "virtual" else 0.3)
    with System(app_of(work, timeout=timeout)) as system:
        run = system.start("flow")
        system.advance(seconds=2)
        assert (system.output(run), cleaned_up) == (2, [True])
        assert system.journal(run)[0]["failures"][0]["type"] == "TimedOut"


def test_a_plain_step_that_times_out_has_its_late_result_discarded():
    def work() -> str:
        system.clock.skip(seconds=61)
        return "late"

    with System(app_of(work, timeout=MINUTE, retry=Retry(attempts=2))) as system:
        run = system.start("flow")
        system.advance(seconds=2)
        assert (system.output(run), system.journal(run)[0]["attempts"]) == ("TimedOut", 2)


def test_a_thread_that_never_returns_is_recorded_and_ends_the_process(monkeypatch):
    release, freed_early = threading.Event(), []

    def export_spans(tracer) -> None:
        if any("ends its process" in line["message"] for line in system.logs):
            freed_early.append(any(call.operation == "DeleteMessage" for call in system.calls))

    monkeypatch.setattr("earmark.telemetry.tracing.Tracer.flush", export_spans)

    def work() -> int:
        if current_step().attempt == 1:
            system.clock.skip(seconds=3)
            release.wait()
        return current_step().attempt

    with System(app_of(work, timeout=timedelta(seconds=2)), worker_timeout_seconds=4) as system:
        run = system.start("flow")
        assert freed_early[0] is False
        system.advance(seconds=2)
        release.set()
        assert system.output(run) == 2


def test_a_step_begins_only_if_its_timeout_fits_the_time_that_is_left():
    app, left = App(), []

    @app.step
    def slow() -> None:
        system.clock.skip(seconds=100)

    @app.step(timeout=timedelta(seconds=250))
    def long() -> None:
        left.append(round(current_step().remaining.total_seconds()))

    @app.workflow
    def flow(ctx: Context) -> None:
        ctx.step(slow)
        ctx.step(long)

    with System(app) as system:
        system.output(system.start(flow))
    assert left == [250]


def test_a_slow_step_shows_as_running():
    seen = []

    def work() -> None:
        system.clock.skip(seconds=5)
        run = current_step().instance_id
        seen.append((system.instance(run).sub_status, [entry["state"] for entry in system.journal(run)]))

    with System(app_of(work)) as system:
        run = system.start("flow")
        assert [(entry["state"], entry["attempts"]) for entry in system.journal(run)] == [("completed", 1)]
    assert seen == [("Executing", ["running"])]


@pytest.mark.parametrize(
    ("trouble", "outcome"), [("kill", "OutcomeUnknown"), ("timeout", "OutcomeUnknown"), ("error", "OSError")]
)
def test_a_step_that_runs_at_most_once_is_not_run_again(trouble, outcome):
    calls = []

    def work() -> None:
        calls.append(1)
        system.clock.skip(minutes=2 if trouble == "timeout" else 0)
        raise Killed if trouble == "kill" else OSError

    with System(app_of(work, at_most_once=True, timeout=MINUTE)) as system:
        run = system.start("flow")
        system.advance(hours=1)
        assert (system.output(run), calls) == (outcome, [1])


def test_only_retry_after_and_an_operator_run_an_at_most_once_step_again():
    app, troubles = App(), [RetryAfter(5), Killed()]

    @app.step(at_most_once=True)
    def pay() -> str:
        if troubles:
            raise troubles.pop(0)
        return "paid"

    @app.workflow
    def flow(ctx: Context) -> str:
        return ctx.step(pay)

    with System(app) as system:
        run = system.start(flow)
        system.advance(hours=1)
        assert system.instance(run).error["cause"]["type"] == "OutcomeUnknown"
        system.retry(run)
        assert system.output(run) == "paid"


@pytest.mark.parametrize(("match", "state"), [(False, "Finished"), (True, "Interrupted")])
def test_without_match_arguments_an_edited_prompt_interrupts_nothing(match, state):
    def version(prompt):
        app = App()

        @app.step(match_arguments=match)
        def ask(prompt: str) -> str:
            return prompt

        @app.workflow
        def flow(ctx: Context) -> list[str]:
            before = ctx.step(ask, prompt)
            ctx.event("go").result()
            return [before, ctx.step(ask, prompt)]

        return app

    with System(version("old")) as system:
        run = system.start("flow")
        system.redeploy(version("new"))
        system.send_event("go")
        assert system.instance(run).sub_status == state
        assert match or system.output(run) == ["old", "new"]


def test_pauses_grow_by_the_factor():
    with System(app_of(refuse, retry=Retry(attempts=4, backoff=10 * MINUTE, factor=1.5))) as system:
        run = system.start("flow")
        system.advance(hours=1)
        assert pauses(system.journal(run)[0]) == pytest.approx([600, 900, 1350], abs=2)


def test_jitter_lengthens_each_pause_by_up_to_its_fraction():
    with System(app_of(refuse, retry=Retry(attempts=6, backoff=MINUTE, factor=1, jitter=0.5))) as system:
        run = system.start("flow")
        system.advance(hours=1)
        seconds = pauses(system.journal(run)[0])
    assert all(60 <= pause <= 92 for pause in seconds) and len(set(map(round, seconds))) > 2


def test_a_non_retryable_error_fails_the_step_at_once():
    with System(app_of(refuse, retry=Retry(non_retryable=(OSError,)))) as system:
        run = system.start("flow")
        assert (system.output(run), system.journal(run)[0]["attempts"]) == ("ConnectionError", 1)


@pytest.mark.parametrize("error", [RetryAfter(50), ConnectionError()])
def test_give_up_after_bounds_attempts_and_pauses(error):
    calls = []

    def work():
        calls.append(1)
        raise error

    retry = Retry(attempts=100, backoff=timedelta(seconds=50), factor=1, give_up_after=2 * MINUTE)
    with System(app_of(work, retry=retry)) as system:
        run = system.start("flow")
        system.advance(minutes=2)
        assert (system.output(run), len(calls)) == (type(error).__name__, 3)


@pytest.mark.parametrize("is_async", [False, True])
def test_middleware_wraps_each_attempt_and_sees_its_exception(is_async):
    events = []

    def named(name):
        @contextmanager
        def middleware(step):
            events.append(f"{name} enters {step.workflow}/{step.name} {step.attempt}")
            try:
                yield
            except OSError as error:
                events.append(f"{name} sees {error}")
                raise

        return middleware

    def plain() -> str:
        return refuse() if current_step().attempt == 1 else "done"

    async def awaited() -> str:
        return plain()

    with System(app_of(awaited if is_async else plain, middleware=[named("a"), named("b")])) as system:
        run = system.start("flow")
        system.advance(seconds=2)
        assert system.output(run) == "done"
    first = ["a enters flow/work 1", "b enters flow/work 1", "b sees refused", "a sees refused"]
    assert events == [*first, "a enters flow/work 2", "b enters flow/work 2"]


def test_a_middleware_cannot_turn_a_failure_into_a_result():
    @contextmanager
    def swallow(step):
        try:
            yield
        except OSError:
            return

    with System(app_of(refuse, middleware=[swallow], retry=Retry(attempts=1))) as system:
        assert system.output(system.start("flow")) == "ConnectionError"


def test_a_steps_log_has_the_ids_of_its_run():
    with System(app_of(lambda: current_step().log.info("hello", order=7), timeout=MINUTE)) as system:
        run = system.start("flow")
        (line,) = (line for line in system.logs if line["message"] == "hello")
    assert (line["instance_id"], line["step"], line["order"]) == (run, "work", 7)


@pytest.mark.parametrize(
    ("declare", "named"),
    [
        (lambda: app_of(refuse, at_most_once=True, retry=Retry(attempts=2)), "at_most_once"),
        (lambda: app_of(refuse, timeout=timedelta(0)), "timeout"),
        (lambda: app_of(refuse, timeout=30), "timedelta"),
        (lambda: app_of(refuse, timeout=16 * MINUTE), "900 s"),
        (lambda: System(app_of(refuse, timeout=6 * MINUTE)).__enter__(), "at most 300 s"),
        (lambda: app_of(refuse, middleware=[3]), "middleware"),
        (lambda: Retry(factor=0.5), "factor"),
        (lambda: Retry(jitter=2), "jitter"),
        (lambda: Retry(non_retryable=("ValueError",)), "non_retryable"),
        (lambda: Retry(give_up_after=60), "give_up_after"),
    ],
)
def test_a_bad_option_is_refused_by_name(declare, named):
    with pytest.raises(ConfigurationError, match=named):
        declare()
