from datetime import timedelta
from unittest.mock import ANY

import pytest

from earmark import App, Cancelled, Context, Fatal, StepFailed, Webhook, current_step

app = App(webhooks=[Webhook("https://hooks.test/", secret="whsec_c2VjcmV0")])
ask = app.task("ask", payload=str)
done, broken, keys = [], set(), []


@pytest.fixture(autouse=True)
def _reset():
    for record in (done, broken, keys):
        record.clear()


@app.step
def do(what: str) -> str:
    keys.append(current_step().idempotency_key)
    if what in broken:
        raise Fatal(f"{what} is broken")
    done.append(what)
    return what


@app.workflow
def booking(ctx: Context):
    ctx.step(do, "book")
    try:
        ctx.task(ask, "confirm").result()
        ctx.step(do, "charge")
    except Cancelled:
        ctx.task(ask, "agree to the refund").result()
        ctx.step(do, "refund")
        raise


@app.workflow
def fragile(ctx: Context):
    pending = ctx.task(ask, "meanwhile")
    ctx.step(do, "first")
    ctx.step(do, "second")
    return pending.result()


@app.workflow
def saga(ctx: Context):
    try:
        ctx.step(do, "second")
    except StepFailed:
        ctx.step(do, "undo")
        raise


@app.workflow
def impatient(ctx: Context):
    return ctx.all(*(ctx.task(ask, str(n), timeout=timedelta(hours=n)) for n in (1, 2, 50)))


@app.workflow
def long(ctx: Context):
    for n in range(10):
        ctx.step(do, str(n))


def asking(system, run, payload):
    (task,) = [task for task in system.tasks(run) if task.payload == payload]
    return task


def retry(system, run):
    reply = system.request("POST", f"/workflow-instances/{run}/retry")
    system.settle()
    return reply


def test_cancel_is_raised_once_at_the_same_point_and_the_run_compensates(system):
    confirm = system.start_and_wait_for_task(booking)
    run = confirm.instance_id
    system.cancel(run)
    system.cancel(run)
    system.complete(confirm)
    system.complete(asking(system, run, "agree to the refund"))
    assert (system.instance(run).sub_status, done) == ("Cancelled", ["book", "refund"])


def test_force_skips_compensation_even_once_it_has_begun(system):
    run = system.start(booking)
    system.cancel(run)
    system.cancel(run, force=True)
    assert (system.instance(run).sub_status, done, system.tasks()) == ("Cancelled", ["book"], [])


def test_a_run_cancelled_before_it_began_does_nothing(system):
    run = system.start(booking, settle=False)
    system.cancel(run)
    assert (system.instance(run).sub_status, done) == ("Cancelled", [])


def test_a_cancellation_that_lands_as_the_worker_suspends_is_not_lost(system):
    run = system.start(fragile, settle=False)

    def cancel_meanwhile(what):
        with system.dropping_messages():
            system.cancel(run, settle=False)
        return what

    system.replace_step(do, cancel_meanwhile)
    system.advance(minutes=2)
    assert system.instance(run).sub_status == "Cancelled"


def test_a_long_stretch_of_steps_notices_a_cancellation(system):
    run = system.start(long, settle=False)

    def slowly(what):
        done.append(what)
        if what == "2":
            system.cancel(run, settle=False)
        system.clock.skip(seconds=2)
        return what

    system.replace_step(do, slowly)
    system.settle()
    assert (system.instance(run).sub_status, done) == ("Cancelled", ["0", "1", "2"])


def test_retry_redoes_the_failed_step_and_reopens_what_the_fault_cancelled(system):
    broken.add("second")
    run = system.start(fragile)
    assert system.instance(run).error == {
        "type": "StepFailed",
        "operation": "do",
        "stack": ANY,
        "cause": ANY,
        "operationId": ANY,
        "message": "do #2: Fatal: second is broken",
    }
    old_task = system.webhooks[0].json["payload"]["taskId"]
    assert retry(system, run).status == 200
    assert system.instance(run).sub_status == "Faulted"
    broken.clear()
    system.retry(run)
    assert system.complete(old_task, 1).outcome == "cancelled"
    system.complete(system.task(run), "answer")
    assert (system.output(run), done) == ("answer", ["first", "second"])
    assert keys[1] == keys[2] == keys[3], "a payment that went through after all is not made again"


def test_retry_reissues_tasks_that_timed_out(system):
    run = system.start(impatient)
    system.clock.skip(hours=3)
    system.tick()
    assert system.instance(run).error["type"] == "TimedOut"
    system.retry(run)
    for task in system.tasks(run):
        system.complete(task, task.payload)
    assert system.output(run) == ["1", "2", "50"]


def test_retry_leaves_an_undelivered_command_its_marker(system):
    system.receiver = lambda post: 503
    broken.add("second")
    run = system.start(fragile)
    broken.clear()
    system.retry(run)
    system.receiver = None
    system.webhooks.clear()
    system.advance(minutes=1)
    assert len({post.json["payload"]["taskId"] for post in system.webhooks}) == 2


def test_a_run_that_has_compensated_cannot_be_retried(system):
    broken.add("second")
    reply = retry(system, system.start(saga))
    assert (reply.status, reply.json["code"], done) == (409, "compensated", ["undo"])


def test_a_compensation_that_failed_can_be_retried(system):
    broken.update({"second", "undo"})
    run = system.start(saga)
    broken.remove("undo")
    assert (retry(system, run).status, done) == (200, ["undo"])
    assert retry(system, run).status == 409


def test_only_a_faulted_or_interrupted_run_can_be_retried(system):
    assert [retry(system, system.start(workflow)).status for workflow in (booking, long)] == [409, 409]
