"""A step that was started gets its attempt before its run ends, whatever it has to wait for."""

from datetime import timedelta

import pytest

from earmark import Cancelled, RetryAfter
from earmark.testing import Killed
from tests.limits.rig import Rig


def sending(rig, names="abc"):
    def body(ctx):
        for name in names:
            ctx.start(rig.call, name)

    return body


@pytest.fixture
def rated():
    with Rig(rate=1, per=timedelta(minutes=1)) as rig:
        yield rig


@pytest.mark.parametrize("ending", ["return", "restart"])
def test_each_started_step_waits_for_its_rate_before_the_run_ends(rated, ending):
    incarnations = {}

    def body(ctx):
        if incarnations.setdefault(ctx.uuid(), len(incarnations)) == 0:
            sending(rated)(ctx)
            if ending == "restart":
                ctx.restart("run")

    rated.run("run", body)
    assert (rated.order, rated.instance("run").sub_status) == (["a"], "Suspended")
    rated.advance(minutes=3)
    assert (sorted(rated.order), rated.instance("run").sub_status) == (["a", "b", "c"], "Finished")


@pytest.mark.parametrize("trouble", [RetryAfter(60), Killed()])
def test_a_started_step_whose_attempt_did_not_count_gets_another(rig, trouble):
    troubles = [trouble]

    def behaviour():
        if troubles:
            rig.clock.skip(seconds=2)
            while rig.journal("run")[0:1] == [] and isinstance(trouble, Killed):
                pass
            raise troubles.pop()

    rig.behaviours["a"] = behaviour
    rig.run("run", sending(rig, "a"))
    rig.advance(minutes=10)
    assert (rig.instance("run").sub_status, [entry["state"] for entry in rig.journal("run")]) == (
        "Finished",
        ["completed"],
    )


def test_the_steps_that_a_compensation_starts_get_their_attempts(rated):
    def body(ctx):
        try:
            ctx.event("never").result()
        except Cancelled:
            sending(rated)(ctx)
            raise

    rated.run("run", body)
    rated.cancel("run")
    rated.advance(minutes=3)
    assert (sorted(rated.order), rated.instance("run").sub_status) == (["a", "b", "c"], "Cancelled")


def test_a_run_that_waits_only_for_its_started_steps_can_be_cancelled(rated):
    rated.run("run", sending(rated))
    rated.cancel("run")
    rated.advance(minutes=3)
    assert (rated.order, rated.instance("run").sub_status) == (["a"], "Cancelled")


def test_a_started_step_does_not_wait_for_a_branch_that_the_end_cancels(rig):
    def body(ctx):
        ctx.branch("holder", rig.holding("holder"))
        ctx.sleep(timedelta(minutes=1))
        ctx.start(rig.call, "a")

    rig.run("run", body)
    rig.advance(minutes=2)
    assert (rig.order, rig.instance("run").sub_status) == (["a"], "Finished")
