"""A value on its way through the real handlers."""

from datetime import timedelta

from earmark import App, Context, StepFailed

PAUSE = timedelta(minutes=1)
"""A timer is the cheapest way to a replay."""


def carried(system, annotation, value):
    """What the workflow gets from a step that returns the value, on a replay, and what the API shows."""
    seen, app = [], App()

    @app.step
    def make() -> annotation:
        return value

    @app.workflow
    def flow(ctx: Context) -> None:
        try:
            seen.append(ctx.step(make))
        except StepFailed as failure:
            seen.append(failure)
        ctx.sleep(PAUSE)

    system.redeploy(app)
    run = system.start(flow)
    system.advance(2 * PAUSE, ticks=False)
    assert (system.output(run), len(seen)) == (None, 2)
    return seen[-1], system.journal(run)[0]["result"]


def passed(system, annotation, make):
    """What a step and a child get when a workflow that is later replayed passes them what `make` returns."""
    seen, app = [], App()

    @app.step
    def take(given: annotation) -> None:
        seen.append(given)

    @app.workflow
    def child(ctx: Context, given: annotation) -> None:
        seen.append(given)

    @app.workflow
    def flow(ctx: Context) -> None:
        ctx.step(take, make())
        ctx.child(child, make()).result()

    system.redeploy(app)
    assert system.output(system.start(flow)) is None
    return seen


def answered(system, returns, body):
    """The reply to completing a task with this JSON, and what the workflow got."""
    seen, app = [], App()
    kind = app.task("ask", returns=returns)

    @app.workflow
    def flow(ctx: Context) -> None:
        seen.append(ctx.task(kind).result())

    system.redeploy(app)
    task = system.start_and_wait_for_task(flow)
    reply = system.request("POST", f"/tasks/{task.id}/complete", body=f'{{"result": {body}}}')
    system.settle()
    assert len(system.tasks()) == (reply.status != 200)
    return reply, seen
