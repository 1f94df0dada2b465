"""`ctx.branch`."""

from datetime import timedelta

import pytest

from earmark import Cancelled, OperationFailed, StepFailed
from tests.workflows.parallel import ask, child, fail_once, review, work


def both(ctx):
    return list(ctx.all(ctx.branch("a", review, "a"), ctx.branch("b", review, "b")))


def test_branches_wait_side_by_side(rig):
    run = rig.run(both)
    assert rig.asked() == ["a", "b"]
    rig.answer("b", "no")
    rig.answer("a")
    assert (rig.output(run), rig.ran) == (["a yes", "b no"], {"a": 1, "b": 1})
    assert {entry["scope"] for entry in rig.journal(run)} == {"a", "b"}


def test_a_pause_in_one_branch_holds_up_no_other(rig):
    rig.behaviours["a"] = fail_once
    run = rig.run(both)
    rig.answer("b")
    rig.advance(minutes=11)
    rig.answer("a")
    assert rig.output(run) == ["a yes", "b yes"]


def test_any_ctx_acts_for_the_branch_that_is_running(rig):
    def body(ctx):
        handles = [ctx.branch(key, lambda _: [ctx.uuid(), ctx.task(ask, "same").result()]) for key in "ab"]
        first, second = ctx.all(*handles)
        return first[0] != second[0]

    run = rig.run(body)
    for task in rig.tasks():
        rig.complete(task, "yes")
    assert rig.output(run) is True


def test_result_raises_what_the_function_raised(rig):
    def body(ctx):
        with pytest.raises(ZeroDivisionError):
            ctx.branch("a", lambda ctx: 1 / 0).result()
        return "caught"

    assert rig.output(rig.run(body)) == "caught"


def test_the_loser_of_a_race_runs_no_more_code_and_what_it_opened_is_cancelled(rig):
    def loser(ctx):
        try:
            ctx.all(ctx.child(child, "grandchild"), ctx.branch("inner", review, "inner"))
        finally:
            ctx.step(work, "never")

    def body(ctx):
        lost = ctx.branch("loser", loser)
        answer = ctx.first(lost, ctx.branch("winner", review, "winner")).result()
        ctx.task(ask, "end").result()
        with pytest.raises(OperationFailed) as failure:
            lost.result()
        return [answer, failure.value.error_type]

    run = rig.run(body)
    rig.answer("winner")
    assert (rig.asked(), rig.instances(child)[0].sub_status) == (["end"], "Cancelled")
    rig.answer("end")
    assert (rig.output(run), rig.ran["never"]) == (["winner yes", "Cancelled"], 0)


def test_wait_gives_the_same_winner_once_both_have_ended(rig):
    def body(ctx):
        winner = ctx.wait(ctx.branch("a", review, "a"), ctx.branch("b", review, "b"))
        ctx.task(ask, "end").result()
        return winner.name

    run = rig.run(body)
    for payload in ("b", "a", "end"):
        rig.answer(payload)
    assert rig.output(run) == "b"


def test_a_cancellation_is_raised_once_in_the_root_and_in_each_unfinished_branch(rig):
    def careful(ctx, name):
        try:
            return review(ctx, name)
        except Cancelled:
            ctx.sleep(timedelta(minutes=1))
            ctx.step(work, f"undo {name}")
            raise

    def body(ctx):
        try:
            ctx.all(*(ctx.branch(name, careful, name) for name in "abc"))
        except Cancelled:
            ctx.step(work, "undo root")
            raise

    run = rig.run(body)
    rig.answer("c")
    rig.cancel(run)
    rig.advance(minutes=2)
    assert rig.instance(run).sub_status == "Cancelled"
    assert rig.ran == dict.fromkeys(["a", "b", "c", "undo a", "undo b", "undo root"], 1)


def test_a_siblings_work_after_a_failure_is_no_compensation(rig):
    def body(ctx):
        failing, other = (
            ctx.branch("a", review, "a"),
            ctx.branch("b", lambda ctx: [review(ctx, n) for n in "bc"]),
        )
        ctx.task(ask, "go").result()
        return [failing.result(), other.result()]

    rig.broken = {"a"}
    run = rig.run(body)
    rig.answer("b")
    rig.answer("go")
    assert (rig.instance(run).sub_status, rig.asked()) == ("Faulted", [])
    rig.broken = set()
    rig.retry(run)
    rig.answer("c")
    rig.answer("a")
    assert (rig.output(run), rig.ran) == (["a yes", ["b yes", "c yes"]], {"a": 2, "b": 1, "c": 1})


def test_a_branch_that_compensated_makes_its_run_unretryable(rig):
    def careful(ctx):
        try:
            ctx.step(work, "a")
        except StepFailed:
            ctx.step(work, "undo")
            raise

    rig.broken = {"a"}
    run = rig.run(lambda ctx: ctx.branch("a", careful).result())
    assert rig.request("POST", f"/workflow-instances/{run}/retry").json["code"] == "compensated"


def test_a_restart_cancels_what_its_branches_opened(rig):
    def body(ctx):
        if not rig.ran["marker"]:
            ctx.branch("a", review, "a")
            ctx.task(ask, "go").result()
            ctx.step(work, "marker")
            ctx.restart()
        return ctx.branch("a", review, "b").result()

    run = rig.run(body)
    rig.answer("go")
    assert rig.asked() == ["b"]
    rig.answer("b")
    assert rig.output(run) == "b yes"


def test_each_line_is_logged_once(rig):
    def talkative(ctx, name):
        for round in "12":
            ctx.log.info(f"note {name}{round}")
            review(ctx, name + round)

    run = rig.run(lambda ctx: ctx.all(ctx.branch("a", talkative, "a"), ctx.branch("b", talkative, "b")))
    for payload in ("a1", "b1", "b2", "a2"):
        rig.answer(payload)
    rig.output(run)
    notes = sorted(line["message"] for line in rig.logs if line["message"].startswith("note"))
    assert notes == ["note a1", "note a2", "note b1", "note b2"]


def test_a_patch_is_decided_for_each_branch(rig):
    def version(patched):
        def branch(ctx, name):
            ctx.task(ask, f"{name}1").result()
            is_new = patched and ctx.patched("new")
            ctx.task(ask, f"{name}2").result()
            return is_new

        return lambda ctx: ctx.all(ctx.branch("a", branch, "a"), ctx.branch("b", branch, "b"))

    run = rig.run(version(False))
    rig.answer("a1")
    rig.body = version(True)
    for payload in ("b1", "a2", "b2"):
        rig.answer(payload)
    assert rig.output(run) == [False, True]


@pytest.mark.parametrize(
    ("changed", "named"),
    [
        (lambda ctx: ctx.all(ctx.branch("a", review, "a"), ctx.branch("b", review, "x")), "'name' differs"),
        (
            lambda ctx: ctx.all(ctx.branch("a", review, "a"), ctx.branch("b", lambda ctx: 1)),
            "no longer reaches",
        ),
    ],
)
def test_check_finds_a_change_in_one_branch_while_another_waits(rig, changed, named):
    run = rig.run(both)
    assert rig.check(run) is None
    rig.body = changed
    assert named in rig.check(run)
    rig.answer("a")
    assert named in rig.instance(run).error["message"]


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (lambda ctx: [ctx.branch("a", review, name) for name in "ab"], "already a branch with the key 'a'"),
        (lambda ctx: ctx.branch("a", lambda ctx: ctx.restart()).result(), "cannot restart"),
        (lambda ctx: ctx.branch("a", work, "a"), "ctx.start"),
        (lambda ctx: ctx.branch(None, review, "a"), "key"),
        (lambda ctx: ctx.branch("a", 3), "takes a function"),
    ],
)
def test_a_misuse_is_named(rig, body, named):
    assert named in rig.instance(rig.run(body)).error["message"]
