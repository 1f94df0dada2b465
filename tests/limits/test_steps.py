"""Limits on steps: concurrency, rates, pauses, overrides and changes of the code."""

import threading
from datetime import timedelta
from itertools import pairwise

import pytest

from earmark import App, ConfigurationError, Retry, RetryAfter, current_step
from earmark.testing import Killed, System
from tests.limits.rig import Rig, idle


def once(error):
    errors = [error]

    def behave():
        if errors:
            raise errors.pop()

    return behave


def most_in_any(window_ms, began):
    times = [at for _, at in began]
    return max(sum(start <= at < start + window_ms for at in times) for start in times)


def test_waiters_are_suspended_say_for_whom_and_go_oldest_first(rig):
    rig.hold("holder")
    runs = [rig.run(name) for name in "cab"]
    waiting = rig.instance("a")
    (bookmark,) = waiting.json["bookmarks"]
    assert (waiting.sub_status, bookmark["limit"], bookmark["heldBy"]) == ("Suspended", "crm", ["holder"])
    assert bookmark["waitingFor"] == "a place of the limit 'crm' (key 'k'), for step 'call': held by holder"
    assert (rig.runs("holders"), rig.runs("waiters")) == (["holder"], runs)
    rig.answer("holder")
    assert (rig.order, [rig.output(run) for run in runs]) == (runs, runs)
    assert [entry["attempts"] for run in runs for entry in rig.journal(run)] == [1, 1, 1]
    assert rig.limit("crm")["keys"] == []


def test_keys_and_tenants_are_counted_apart(rig):
    rig.hold("holder", key=7)
    rig.run("same", lambda ctx: ctx.step(rig.call, "same", key="7"))
    rig.run("other")
    rig.run("stranger", lambda ctx: ctx.step(rig.call, "stranger", 7.0), tenant="globex")
    assert rig.order == ["other", "stranger"]


def test_a_map_uses_all_the_places_and_no_more_and_sends_no_message():
    with Rig(concurrency=3) as rig:
        barrier, inside, most = threading.Barrier(3, timeout=30), set(), []

        def meet():
            inside.add(key := current_step().idempotency_key)
            barrier.wait()
            most.append(len(inside))
            inside.remove(key)

        rig.behaviours["a"] = meet
        assert rig.output(rig.run("map", lambda ctx: ctx.map(rig.call, "a" * 9))) == ["a"] * 9
        assert max(most) == 3
        assert [call for call in rig.calls if (call.function, call.service) == ("worker", "sqs")] == []


@pytest.mark.parametrize(
    ("terms", "extra"), [({"concurrency": 5}, 2), ({"rate": 1000}, 1), ({"concurrency": 5, "rate": 1000}, 2)]
)
def test_a_free_limit_costs_few_writes(terms, extra):
    def writes(**options):
        with Rig(**terms, **options) as rig:
            rig.run("a", lambda ctx: [ctx.step(rig.call, "a") for _ in range(3)])
            return rig.writes()

    assert writes() - writes(limited=False) == 3 * extra


@pytest.mark.parametrize("how", ["runs", "map", "series"])
def test_attempts_are_evenly_spaced_and_the_rate_is_used(how):
    with Rig(rate=5) as rig:
        if how == "runs":
            for number in range(20):
                rig.run(f"r{number}", settle=False)
        elif how == "map":
            rig.run("a", lambda ctx: ctx.map(rig.call, "a" * 20, concurrency=20))
        else:
            rig.run("a", lambda ctx: [ctx.step(rig.call, "a") for _ in range(20)])
        rig.advance(seconds=10, ticks=False)
        assert (len(rig.began), most_in_any(1000, rig.began)) == (20, 5)
        assert rig.began[-1][1] - rig.began[0][1] < 19 * 200 / 0.8


def test_a_slow_rate_suspends_its_waiters_and_keeps_their_order():
    with Rig(rate=1, per=timedelta(hours=1)) as rig:
        runs = [rig.run(name) for name in "cba"]
        assert "1 may begin in 3600 s" in rig.instance("a").json["bookmarks"][0]["waitingFor"]
        rig.advance(hours=2, minutes=1)
        assert rig.order == runs
        assert all(3_600_000 <= b - a < 3_603_000 for (_, a), (_, b) in pairwise(rig.began))


def test_waiters_that_wake_late_do_not_bunch():
    with Rig(rate=1, per=timedelta(minutes=1)) as rig:
        for name in "abcd":
            rig.run(name)
        rig.clock.skip(hours=1)
        rig.advance(minutes=5)
        assert (len(rig.began), most_in_any(60_000, rig.began)) == (4, 1)


def test_retry_after_pauses_its_key_for_every_run_and_no_other_key():
    with Rig(concurrency=5, other={"concurrency": 5}) as rig:
        rig.behaviours["a"] = once(RetryAfter(600))
        rig.run("a"), rig.run("b"), rig.run("c", lambda ctx: ctx.step(rig.call, "c", "another key"))
        assert "paused by RetryAfter" in rig.instance("b").json["bookmarks"][0]["waitingFor"]
        rig.advance(seconds=595, ticks=False)
        assert rig.order == ["a", "c"]
        rig.advance(seconds=10, ticks=False)
        assert [rig.output(run) for run in "ab"] == ["a", "b"]


def test_a_step_takes_all_of_its_limits_or_none():
    with Rig(concurrency=1, other={"concurrency": 1}) as rig:
        rig.hold("other", None, "other")
        for name in "abc":
            rig.run(name)
        rig.hold("crm")
        assert rig.asked() == ["crm", "other"]
        rig.answer("other")
        assert (rig.order, rig.runs("holders", "other")) == ([], [])
        rig.answer("crm")
        assert rig.order == ["a", "b", "c"]


def test_a_step_gives_its_place_back_while_it_pauses(rig):
    rig.behaviours["a"] = once(ConnectionError())
    rig.run("a"), rig.run("b")
    rig.advance(minutes=2)
    assert rig.order == ["a", "b", "a"]


def test_waiting_uses_up_no_timeout_and_no_give_up_after():
    minute = timedelta(minutes=1)
    with Rig(concurrency=1, step={"timeout": minute, "retry": Retry(give_up_after=minute)}) as rig:
        rig.behaviours["a"] = once(ConnectionError())
        rig.hold("holder"), rig.run("a")
        idle(rig, days=3)
        rig.answer("holder")
        rig.advance(seconds=5, ticks=False)
        assert rig.output("a") == "a"


def test_the_place_of_a_killed_step_expires_with_its_invocation(rig):
    rig.behaviours["a"] = once(Killed())
    rig.run("a"), rig.run("b")
    rig.advance(seconds=290)
    assert rig.order == ["a"]
    rig.advance(minutes=10)
    assert [rig.output(run) for run in "ab"] == ["a", "b"]


def test_a_deadly_step_still_runs_out_of_attempts(rig):
    def die():
        raise Killed

    rig.behaviours["a"] = die
    rig.run("a")
    rig.advance(hours=3)
    assert (rig.instance("a").error["cause"]["type"], len(rig.began)) == ("Crashed", 4)


def test_a_step_that_has_timed_out_keeps_its_place_until_it_returns():
    with Rig(concurrency=1, step={"timeout": timedelta(seconds=5), "retry": Retry(attempts=1)}) as rig:
        holders = []

        def overrun():
            rig.clock.skip(seconds=6)
            holders.extend(rig.runs("holders"))

        rig.behaviours["a"] = overrun
        rig.run("a")
        assert (holders, rig.runs("holders")) == (["a"], [])
        assert "TimedOut" in rig.instance("a").error["message"]


def test_a_step_that_never_returns_keeps_its_place_until_its_invocation_would_have_ended():
    with Rig(concurrency=1, step={"timeout": timedelta(seconds=5), "retry": Retry(attempts=1)}) as rig:
        test_is_over = threading.Event()

        def hang():
            rig.clock.skip(seconds=6)
            test_is_over.wait(30)

        rig.behaviours["a"] = hang
        rig.run("a"), rig.run("b")
        assert (rig.runs("holders"), rig.order) == (["a"], ["a"])
        test_is_over.set()
        rig.advance(minutes=7)
        assert rig.output("b") == "b"


def test_a_cancelled_waiter_is_passed_over(rig):
    rig.hold("holder"), rig.run("a"), rig.run("b"), rig.run("c")
    rig.cancel("a")
    assert rig.runs("waiters") == ["b", "c"]
    rig.complete(rig.task("holder"), settle=False)
    rig.cancel("b")
    assert rig.order == ["c"]


def test_a_lost_wake_strands_no_waiter(rig):
    rig.hold("holder"), rig.run("a"), rig.run("b")
    with rig.dropping_messages():
        rig.answer("holder")
        rig.advance(minutes=1)
    rig.advance(minutes=5)
    assert rig.order == ["a", "b"]


def test_an_override_holds_at_once_for_its_tenant_and_survives_a_deploy(rig):
    rig.override_limit("crm", paused=True)
    rig.hold("a"), rig.hold("b"), rig.hold("c"), rig.run("stranger", tenant="globex")
    rig.redeploy(rig.declare(concurrency=5))
    idle(rig, days=2)
    assert (rig.asked(), rig.order) == ([], ["stranger"])
    assert rig.instance("a").json["bookmarks"][0]["waitingFor"].endswith(": paused")
    rig.override_limit("crm", concurrency=2)
    assert rig.asked() == ["a", "b"]
    assert rig.request("DELETE", "/limits/crm").json.items() >= {"concurrency": 5, "override": None}.items()
    rig.settle()
    assert rig.asked() == ["a", "b", "c"]


@pytest.mark.parametrize(
    "change", [{}, {"concurrency": 3}, {"concurrency": 1, "limited": False}, {"rate": 100}]
)
def test_removing_or_changing_a_limit_in_the_code_strands_no_waiter(rig, change):
    rig.hold("holder"), rig.run("a"), rig.run("b")
    idle(rig, days=5)
    rig.redeploy(rig.declare(**change))
    rig.tick()
    rig.advance(seconds=2, ticks=False)
    assert rig.order == ["a", "b"]


def test_a_faster_rate_in_the_code_holds_for_those_who_wait():
    with Rig(rate=1, per=timedelta(days=1)) as rig:
        rig.run("a"), rig.run("b")
        rig.redeploy(rig.declare(rate=10))
        rig.tick()
        rig.advance(seconds=2, ticks=False)
        assert rig.order == ["a", "b"]


@pytest.mark.parametrize("key", [None, {"a": 1}, True])
def test_a_bad_key_fails_that_step_by_name(rig, key):
    rig.run("a", lambda ctx: ctx.step(rig.call, "a", key)), rig.run("b")
    assert "The key of the limit 'crm' for the step 'call' must be text" in rig.instance("a").error["message"]
    assert rig.order == ["b"]


def test_a_key_function_that_raises_does_not_leak_its_text():
    app = App()
    limit = app.limit("crm", rate=1).by(lambda: int("s3cr3t"))
    call = app.step("call", limits=[limit])(lambda: None)
    app.workflow("flow")(lambda ctx: ctx.step(call))
    with System(app) as system:
        error = system.instance(system.start("flow")).error
    assert "key function of the limit 'crm'" in error["message"] and "s3cr3t" not in str(error)


def test_nothing_is_left_without_a_ttl(rig):
    rig.hold("holder"), rig.run("a"), rig.run("b")
    rig.cancel("b"), rig.answer("holder")
    idle(rig, hours=2)
    left = [row for row in rig.rows("state") if "/limit" in row["pk"] and row["pk"].startswith("acme")]
    assert [("ttl" in row, "due_at" in row) for row in left] == [(True, False)]


@pytest.mark.parametrize(
    ("declare", "named"),
    [
        (lambda app: app.limit("a"), "a concurrency, a rate or both"),
        (lambda app: app.limit("a", concurrency=0), "concurrency"),
        (lambda app: app.limit("a", rate=1.5), "rate"),
        (lambda app: app.limit("a", rate=1, per=60), "per"),
        (lambda app: [app.limit("a", rate=1) for _ in "12"], "already a limit"),
        (lambda app: app.limit("a", rate=1).by("customer"), "takes a function"),
        (lambda app: app.step(limits=app.limit("a", rate=1)), "must be a list"),
        (
            lambda app: [
                app.step("s", limits=[App().limit("a", rate=1)])(lambda: 1),
                System(app).__enter__(),
            ],
            "another App",
        ),
        (lambda app: app.workflow(overlap="skip"), "needs a key"),
        (lambda app: app.workflow(key=str, overlap="allow"), "queue, skip, replace, latest"),
        (lambda app: app.workflow(key="customer"), "a function"),
        (lambda app: app.workflow(debounce=30), "timedelta"),
        (lambda app: app.workflow(max_delay=timedelta(1)), "needs a debounce"),
    ],
)
def test_a_bad_declaration_is_refused_by_name(declare, named):
    with pytest.raises(ConfigurationError, match=named):
        declare(App())


def test_a_rate_does_not_wait_for_a_tick():
    with Rig(rate=1, per=timedelta(minutes=1)) as rig:
        for name in "abc":
            rig.run(name)
        rig.advance(seconds=125, ticks=False)
        assert rig.order == ["a", "b", "c"]
