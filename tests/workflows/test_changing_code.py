from datetime import timedelta
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from earmark import App, Cancelled, Retry
from earmark.testing import aws_error

ran = []


@pytest.fixture(autouse=True)
def _reset():
    ran.clear()


def version(body, *, step="charge", returns=int, task="approval", workflow="flow"):
    """An app whose workflow is `body(ctx, charge, audit, approval)`."""
    app = App()

    def charge(amount: int) -> returns:
        ran.append(step)
        return amount

    charge = app.step(step)(charge)
    audit = app.step("audit")(lambda: ran.append("audit") or "audited")
    approval = app.task(task)
    app.workflow(workflow)(lambda ctx: body(ctx, charge, audit, approval))
    return app


def original(ctx, charge, audit, approval):
    return [ctx.step(charge, 5), ctx.task(approval, "ok?").result()]


app = version(original)

BREAKING = {
    "step 'charge' is now called with other arguments": version(lambda ctx, c, a, t: ctx.step(c, 6)),
    "step 'charge' has a recorded result that no longer validates": version(original, returns=list[str]),
    "step 'charge' was recorded where the code now has 'bill'": version(original, step="bill"),
    "task 'approval' was recorded where the code now has 'review'": version(original, task="review"),
    "task 'approval' is now called with other": version(lambda ctx, c, a, t: ctx.task(t, "fine?").result()),
    "no longer reaches the task 'approval'": version(lambda ctx, c, a, t: ctx.step(c, 5)),
    "raises before it reaches the step 'charge': ZeroDivisionError": version(lambda ctx, c, a, t: 1 / 0),
    "no longer has a workflow named 'flow'": version(original, workflow="other"),
}


@pytest.mark.parametrize("cause", BREAKING)
def test_changed_code_interrupts_the_run_and_a_rollback_continues_it(system, cause):
    task = system.start_and_wait_for_task("flow")
    run = task.instance_id
    system.redeploy(BREAKING[cause])
    assert system.complete(task, "yes").outcome == "accepted"
    instance = system.instance(run)
    assert instance.sub_status == "Interrupted"
    assert cause in instance.error["message"]
    assert system.stats()["pendingResumes"] == 0
    system.redeploy(app)
    system.retry(run)
    assert (system.output(run), ran) == ([5, "yes"], ["charge"])


def test_an_interrupted_run_can_be_ended_by_force(system):
    task = system.start_and_wait_for_task("flow")
    system.redeploy(App())
    system.complete(task)
    system.cancel(task.instance_id, force=True)
    assert system.instance(task.instance_id).sub_status == "Cancelled"


def test_an_inserted_step_runs_and_takes_nobodys_result(system):
    task = system.start_and_wait_for_task("flow")
    system.redeploy(version(lambda ctx, c, a, t: [ctx.step(a), *original(ctx, c, a, t)]))
    system.complete(task, "yes")
    assert (system.output(task.instance_id), ran) == (["audited", 5, "yes"], ["charge", "audit"])


def test_a_patch_is_false_only_at_points_that_the_run_had_passed(system):
    def patched(ctx, charge, audit, approval):
        early = ctx.patched("early")
        ctx.step(charge, 5)
        handle = ctx.task(approval, "ok?")
        between = ctx.patched("between")
        handle.result()
        late = ctx.patched("late")
        ctx.sleep(timedelta(seconds=1))
        return [early, between, late, ctx.patched("early")]

    old = system.start("flow")
    system.redeploy(version(patched))
    new = system.start("flow")
    for task in system.tasks():
        system.complete(task)
    system.advance(seconds=3)
    assert (system.output(old), system.output(new)) == ([False, False, True, False], [True] * 4)


def test_scopes_keep_their_operations_apart_when_their_order_changes(system):
    def over(amounts):
        def body(ctx, charge, audit, approval):
            results = {}
            for amount in amounts:
                with ctx.scope(amount):
                    results[str(amount)] = ctx.step(charge, amount)
            ctx.task(approval).result()
            return results

        return version(body)

    system.redeploy(over([1, 2]))
    task = system.start_and_wait_for_task("flow")
    system.redeploy(over([3, 2, 1]))
    system.complete(task)
    assert (system.output(task.instance_id), len(ran)) == ({"1": 1, "2": 2, "3": 3}, 3)


def test_a_generated_default_is_the_same_on_every_replay(system):
    class Order(BaseModel):
        id: UUID = Field(default_factory=uuid4)

    app = App()
    approval = app.task("approval")

    @app.workflow
    def flow(ctx, order: Order):
        ctx.task(approval, order.id).result()
        return order.id

    system.redeploy(app)
    task = system.start_and_wait_for_task(flow, {})
    system.complete(task)
    assert system.output(task.instance_id) == task.payload


def test_a_patch_is_true_in_a_new_run_whose_first_try_at_it_failed(system):
    def refuse_the_patch(call, proceed):
        if call.operation == "PutItem" and "fraud-check" in str(call.params):
            raise aws_error()
        return proceed()

    system.redeploy(version(lambda ctx, c, a, t: [ctx.step(c, 5), ctx.patched("fraud-check")]))
    with system.intercepting(refuse_the_patch):
        run = system.start("flow")
    system.advance(seconds=5)
    assert system.output(run) == [5, True]


def test_a_cancellation_is_not_raised_at_a_new_step_that_the_run_had_passed(system):
    def audited(ctx, charge, audit, approval):
        ctx.step(audit)
        try:
            return original(ctx, charge, audit, approval)
        except Cancelled:
            return "compensated"

    run = system.start("flow")
    system.redeploy(version(audited))
    system.cancel(run)
    assert (system.output(run), ran) == ("compensated", ["charge", "audit"])


def with_flaky_step(body):
    """An app whose workflow is `body(ctx, flaky)`. That step fails once, and then pauses for ten minutes."""
    app = App()

    @app.step(retry=Retry(backoff=timedelta(minutes=10)))
    def flaky() -> None:
        ran.append("flaky")
        if ran.count("flaky") == 1:
            raise ValueError("Not yet.")

    app.workflow("flow")(lambda ctx: body(ctx, flaky))
    return app


def test_a_timer_that_an_inserted_step_holds_back_does_not_keep_waking_the_run(system):
    def sleeps(ctx):
        ctx.sleep(timedelta(seconds=5))
        return ctx.event("go").result()

    def changed(ctx, flaky):
        ran.append("replay")
        return ctx.all(ctx.branch("sleeps", sleeps), ctx.start(flaky))[0]

    system.redeploy(with_flaky_step(lambda ctx, flaky: ctx.branch("sleeps", sleeps).result()))
    run = system.start("flow")
    system.advance(minutes=1)
    system.redeploy(with_flaky_step(changed))
    system.send_event("go", "went", settle=False)
    for _ in range(10):
        system.deliver()
    assert ran == ["replay", "flaky"]
    system.advance(minutes=11)
    assert system.output(run) == "went"


def test_code_that_is_interrupted_calls_off_no_step(system):
    def flow(ctx, flaky, *, is_changed=False):
        started = ctx.start(flaky)
        if is_changed:
            started.cancel()
        ctx.event("go", correlation_id=str(is_changed)).result()
        return started.result()

    system.redeploy(with_flaky_step(flow))
    run = system.start("flow")
    system.redeploy(with_flaky_step(lambda ctx, flaky: flow(ctx, flaky, is_changed=True)))
    system.send_event("go", correlation_id="False")
    assert system.instance(run).sub_status == "Interrupted"
    system.redeploy(with_flaky_step(flow))
    system.retry(run)
    system.advance(minutes=11)
    assert (system.output(run), ran) == (None, ["flaky", "flaky"])
