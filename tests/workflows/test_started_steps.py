"""`ctx.start`, and what becomes of steps that are under way."""

import threading
from datetime import timedelta

import pytest

from earmark import Cancelled, StepFailed, current_step
from earmark.testing import Killed
from tests.workflows.parallel import ask, fail_once, work


def together(ctx, names="abc"):
    return list(ctx.all(*(ctx.start(work, name) for name in names)))


def until_recorded(system, kind, state="completed"):
    """An event that is set once the journal has such an entry, and the block in which that is watched for."""
    recorded = threading.Event()

    def hook(call, proceed):
        reply = proceed()
        key = call.params.get("Key", {})
        if call.function == "worker" and call.writes and key.get("sk") == {"S": "head"}:
            journal = system.journal(key["pk"]["S"].rpartition("/")[2])
            if any((entry["kind"], entry["state"]) == (kind, state) for entry in journal):
                recorded.set()
        return reply

    return recorded, system.intercepting(hook)


def test_started_steps_overlap(rig):
    rig.behaviours = dict.fromkeys("abc", threading.Barrier(3, timeout=30).wait)
    assert rig.output(rig.run(together)) == ["a", "b", "c"]


def test_each_is_retried_by_itself_and_its_pause_holds_up_no_other(rig):
    def body(ctx):
        flaky = ctx.start(work, "a")
        return [ctx.step(work, "b"), ctx.task(ask, "b").result(), ctx.step(work, "c"), flaky.result()]

    rig.behaviours["a"] = fail_once
    run = rig.run(body)
    rig.answer("b")
    assert rig.ran == {"a": 1, "b": 1, "c": 1}
    rig.advance(minutes=11)
    assert (rig.output(run), rig.ran) == (["b", "yes", "c", "a"], {"a": 2, "b": 1, "c": 1})


def test_after_a_kill_only_unrecorded_steps_run_again(rig):
    recorded, watching = until_recorded(rig, "step")

    def die_once():
        if rig.ran["b"] == 1 and recorded.wait(30):
            raise Killed

    rig.behaviours["b"] = die_once
    with watching:
        run = rig.run(lambda ctx: together(ctx, "ab"))
    rig.advance(hours=1)
    assert (rig.output(run), rig.ran) == (["a", "b"], {"a": 1, "b": 2})


@pytest.mark.parametrize("seconds", [0, 5])
def test_a_deadly_step_does_not_use_up_its_siblings_attempts(rig, seconds):
    def die():
        rig.clock.skip(seconds=seconds)
        raise Killed

    def slow():
        threading.Event().wait(0.05)

    def body(ctx):
        handles = [ctx.start(work, name) for name in ("a", "deadly", "b")]
        with pytest.raises(StepFailed) as failure:
            handles[1].result()
        return [failure.value.error_type, handles[0].result(), handles[2].result()]

    rig.behaviours = {"deadly": die, "a": slow, "b": slow}
    run = rig.run(body)
    rig.advance(hours=4)
    assert rig.output(run) == ["Crashed", "a", "b"]
    assert [entry["failures"] for entry in rig.journal(run) if entry["state"] == "completed"] == [[], []]


def test_a_step_that_loses_a_race_is_recorded(rig):
    decided, watching = until_recorded(rig, "first")
    rig.behaviours["slow"] = lambda: decided.wait(30)
    with watching:
        run = rig.run(lambda ctx: ctx.first(ctx.start(work, "slow"), ctx.start(work, "quick")).result())
    assert (rig.output(run), rig.states(run)) == ("quick", {"completed": 2})


def test_a_timer_beats_a_slow_step(rig):
    decided, watching = until_recorded(rig, "wait")

    def slow():
        rig.clock.skip(seconds=10)
        decided.wait(30)

    rig.behaviours["slow"] = slow
    with watching:
        run = rig.run(lambda ctx: ctx.wait(ctx.start(work, "slow"), timeout=timedelta(seconds=1)) is None)
    assert (rig.output(run), rig.states(run)) == (True, {"completed": 1})


def test_an_event_with_a_type_beats_a_slow_step(rig):
    decided, watching = until_recorded(rig, "wait")

    def slow():
        rig.send_event("stop", True, settle=False)
        rig.clock.skip(seconds=10)
        decided.wait(30)

    rig.behaviours["slow"] = slow
    with watching:
        run = rig.run(lambda ctx: ctx.wait(ctx.event("stop", returns=bool), ctx.start(work, "slow")).name)
    assert rig.output(run) == "stop"


def test_a_run_that_returns_records_the_steps_that_it_started(rig):
    run = rig.run(lambda ctx: [ctx.start(work, name).name for name in "ab"])
    assert (rig.output(run), rig.states(run)) == (["work", "work"], {"completed": 2})


def test_a_restart_waits_for_the_steps_that_are_under_way(rig):
    def body(ctx):
        if not rig.ran:
            ctx.start(work, "a")
            ctx.restart()
        return "again"

    assert (rig.output(rig.run(body)), rig.ran) == ("again", {"a": 1})


def test_a_cancelled_step_gets_no_more_attempts(rig):
    def body(ctx):
        started = ctx.start(work, "a")
        ctx.task(ask, "go").result()
        started.cancel()
        with pytest.raises(StepFailed) as failure:
            started.result()
        ctx.sleep(timedelta(hours=1))
        return failure.value.error_type

    rig.behaviours["a"] = fail_once
    run = rig.run(body)
    rig.answer("go")
    rig.advance(hours=2)
    assert (rig.output(run), rig.ran) == ("Cancelled", {"a": 1})


@pytest.mark.parametrize("force", [False, True])
def test_a_step_is_recorded_before_its_run_is_cancelled(rig, force):
    order = []

    def cancel_meanwhile():
        rig.cancel(current_step().instance_id, force=force, settle=False)
        rig.clock.skip(seconds=3)
        threading.Event().wait(0.2)
        order.append("booked")

    def body(ctx):
        try:
            ctx.all(ctx.start(work, "book"), ctx.task(ask, "never"))
        except Cancelled:
            ctx.step(work, "undo")
            raise

    rig.behaviours = {"book": cancel_meanwhile, "undo": lambda: order.append("undone")}
    run = rig.run(body)
    assert rig.instance(run).sub_status == "Cancelled"
    assert (order, rig.states(run)) == (["booked", "undone"][: 2 - force], {"completed": 2 - force})


def test_a_retry_redoes_every_step_that_failed_and_no_other(rig):
    rig.broken = {"a", "c"}
    run = rig.run(together)
    assert rig.instance(run).sub_status == "Faulted"
    rig.broken = set()
    rig.retry(run)
    assert (rig.output(run), rig.ran) == (["a", "b", "c"], {"a": 2, "b": 1, "c": 2})


def test_check_sees_changed_arguments_of_a_started_step_and_runs_nothing(rig):
    def version(name):
        return lambda ctx: ctx.all(ctx.start(work, name), ctx.task(ask, "go"))

    run = rig.run(version("a"))
    assert rig.check(run) is None
    rig.body = version("b")
    assert ("'name' differs" in rig.check(run), rig.ran) == (True, {"a": 1})
