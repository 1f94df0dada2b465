from datetime import timedelta

import pytest
from pydantic import BaseModel, field_validator

from earmark import App, Context, TimedOut
from earmark.testing import Killed, aws_error

app = App()
hold = app.task("hold")


class Even(BaseModel):
    n: int

    @field_validator("n")
    @classmethod
    def is_even(cls, n):
        assert n % 2 == 0, "odd"
        return n


@app.workflow
def waits(ctx: Context, correlation_id: str | None):
    try:
        return ctx.event("ping", correlation_id, timeout=timedelta(hours=1)).result()
    except TimedOut:
        ctx.task(hold).result()
        return "timed out"


@app.workflow
def collects(ctx: Context, count: int):
    ctx.task(hold).result()
    return [ctx.event("ping").result() for _ in range(count)]


@app.workflow
def waits_twice(ctx: Context):
    return ctx.all(ctx.event("ping"), ctx.event("ping"))


@app.workflow
def takes_one_a_life(ctx: Context, seen: list[int]):
    ctx.restart([*seen, ctx.event("ping").result()])


@app.workflow
def picky(ctx: Context):
    return ctx.event("ping", returns=Even).result().n


@app.workflow(on_event="signup")
def welcome(ctx: Context, who: str):
    return [who, ctx.correlation_id]


@app.workflow
def publishes(ctx: Context, start: bool):
    ctx.publish("signup", "e7", correlation_id="c", start=start)


@app.workflow
def signals(ctx: Context, target: str):
    for n in range(3):
        ctx.signal(target, "ping", n)


def replay(system, letter):
    reply = system.request("POST", f"/dead-letters/{letter['id']}/replay")
    system.settle()
    return reply.status


def waiting(system, run, **options):
    return system.instance(run, **options).sub_status == "Suspended"


def test_an_event_resumes_every_run_that_waits_for_it_and_leaves_nothing_behind(system):
    runs = [system.start(waits, "a") for _ in range(3)]
    system.send_event("ping", 1, correlation_id="a")
    assert [system.output(run) for run in runs] == [1, 1, 1]
    assert [row for row in system.rows() if "/mailbox/" in row["pk"]] == []


def test_an_event_is_never_taken_by_another_tenant_or_correlation_id(system):
    other_tenant = system.start(waits, "a", tenant="globex")
    others = [system.start(waits, correlation_id) for correlation_id in ("b", "A", None)]
    system.send_event("ping", 1, correlation_id="a")
    assert waiting(system, other_tenant, tenant="globex")
    assert all(waiting(system, run) for run in others)
    system.send_event("ping", 2)
    assert [waiting(system, run) for run in others] == [True, True, False]


def test_a_wait_past_its_deadline_takes_no_event_even_before_its_timer_fires(system):
    late = system.start(waits, "a")
    system.clock.skip(hours=1, seconds=1)
    system.send_event("ping", 1, correlation_id="a")
    system.tick()
    system.complete(system.task(late))
    assert system.output(late) == "timed out"
    assert system.output(system.start(waits, "a")) == 1


def test_early_events_are_taken_oldest_first_one_for_each_wait(system):
    task = system.start_and_wait_for_task(collects, 3)
    system.send_event("ping", 0)
    system.send_event("ping", 1, instance_id=task.instance_id)
    system.send_event("ping", 2)
    system.send_event("ping", 3)
    system.complete(task)
    assert (system.output(task.instance_id), system.stats()["queuedEvents"]) == ([0, 1, 2], 1)


def test_one_event_never_closes_two_waits_of_a_run(system):
    run = system.start(waits_twice)
    system.send_event("ping", 1)
    assert waiting(system, run)
    system.send_event("ping", 2)
    assert system.output(run) == [1, 2]


@pytest.mark.parametrize("after", range(1, 12))
def test_an_event_is_taken_once_wherever_its_sender_dies(system, after):
    run = system.start(takes_one_a_life, [])
    system.key()
    calls = []

    def die(call, proceed):
        calls.append(call)
        reply = proceed()
        if len(calls) == after:
            raise Killed
        return reply

    send = {"json": {"input": 7}, "headers": {"Idempotency-Key": "k"}}
    with system.intercepting(die):
        system.request("POST", "/events/ping/trigger", **send)
    system.settle()
    assert system.request("POST", "/events/ping/trigger", **send).status == 200
    system.advance(minutes=3)
    assert system.request("GET", f"/workflow-instances/{run}").json["input"] == [7]
    assert system.stats()["queuedEvents"] == 0


@pytest.mark.parametrize("after", range(1, 11))
def test_an_event_and_a_wait_meet_however_they_interleave(system, after):
    run = system.start(waits, None, settle=False)
    calls = []

    def send_midway(call, proceed):
        reply = proceed()
        if call.function == "worker":
            calls.append(call)
            if len(calls) == after:
                system.send_event("ping", 1, settle=False)
        return reply

    with system.intercepting(send_midway):
        system.settle()
    if len(calls) < after:
        system.send_event("ping", 1)
    assert system.output(run) == 1


def test_an_idempotency_key_is_remembered_for_a_day(system):
    first = system.send_event("signup", "e7", idempotency_key="k")
    assert system.send_event("signup", "e7", idempotency_key="k") == first
    other = system.request(
        "POST", "/events/signup/trigger", json={"input": "e8"}, headers={"Idempotency-Key": "k"}
    )
    assert (other.status, len(system.instances())) == (409, 1)
    system.advance(days=1, seconds=2)
    assert system.send_event("signup", "e7", idempotency_key="k") != first


def test_an_event_nobody_takes_becomes_a_dead_letter_that_replays_once(system):
    system.send_event("ping", 1)
    system.advance(hours=23)
    assert system.dead_letters() == []
    system.advance(hours=2)
    (letter,) = system.dead_letters()
    assert (letter["source"], letter["reason"], system.stats()["queuedEvents"]) == ("event", "Expired", 0)
    run = system.start(waits, None)
    assert [replay(system, letter), replay(system, letter)] == [200, 409]
    assert (system.output(run), system.dead_letters()) == (1, [])


def test_an_expired_event_is_not_taken_while_it_awaits_the_processor(system):
    system.send_event("ping", 1)
    system.clock.skip(days=2)
    assert waiting(system, system.start(waits, None))


def test_a_dead_letter_is_gone_after_fourteen_days(system):
    system.send_event("ping", 1)
    system.advance(days=14)
    (letter,) = system.dead_letters()
    system.advance(days=1, hours=1)
    assert (system.dead_letters(), system.stats()["deadLetters"], replay(system, letter)) == ([], 0, 404)


@pytest.mark.parametrize("early", [False, True])
def test_an_event_that_does_not_fit_leaves_the_wait_open(system, early):
    run = system.start(picky, settle=not early)
    system.redeploy(app)
    system.send_event("ping", {"n": 3})
    (letter,) = system.dead_letters()
    assert (letter["reason"], "odd" in letter["detail"], waiting(system, run)) == ("Invalid", True, True)
    system.send_event("ping", {"n": 4})
    assert system.output(run) == 4


def test_replaying_a_misfit_reaches_nobody_who_has_had_it(system):
    easy, strict = system.start(waits_twice), system.start(picky)
    system.send_event("ping", {"n": 3})
    (letter,) = system.dead_letters()
    assert replay(system, letter) == 200
    assert waiting(system, easy) and waiting(system, strict)


def test_an_event_starts_its_workflows_unless_told_not_to(system):
    system.start(publishes, False)
    assert (system.instances(welcome), system.stats()["queuedEvents"]) == ([], 1)
    system.start(publishes, True)
    assert [instance.output for instance in system.instances(welcome)] == [["e7", "c"]]
    system.send_event("signup", {"not": "a name"})
    assert [letter["reason"] for letter in system.dead_letters()] == ["Invalid"]


def test_signals_reach_one_run_in_order_and_outlast_the_event_ttl(system):
    task, bystander = system.start_and_wait_for_task(collects, 3), system.start(waits_twice)
    system.start(signals, task.instance_id)
    system.advance(days=3)
    system.complete(task)
    assert (system.output(task.instance_id), waiting(system, bystander)) == ([0, 1, 2], True)


def test_a_signal_that_its_run_never_takes_is_not_dropped_silently(system):
    task = system.start_and_wait_for_task(collects, 0)
    system.send_event("ping", 1, instance_id=task.instance_id)
    system.complete(task)
    system.start(signals, task.instance_id)
    system.advance(days=2)
    assert sorted(letter["reason"] for letter in system.dead_letters()) == ["Expired", *["RunEnded"] * 3]


is_broken = [True]


@app.workflow
def brittle(ctx: Context):
    if is_broken[0]:
        raise ValueError("A bad deploy.")
    return [ctx.event("ping").result() for _ in range(3)]


def test_signals_that_came_while_a_run_was_faulted_can_be_replayed_after_its_retry(system):
    is_broken[0] = True
    run = system.start(brittle)
    system.start(signals, run)
    is_broken[0] = False
    system.retry(run)
    for letter in system.dead_letters():
        system.client().replay_dead_letter(letter["id"])
    system.settle()
    assert (sorted(system.output(run)), system.dead_letters()) == ([0, 1, 2], [])


def test_a_broadcast_too_large_for_one_invocation_goes_on_in_others(system):
    runs = [system.start(waits, None) for _ in range(8)]

    def slowly(call, proceed):
        system.clock.skip(seconds=1)
        return proceed()

    with system.intercepting(slowly):
        system.send_event("ping", 1, settle=False)
    assert system.stats()["queuedEvents"] == 1
    system.settle()
    assert [system.output(run) for run in runs] == [1] * 8


def test_an_event_sent_in_time_beats_the_timeout_however_late_it_is_matched(system):
    runs = [system.start(waits, None) for _ in range(2)]

    def refuse_to_match(call, proceed):
        if call.operation == "Query":
            raise aws_error()
        return proceed()

    with system.intercepting(refuse_to_match), system.dropping_messages():
        system.send_event("ping", 1, settle=False)
    system.clock.skip(hours=2)
    system.tick()
    assert [system.output(run) for run in runs] == [1, 1]


@app.workflow
def drains(ctx: Context):
    taken = []
    while True:
        try:
            taken.append(ctx.event("ping", timeout=timedelta(0)).result())
        except TimedOut:
            return taken


def test_a_timeout_of_zero_polls_for_kept_events(system):
    for n in range(2):
        system.send_event("ping", n)
    assert system.output(system.start(drains)) == [0, 1]


@app.workflow
def waits_for_two_orders(ctx: Context):
    first, _ = ctx.event("ping", "b"), ctx.event("ping", "a", returns=int)
    return first.result()


def test_a_replayed_misfit_keeps_to_its_correlation_id(system):
    run = system.start(waits_for_two_orders)
    system.start(waits, "a")
    system.send_event("ping", "for a", correlation_id="a")
    (letter,) = system.dead_letters()
    assert (replay(system, letter), waiting(system, run)) == (200, True)
