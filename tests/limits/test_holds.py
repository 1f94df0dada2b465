"""`ctx.hold`: keeping a place across waits, lending it, and giving it up whatever happens."""

import threading
from contextlib import nullcontext
from functools import partial

import pytest

from earmark import Context, StepFailed
from tests.limits.rig import Rig, idle


def test_a_hold_lasts_across_waits_and_its_place_goes_to_the_oldest():
    with Rig(concurrency=2) as rig:
        for name in "abcd":
            rig.hold(name)
        idle(rig, days=3)
        assert (rig.asked(), rig.instance("a").json["holds"]) == (["a", "b"], ["the limit 'crm' (key 'k')"])
        rig.answer("b")
        assert rig.asked() == ["a", "c"]
        assert [entry["state"] for entry in rig.journal("b")] == ["completed", "completed"]


@pytest.mark.parametrize("ending", ["fault", "cancel", "force", "restart", "lost race"])
def test_a_holder_gives_its_place_up(rig, ending):
    def body(ctx):
        if rig.began:
            return ctx.event("never").result()
        if ending == "lost race":
            ctx.first(ctx.branch("b", rig.holding("holder")), ctx.event("go"))
            return ctx.event("never").result()
        with ctx.hold(rig.crm, "k"):
            ctx.event("go").result()
            return ctx.restart("holder") if ending == "restart" and ctx.step(rig.call, "x") else 1 / 0

    rig.run("holder", body), rig.hold("next")
    if ending in ("cancel", "force"):
        rig.cancel("holder", force=ending == "force")
    else:
        rig.send_event("go")
    assert (rig.asked(), rig.runs("holders")) == (["next"], ["next"])


def test_an_interrupted_run_keeps_its_place_and_says_so(rig):
    rig.hold("holder"), rig.hold("next")
    rig.bodies["holder"] = rig.holding("changed")
    rig.answer("holder")
    idle(rig, hours=2)
    assert (rig.instance("holder").sub_status, len(rig.instance("holder").json["holds"])) == (
        "Interrupted",
        1,
    )
    assert rig.limit("crm")["keys"][0]["holders"][0]["subStatus"] == "Interrupted"
    assert rig.instance("next").json["bookmarks"][0]["waitingFor"].endswith("held by holder (interrupted)")


def test_a_place_is_not_kept_for_a_waiter_that_is_interrupted(rig):
    rig.hold("holder"), rig.hold("broken"), rig.hold("next")
    rig.bodies["broken"] = rig.holding("broken", key="changed")
    rig.answer("holder")
    rig.advance(minutes=2)
    assert (rig.instance("broken").sub_status, rig.asked()) == ("Interrupted", ["next"])


@pytest.mark.parametrize("where", ["root", "branch"])
def test_a_retried_run_takes_its_place_again_before_it_goes_on(rig, where):
    def held(ctx):
        with ctx.hold(rig.crm, "k"):
            return [ctx.step(rig.call, name, "another key") for name in "ab"]

    rig.broken = {"b"}
    rig.run("first", held if where == "root" else lambda ctx: ctx.branch("b", held).result())
    rig.hold("second")
    rig.broken = set()
    rig.retry("first")
    assert (rig.order, rig.runs("waiters")) == (["a", "b"], ["first"])
    rig.answer("second")
    assert (rig.output("first"), rig.order) == (["a", "b"], ["a", "b", "b"])


def test_a_retry_does_not_take_a_hold_whose_block_had_ended(rig):
    def body(ctx):
        with pytest.raises(StepFailed), ctx.hold(rig.crm, "k"):
            ctx.step(rig.call, "caught")
        return ctx.step(rig.call, "b", "another key")

    rig.broken = {"caught", "b"}
    rig.run("first", body), rig.hold("second")
    rig.broken = {"caught"}
    rig.retry("first")
    assert rig.output("first") == "b"


def test_steps_inside_borrow_the_hold_one_at_a_time_and_before_outsiders():
    with Rig(concurrency=1) as rig:
        inside, most = [], []

        def count():
            inside.append(1)
            threading.Event().wait(0.01)
            most.append(len(inside))
            inside.pop()

        def body(ctx):
            with ctx.hold(rig.crm, "k"):
                ctx.task(rig.ask, "go").result()
                with ctx.hold(rig.crm, "k"):
                    return ctx.map(rig.call, "aaa")

        rig.behaviours["a"] = count
        rig.run("holder", body), rig.run("outsider")
        rig.answer("go")
        assert (rig.order, max(most)) == (["a", "a", "a", "outsider"], 1)


@pytest.mark.parametrize("kind", ["children", "branches"])
def test_children_and_branches_inside_borrow_the_hold_in_turn(rig, kind):
    def body(ctx):
        with ctx.hold(rig.crm, "k"):
            return ctx.map(rig.flow if kind == "children" else lambda ctx, name: rig.bodies[name](ctx), "ab")

    rig.bodies |= {name: rig.holding(name) for name in "ab"}
    rig.run("parent", body), rig.hold("outsider")
    for expected in ("a", "b", "outsider"):
        assert rig.asked() == [expected]
        rig.answer(expected)
    assert rig.output("parent") == ["a", "b"]


def test_a_borrower_keeps_the_place_when_its_lender_leaves(rig):
    def body(ctx):
        with ctx.hold(rig.crm, "k"):
            children = [ctx.child(rig.flow, name) for name in "ab"]
            ctx.event("leave").result()
        return ctx.all(*children)

    rig.bodies |= {name: rig.holding(name) for name in "ab"}
    rig.run("parent", body), rig.hold("outsider")
    rig.send_event("leave")
    for expected in ("a", "b", "outsider"):
        assert rig.asked() == [expected]
        rig.answer(expected)


def test_a_retried_child_borrows_its_parents_new_hold(rig):
    def body(ctx):
        with ctx.hold(rig.crm, "k"):
            return ctx.child(rig.flow, "child").result()

    rig.bodies["child"], rig.broken = lambda ctx: ctx.step(rig.call, "a"), {"a"}
    rig.run("parent", body)
    rig.broken = set()
    rig.retry("parent")
    assert rig.output("parent") == "a"


def test_sibling_branches_and_detached_children_need_places_of_their_own(rig):
    def body(ctx):
        with ctx.hold(rig.crm, "k"):
            ctx.child(rig.flow, "detached", detached=True)
            ctx.task(rig.ask, "parent").result()
        return ctx.all(*(ctx.branch(name, rig.holding(name)) for name in "ab"))

    rig.bodies["detached"] = rig.holding("detached")
    rig.run("parent", body)
    for expected in ("parent", "detached", "a", "b"):
        assert rig.asked() == [expected]
        rig.answer(expected)


def test_a_cancelled_branch_holds_on_until_its_step_is_recorded(rig):
    decided, holders = threading.Event(), []

    def slow():
        rig.send_event("begun", settle=False)
        rig.clock.skip(seconds=2)
        decided.wait(30)
        threading.Event().wait(0.1)
        holders.extend(rig.runs("holders"))

    def held(ctx):
        with ctx.hold(rig.crm, "k"):
            ctx.step(rig.call, "slow", "another key")

    def body(ctx):
        ctx.first(ctx.branch("held", held), ctx.event("begun"))
        decided.set()
        ctx.task(rig.ask, "end").result()

    rig.behaviours["slow"] = slow
    rig.run("a", body)
    assert (holders, rig.runs("holders")) == (["a", "a"], [])


def test_a_run_that_is_cancelled_while_it_waits_leaves_the_line(rig):
    rig.hold("holder"), rig.hold("a"), rig.hold("b")
    rig.cancel("a")
    rig.answer("holder")
    assert (rig.instance("a").sub_status, rig.asked()) == ("Cancelled", ["b"])


@pytest.mark.parametrize("waiting", [False, True])
def test_a_hold_that_the_code_no_longer_has_is_given_up_when_its_run_next_suspends(rig, waiting):
    def without(ctx):
        ctx.task(rig.ask, "old").result()
        ctx.step(rig.call, "own")
        ctx.task(rig.ask, "end").result()

    if waiting:
        rig.hold("first")
    rig.hold("old"), rig.hold("next")
    rig.bodies["old"] = without
    if waiting:
        rig.answer("first")
    rig.answer("old")
    assert rig.asked() == ["next"]
    rig.answer("next")
    assert (rig.order, rig.asked(), rig.instance("old").json["holds"]) == (["own"], ["end"], [])


def test_progress_goes_on_after_a_hold_is_given_up(rig):
    def without(ctx):
        ctx.task(rig.ask, "old").result()
        end = ctx.task(rig.ask, "end")
        ctx.report("waiting")
        end.result()
        ctx.report("done")

    rig.hold("old")
    rig.bodies["old"] = without
    rig.answer("old")
    rig.answer("end")
    assert rig.instance("old").progress == "done"


def test_a_hold_that_the_code_now_comes_to_later_is_taken_again(rig):
    def later(ctx):
        ctx.event("go").result()
        rig.holding("old")(ctx)

    rig.hold("old"), rig.hold("next")
    rig.bodies["old"] = later
    rig.answer("old")
    rig.send_event("go")
    assert (rig.runs("holders"), rig.runs("waiters")) == (["next"], ["old"])
    rig.answer("next")
    assert rig.output("old") is None


@pytest.mark.parametrize("generations", [1, 2])
@pytest.mark.parametrize("asks", ["step", "hold"])
def test_a_child_that_is_retried_beside_its_parent_borrows_the_place_that_the_parent_takes_again(
    rig, asks, generations
):
    def parent(ctx):
        with ctx.hold(rig.crm, "k"):
            return ctx.child(rig.flow, "child" if generations == 2 else "last").result()

    def last(ctx):
        with ctx.hold(rig.crm, "k") if asks == "hold" else nullcontext():
            return ctx.step(rig.call, "flaky")

    rig.bodies |= {"child": lambda ctx: ctx.child(rig.flow, "last").result(), "last": last}
    rig.broken.add("flaky")
    rig.run("parent", parent), rig.hold("third")
    rig.broken.clear()
    (child,) = (entry["childId"] for entry in rig.journal("parent") if entry["kind"] == "child")
    rig.retry("parent"), rig.retry(child)
    rig.answer("third")
    assert (rig.output("parent"), rig.output(child), rig.runs("holders")) == ("flaky", "flaky", [])


@pytest.mark.parametrize("carrier", ["map", "except", "handle", "branch"])
def test_a_retry_takes_the_hold_again_for_a_failure_that_was_raised_after_its_block(rig, carrier):
    def body(ctx):
        with ctx.hold(rig.other, "k"):
            if carrier == "map":
                (error,) = ctx.map(rig.call, ["flaky"], return_exceptions=True)
            elif carrier == "except":
                try:
                    error = ctx.step(rig.call, "flaky")
                except StepFailed as caught:
                    error = caught
            else:
                begin = ctx.start if carrier == "handle" else partial(ctx.branch, "b", Context.step)
                error = ctx.wait(begin(rig.call, "flaky"))
        if isinstance(error, Exception):
            raise error
        return error if isinstance(error, str) else error.result()

    rig.redeploy(rig.declare(concurrency=1, other={"concurrency": 1}, limited=False))
    rig.broken.add("flaky")
    rig.run("run", body), rig.hold("third", limit="other")
    rig.broken.clear()
    rig.retry("run")
    assert rig.order == ["flaky"]
    rig.answer("third")
    assert (rig.output("run"), rig.order) == ("flaky", ["flaky", "flaky"])


@pytest.mark.parametrize("join", ["all", "wait", "map"])
def test_a_replay_does_not_ask_again_for_a_hold_in_which_it_joined(rig, join):
    def body(ctx):
        with ctx.hold(rig.other, "k"):
            if join == "map":
                ctx.map(rig.call, ["a"])
            else:
                getattr(ctx, join)(ctx.start(rig.call, "a"))
        return ctx.task(rig.ask, "after").result()

    rig.redeploy(rig.declare(concurrency=1, other={"concurrency": 1}, limited=False))
    rig.run("run", body), rig.hold("next", limit="other")
    rig.answer("after")
    assert rig.output("run") == "after"


def test_a_step_that_a_deploy_puts_into_a_block_that_was_left_waits_for_the_place(rig):
    def body(ctx, inserted=False):
        with ctx.hold(rig.crm, "k"):
            if inserted:
                ctx.step(rig.call, "inserted", "another key")
            ctx.task(rig.ask, "inside").result()
        ctx.task(rig.ask, "after").result()

    rig.run("old", body), rig.hold("next")
    rig.answer("inside")
    rig.bodies["old"] = partial(body, inserted=True)
    rig.answer("after")
    assert (rig.runs("holders"), rig.runs("waiters"), rig.order) == (["next"], ["old"], [])
    rig.answer("next")
    assert (rig.output("old"), rig.order, rig.runs("holders")) == (None, ["inserted"], [])
