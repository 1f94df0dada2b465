"""What the journal keeps, so that no answer is passed over and no failure is without a trace."""

from datetime import timedelta

import pytest

from earmark import App, Context, RunEnded
from tests.workflows.parallel import app, ask, child, work


@pytest.mark.parametrize("answers", ["01", "10"])
def test_the_answer_to_a_task_that_a_deploy_removed_interrupts_the_run(rig, answers):
    def asking(names):
        return lambda ctx: [task.result() for task in [ctx.task(ask, name) for name in names]]

    run = rig.run(asking("01"))
    rig.body = asking("0")
    for name in answers:
        rig.answer(name, f"answer {name}")
    assert rig.instance(run).sub_status == "Interrupted"
    rig.body = asking("01")
    rig.retry(run)
    assert rig.output(run) == ["answer 0", "answer 1"]


def test_tags_and_progress_after_a_wait_are_set_once_an_interrupted_run_goes_on(rig):
    def body(ctx, argument="a"):
        ctx.step(work, argument)
        ctx.task(ask, "first").result()
        ctx.tag("stage", "second")
        ctx.report("half")
        ctx.task(ask, "second").result()

    run = rig.run(body)
    rig.body = lambda ctx: body(ctx, "other")
    rig.answer("first")
    assert rig.instance(run).sub_status == "Interrupted"
    rig.body = body
    rig.retry(run)
    assert (rig.instance(run).tags, rig.instance(run).progress) == ({"stage": "second"}, "half")
    assert [found.id for found in rig.instances(tags={"stage": "second"})] == [run]


def divide(ctx, number):
    return 6 // number


@pytest.mark.parametrize(
    ("body", "where", "error"),
    [
        (lambda ctx: ctx.branch("unread", divide, 0) and None, ("unread", None), "ZeroDivisionError"),
        (
            lambda ctx: ctx.map(divide, [3, 2, 0], return_exceptions=True) and None,
            ("divide", "divide/2"),
            "ZeroDivisionError",
        ),
        (lambda ctx: ctx.map(work, ["a", 7], return_exceptions=True) and None, ("work", "work/1"), "Invalid"),
    ],
    ids=["an unread branch", "an item", "an item of the wrong type"],
)
def test_a_failure_that_does_not_fault_the_run_has_an_entry(rig, body, where, error):
    run = rig.run(body)
    assert rig.output(run) is None
    (failed,) = (entry for entry in rig.journal(run) if entry["state"] == "failed")
    assert (failed["name"], failed["scope"]) == where
    assert failed["error"]["type"] == error
    assert error == "Invalid" or "divide" in str(failed["error"]["stack"])


def test_the_runs_error_names_which_of_many_steps_failed(rig):
    rig.broken.add("217")
    run = rig.run(lambda ctx: ctx.all(*(ctx.start(work, str(number)) for number in range(1, 301))))
    error, journal = rig.instance(run).error, rig.journal(run)
    (failed,) = (entry for entry in journal if entry["kind"] == "step" and entry["state"] == "failed")
    assert (failed["occurrence"], failed["id"]) == (217, error["operationId"])
    assert error["message"] == "work #217: Fatal: 217"


@pytest.mark.parametrize("apart", [timedelta(0), timedelta(milliseconds=1)], ids=["together", "in turn"])
def test_branches_that_each_sleep_take_a_handful_of_replays(rig, apart):
    replays = []

    def body(ctx):
        replays.append(None)
        nap = lambda ctx, number: ctx.sleep(timedelta(minutes=5) + apart * number)  # noqa: E731
        return len(ctx.map(nap, range(200), concurrency=200))

    run = rig.run(body)
    rig.advance(minutes=10, ticks=False)
    queries = [call for call in rig.calls if call.function == "worker" and call.operation == "Query"]
    assert rig.output(run) == 200
    assert len(replays) <= 5
    assert len(queries) <= len(replays) + 2


def test_a_tasks_link_shows_its_answer_after_a_restart(rig):
    def body(ctx):
        if ctx.task(ask, "again?").result() == "yes":
            ctx.restart()

    rig.run(body)
    task = rig.task()
    rig.complete(task, "yes")
    for _ in range(2):
        rig.advance(hours=1)
        assert rig.request("GET", f"/tasks/{task.id}").checked()["result"] == "yes"
        rig.answer("again?")


@pytest.mark.parametrize("reads", [False, True])
def test_a_childs_fault_starts_the_failure_handler_unless_its_parent_reads_it(rig, reads):
    handled = App()
    handled.include(app)

    @handled.workflow(on_failure=True)
    def alert(ctx: Context, ended: RunEnded) -> str:
        return ended.workflow

    def body(ctx):
        faulty = ctx.child(child, "a")
        ctx.task(ask, "end").result()
        return reads and ctx.map(lambda ctx, _: faulty.result(), [0], return_exceptions=True) and None

    rig.redeploy(handled)
    rig.broken.add("a")
    run = rig.run(body)
    assert rig.instances(alert) == []
    rig.answer("end")
    assert rig.instance(run).sub_status == "Finished"
    assert [each.output for each in rig.instances(alert)] == ([] if reads else ["child"])
