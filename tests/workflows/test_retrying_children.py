"""A faulted child is not retried once a run above it has made up for its failure, or is about to."""

from contextlib import suppress

import pytest

from earmark import Cancelled, ChildFailed
from earmark.core.errors import Conflict
from tests.workflows.parallel import Rig, ask, child, middle, work


def faulted(rig, body, workflow=child):
    """The id of a run of that workflow which has faulted under this parent, and would now succeed."""
    rig.broken.add("charge")
    rig.run(body, instance_id="parent")
    rig.broken.clear()
    (run,) = rig.instances(workflow)
    assert run.sub_status == "Faulted"
    return run.id


def refusal(rig, run):
    with pytest.raises(Conflict) as refused:
        rig.retry(run)
    assert rig.ran["charge"] == 1
    return refused.value.code


@pytest.mark.parametrize("detached", [False, True])
@pytest.mark.parametrize("then", ["raise", "return", "wait", "restart"])
def test_a_child_whose_parent_has_compensated_is_not_retried(rig, then, detached):
    def body(ctx):
        if then == "restart" and Rig.current.ran["release"]:
            return None
        try:
            return ctx.child(child, "charge", detached=detached).result()
        except ChildFailed:
            ctx.step(work, "release")
            if then == "raise":
                raise
        return (
            ctx.task(ask, "next").result() if then == "wait" else ctx.restart() if then == "restart" else None
        )

    assert refusal(rig, faulted(rig, body)) == "compensated"


@pytest.mark.parametrize("workflow", [child, middle])
def test_nor_is_a_run_further_down(rig, workflow):
    def body(ctx):
        with suppress(ChildFailed):
            ctx.branch("b", lambda ctx: ctx.child(middle, "charge").result()).result()
        ctx.step(work, "release")

    assert refusal(rig, faulted(rig, body, workflow)) == "compensated"


def test_nor_one_whose_parent_has_compensated_for_a_cancellation(rig):
    def body(ctx):
        ctx.child(child, "charge")
        try:
            ctx.task(ask, "first").result()
        except Cancelled:
            ctx.step(work, "release")

    run = faulted(rig, body)
    rig.cancel("parent")
    assert refusal(rig, run) == "compensated"


def test_a_child_waits_with_its_retry_until_the_parent_has_made_up_its_mind(rig):
    def body(ctx):
        charge = ctx.child(child, "charge")
        ctx.task(ask, "first").result()
        return charge.result()

    run = faulted(rig, body)
    assert refusal(rig, run) == "parent_running"
    rig.answer("first")
    rig.retry(run)
    assert rig.asked() == ["charge"]


def test_a_child_whose_parent_only_took_note_of_its_failure_is_retried(rig):
    def body(ctx):
        return [type(each).__name__ for each in ctx.map(child, ["charge"], return_exceptions=True)]

    run = faulted(rig, body)
    assert rig.output("parent") == ["ChildFailed"]
    rig.retry(run)
    assert rig.asked() == ["charge"]
