"""`ctx.report` and `current_step().report`."""

import threading
from datetime import date

import pytest
from pydantic import BaseModel, SecretStr

from earmark import Refusal, current_step
from earmark.testing import aws_error
from tests.observing.kills import at_every_call
from tests.workflows.parallel import ask, work


def is_report(call):
    return call.writes and "'progress'" in str(call.params)


def writes(rig):
    return sum(map(is_report, rig.calls))


def test_a_running_step_shows_its_first_report_at_once_and_its_latest_within_a_second(rig):
    seen = []

    def crunch():
        for done in range(1000):
            current_step().report(done)
            if done == 0:
                seen.append(rig.instance("r").progress)
        rig.clock.skip(seconds=1)
        seen.append(rig.instance("r").progress)
        current_step().report("done")

    rig.behaviours["a"] = crunch
    rig.run(lambda ctx: ctx.step(work, "a"), instance_id="r")
    assert (seen, rig.instance("r").progress) == ([0, 999], "done")
    assert writes(rig) < 10


def test_steps_on_many_threads_share_the_writes(rig):
    barrier = threading.Barrier(8, timeout=30)

    def crunch():
        barrier.wait()
        for done in range(50):
            current_step().report(done)

    rig.behaviours = dict.fromkeys("abcdefgh", crunch)
    run = rig.run(lambda ctx: ctx.map(work, "abcdefgh"))
    assert (rig.instance(run).progress, rig.states(run)) == (49, {"completed": 8})
    assert writes(rig) < 10


def test_a_replay_neither_writes_nor_goes_back_and_new_calls_interrupt_nothing(rig):
    def body(ctx, reporting=True):
        if reporting:
            ctx.report("beginning")
        ctx.step(work, "a")
        ctx.task(ask, "first").result()
        try:
            ctx.task(ask, "second").result()
        finally:
            ctx.report("ended")

    rig.behaviours["a"] = lambda: current_step().report("from the step")
    run = rig.run(lambda ctx: body(ctx, reporting=False))
    rig.body = body
    assert rig.check(run) is None
    rig.answer("first")
    assert (rig.instance(run).progress, writes(rig)) == ("from the step", 1)
    rig.answer("second")
    assert (rig.instance(run).progress, len(rig.journal(run))) == ("ended", 3)


@pytest.mark.parametrize("last", ["the workflow", "a step"])
def test_the_last_report_is_kept_through_a_kill_at_any_call(rig, last):
    def body(ctx):
        ctx.report("first")
        ctx.report("the workflow")
        ctx.step(work, last)
        ctx.task(ask, "q").result()

    def report_and_go_on():
        current_step().report("a step")
        rig.clock.skip(seconds=1)

    rig.behaviours["a step"] = report_and_go_on
    for run in at_every_call(rig, "worker", lambda: rig.run(body)):
        found = rig.instance(run)
        assert (found.sub_status, found.progress) == ("Suspended", last)


def test_a_report_that_cannot_be_written_costs_the_step_nothing(rig):
    errors = [aws_error()]

    def hook(call, proceed):
        if is_report(call) and errors:
            raise errors.pop()
        return proceed()

    rig.behaviours["a"] = lambda: current_step().report(1)
    with rig.intercepting(hook):
        run = rig.run(lambda ctx: ctx.step(work, "a"))
    assert (rig.output(run), rig.ran["a"], rig.instance(run).progress) == ("a", 1, 1)


def test_a_model_is_shown_as_json_with_its_secrets_masked(rig):
    class Stage(BaseModel):
        day: date
        token: SecretStr

    run = rig.run(lambda ctx: ctx.report(Stage(day=date(2026, 1, 5), token="hunter2")))
    assert rig.instance(run).progress == {"day": "2026-01-05", "token": "**********"}


def test_a_value_over_the_limit_is_refused_on_every_replay(rig):
    largest = "x" * (16 * 1024 - 2)

    def body(ctx):
        ctx.report(largest)
        try:
            ctx.report(largest + "x")
        except Refusal as refusal:
            return ctx.step(work, refusal.detail), ctx.task(ask, "q").result()

    run = rig.run(body)
    rig.answer("q")
    assert "the limit is 16 KiB" in rig.output(run)[0]
    assert rig.instance(run).progress == largest
