"""What becomes of a run when its worker is killed, by a step or by the workflow's own code."""

import time
from datetime import timedelta
from types import SimpleNamespace

import pytest

from earmark import App, Context, Retry, bootstrap
from earmark.testing import Killed, aws_error

app = App()
now = SimpleNamespace()


@app.step(retry=Retry(attempts=6))
def act() -> None:
    now.attempts += 1
    now.step()


@app.workflow
def acts(ctx: Context) -> str:
    ctx.step(act)
    now.replays += 1
    now.workflow()
    return "done"


@app.workflow
def listens(ctx: Context) -> None:
    ctx.event("number", returns=int, timeout=timedelta(days=1))
    now.replays += 1
    now.workflow()


@app.workflow
def waits_twice(ctx: Context) -> None:
    ctx.event("go").result()
    ctx.event("go").result()


@app.workflow
def starts(ctx: Context, waits: bool) -> str:
    started = ctx.start(act)
    now.replays += 1
    now.workflow()
    if waits:
        started.result()
    return "done"


@pytest.fixture(autouse=True)
def harmless():
    now.step = now.workflow = lambda: None
    now.attempts = now.replays = 0


def killing(system, seconds=0):
    def kill():
        system.clock.skip(seconds=seconds)
        raise Killed

    return kill


def state(system, run):
    return system.instance(run).sub_status


def renewals(system):
    return [call for call in system.calls if call.operation == "ChangeMessageVisibility"]


@pytest.mark.parametrize(("seconds", "free_after"), [(2, 100), (290, 20), (0, 360)])
def test_a_run_goes_on_soon_after_a_step_has_killed_its_worker(system, seconds, free_after):
    now.step = killing(system, seconds)
    run = system.start(acts)
    now.step = lambda: None
    system.advance(seconds=free_after + 5)
    assert system.output(run) == "done"


def test_a_step_that_is_slow_on_the_real_clock_counts_as_slow(system):
    def kill_once_renewed():
        while not renewals(system):
            time.sleep(0.05)
        raise Killed

    now.step = kill_once_renewed
    run = system.start(acts)
    now.step = lambda: None
    system.advance(minutes=2)
    assert system.output(run) == "done"


@pytest.mark.earmark(worker_timeout_seconds=900)
@pytest.mark.parametrize("refused", [(), (0,), (1, 2, 3, 4, 5), range(1000)], ids=str)
def test_a_slow_step_that_is_alive_is_not_run_again_though_renewals_fail(system, refused):
    def refuse(call, proceed):
        if call.operation == "ChangeMessageVisibility" and len(renewals(system)) - 1 in refused:
            raise aws_error()
        return proceed()

    def slow():
        for _ in range(88):
            system.clock.skip(seconds=10)
            system.deliver("worker")

    now.step = slow
    with system.intercepting(refuse):
        run = system.start(acts)
    assert (system.output(run), now.attempts, system.messages) == ("done", 1, [])


def test_a_slow_step_on_a_thread_of_its_own_is_not_run_again_either(system):
    def slow():
        for _ in range(14):
            system.clock.skip(seconds=10)
            system.deliver("worker")

    now.step = slow
    run = system.start(starts, True)
    assert (system.output(run), now.attempts, len(renewals(system)) >= 7) == ("done", 1, True)


def test_a_quick_wake_renews_nothing_then_or_later(system):
    system.start(acts)
    system.advance(minutes=1)
    assert renewals(system) == []


def test_a_wake_comes_back_in_a_minute_if_the_app_fails_to_import(system, monkeypatch):
    run = system.start(acts, settle=False)
    for name, value in system.runtime.settings.model_dump().items():
        monkeypatch.setenv(f"EARMARK_{name.upper()}", str(value))
    monkeypatch.setenv("EARMARK_APP", "no_such_module:app")
    monkeypatch.setattr(bootstrap, "Aws", lambda: system.runtime.aws)
    bootstrap.install(None)
    with pytest.raises(ModuleNotFoundError):
        system.deliver("worker")
    system.redeploy(app)
    system.advance(seconds=61, ticks=False)
    assert system.output(run) == "done"


def test_a_workflow_that_loops_for_ever_is_interrupted_with_the_line_and_can_be_retried(system):
    now.workflow = killing(system, 299)
    run = system.start(acts)
    system.advance(hours=1)
    assert (state(system, run), now.replays, now.attempts) == ("Interrupted", 3, 2)
    message = system.instance(run).error["message"]
    assert "killed the worker 3 times: after 300 s it was still at" in message
    assert f"{__file__}:" in message and " in kill." in message
    assert (system.messages, set(system.stats().values())) == ([], {0})
    now.workflow = lambda: None
    system.retry(run)
    assert system.output(run) == "done"


def test_a_workflow_that_runs_out_of_memory_is_interrupted_and_gets_three_more_replays_from_a_retry(system):
    now.workflow = killing(system)
    run = system.start(acts)
    system.advance(hours=1, ticks=False)
    assert "ran out of memory" in system.instance(run).error["message"]
    system.retry(run)
    system.advance(hours=1, ticks=False)
    assert (state(system, run), now.replays) == ("Interrupted", 6)


@pytest.mark.parametrize("seconds", [2, 299], ids=["exits", "loops"])
def test_events_that_do_not_fit_do_not_hide_a_workflows_kills(system, seconds):
    now.workflow = killing(system, seconds)
    run = system.start(listens)
    for _ in range(5):
        system.send_event("number", "many", instance_id=run)
        system.advance(seconds=101)
    assert (state(system, run), now.replays) == ("Interrupted", 3)


def test_a_workflow_that_hangs_beside_a_started_step_is_interrupted_before_the_step_is_blamed(system):
    now.workflow = killing(system, 299)
    run = system.start(starts, True)
    system.advance(hours=3)
    assert (state(system, run), now.replays) == ("Interrupted", 3)
    now.workflow = lambda: None
    system.retry(run)
    system.advance(minutes=1)
    assert system.output(run) == "done"


@pytest.mark.parametrize("waits", [True, False], ids=["waited for", "left behind"])
def test_a_started_step_that_hangs_is_not_taken_for_its_workflow(system, waits):
    def hang():
        time.sleep(0.05)  # The workflow is then out of its own code.
        killing(system, 299)()

    now.step = hang
    run = system.start(starts, waits)
    system.advance(hours=1)
    assert state(system, run) == ("Faulted" if waits else "Finished")


def test_kills_that_come_after_a_replay_has_suspended_the_run_are_not_the_workflows(system):
    run = system.start(waits_twice)
    system.send_event("go", settle=False)
    kills = []

    def kill_while_clearing(call, proceed):
        clearing = call.params.get("UpdateExpression", "").strip().startswith("REMOVE")
        if call.function == "worker" and clearing and len(kills) < 5:
            kills.append(call)
            raise Killed
        return proceed()

    with system.intercepting(kill_while_clearing):
        system.advance(hours=1, ticks=False)
    assert (state(system, run), len(kills)) == ("Suspended", 5)


@pytest.mark.parametrize("minutes", [0, 60], ids=["while it hangs", "once it is interrupted"])
def test_a_forced_cancel_ends_a_workflow_that_hangs_without_replaying_it(system, minutes):
    now.workflow = killing(system, 299)
    run = system.start(acts)
    system.advance(minutes=minutes, ticks=False)
    replays = now.replays
    system.cancel(run, force=True)
    system.advance(seconds=15)
    assert (state(system, run), now.replays) == ("Cancelled", replays)


@pytest.mark.parametrize("seconds", [0, 2, 299])
def test_a_step_that_keeps_killing_the_worker_fails_and_interrupts_nothing(system, seconds):
    now.step = killing(system, seconds)
    run = system.start(acts)
    system.advance(hours=2, ticks=False)
    assert (state(system, run), system.instance(run).error["type"]) == ("Faulted", "StepFailed")


@pytest.mark.parametrize("also", ["nothing", "REMOVE"], ids=["the run's end", "and withdrawing the note"])
def test_replays_that_storage_fails_are_not_taken_for_kills(system, also):
    def refuse(call, proceed):
        ending, expression = "Finished" in str(call.params), call.params.get("UpdateExpression", "")
        if now.replays <= 7 and (ending or expression.strip().startswith(also)):
            raise aws_error()
        return proceed()

    with system.intercepting(refuse):
        run = system.start(acts)
        system.advance(minutes=10, ticks=False)
    assert (system.output(run), now.replays) == ("done", 8)


def test_a_note_that_is_stored_and_loses_its_reply_does_not_make_two_kills_three(system):
    errors, kill = [aws_error()], killing(system, 2)

    def lose_the_reply(call, proceed):
        reply = proceed()
        if errors and "replay_kills" in call.params.get("ExpressionAttributeNames", {}).values():
            raise errors.pop()
        return reply

    now.workflow = lambda: now.replays > 2 or kill()
    with system.intercepting(lose_the_reply):
        run = system.start(acts)
        system.advance(minutes=20, ticks=False)
    assert (state(system, run), now.replays, errors) == ("Finished", 3, [])
