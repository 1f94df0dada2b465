"""Tags, progress and the telling of failures, which must all agree with what the run did."""

from collections import Counter

from earmark import Context, RunEnded
from earmark.bookmarks.bookmark import Bookmark
from earmark.core.clock import MINUTE
from earmark.runs import heads
from earmark.runs.heads import RunState
from earmark.runs.journal import State
from earmark.storage.rows import tenant_of
from simulation.app import Job, app, do_work, leaf, review
from simulation.clients import Client
from simulation.faults import Fault
from simulation.runs import Run
from simulation.world import World


@app.workflow
def labelled(ctx: Context, job: Job) -> None:
    for stage in ("early", "late"):
        ctx.tag("stage", f"{job.label}/{stage}")
        ctx.report(f"{stage} work")
        ctx.report(f"{stage} work, nearly")
        do_work(ctx, job, stage)
    ctx.child(leaf, job.part("child"), detached=True)
    ctx.task(review, job.label).result()


def tagging(client: Client) -> None:
    """Once the run waits, it is listed under the tags that it has, and shows its last report."""
    tags = {"job": client.label, "stage": f"{client.label}/new"}
    body = {"input": client.job().model_dump(), "instanceId": client.name, "tags": tags}
    client.call("POST", "/workflow-definitions/labelled/dispatch", body)
    run = client.find(client.name)
    assert run
    task = client.wait_for_task(run)
    assert task
    client.wait_until(
        "the run to wait", lambda: run.head.state is RunState.SUSPENDED and not run.head.wake_at
    )
    client.sleep_until(client.world.loop.now + MINUTE)  # For the index.
    for tag in (
        f"job:{client.label}",
        *(f"stage:{client.label}/{stage}" for stage in ("new", "early", "late")),
    ):
        found = [item["id"] for item in client.items(f"/workflow-instances?root=true&tag={tag}")]
        wanted = [] if tag.endswith(("new", "early")) else [client.name]
        client.expect(found == wanted, "G1", f"The tag {tag} lists {found}.")
    progress = client.call("GET", f"/workflow-instances/{client.name}").json["progress"]
    # A stale worker beside the run's own may store an earlier report last.
    rivals = client.world.faults.injected[Fault.STALE_WORKER] or client.world.plan.visibility_seconds
    client.expect(
        progress == "late work, nearly" or (rivals and progress),
        "G1",
        f"The run waits, and its progress is {progress!r}.",
    )
    client.complete(task)
    client.output(run)


@app.workflow(on_event="doom")
def doomed(ctx: Context, job: Job) -> None:
    if job.style == "first":
        ctx.child(doomed, job.part("detached"), detached=True)
        ctx.child(doomed, job.part("awaited")).result()
    raise ArithmeticError(job.style)


@app.workflow(on_failure=True)
def mourner(ctx: Context, ended: RunEnded) -> None:
    """The handler of every scenario's failures. For `doomed`, it and all that it starts fail too."""
    if ended.workflow == "doomed":
        job = Job(label=f"{ctx.tenant_id}/mourning/{ctx.instance_id}")
        ctx.publish("doom", job)
        ctx.child(doomed, job, detached=True)
        raise ArithmeticError


def failing(client: Client) -> None:
    """A run faults with its children, and is retried, perhaps before anybody has been told."""
    run = client.start(doomed, client.job(style="first"))
    client.wait_for_end(run)
    client.pause_up_to(client.chance.choice((100, 20_000)))
    client.call("POST", f"/workflow-instances/{run.head.id}/retry")
    client.wait_for_end(run)


def check_failures_were_told(world: World) -> None:
    """Each failure has one webhook id, and one handler's run unless it is a parent's to deal with."""
    runs = [run for run in world.ledger.runs if run.head.tenant not in world.erasures.ended]
    expect = world.recorder.expect
    failures = Counter((run.head.pk, state.value) for run in runs for state in run.failures)
    posted = Counter(
        each for each in world.receiver.failures.values() if tenant_of(each[0]) not in world.erasures.ended
    )
    expect(
        posted == failures, "G3", f"Posted too seldom: {failures - posted}. Too often: {posted - failures}."
    )
    handled = Counter(
        (heads.partition_key(run.head.tenant, run.input["instance_id"]), run.input["sub_status"])
        for run in runs
        if run.head.workflow == "mourner"
    )
    due, allowed = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
    for run in runs:
        if run.failures and run.head.workflow != "mourner" and "/mourning/" not in str(run.input):
            own = Counter((run.head.pk, state.value) for state in run.failures)
            parents = [other for other in runs if other.head.pk == run.head.parent_pk]
            faults = [(parent, row) for parent in parents for row in _faults_given(world, parent, run)]
            dealt_with = [parent for parent, row in faults if _has_dealt_with(parent, row)]
            taken = Counter({(run.head.pk, "Faulted"): len(dealt_with)})
            due += own - taken
            # A child that dies after its report cannot tell that it made one, once the parent is purged.
            ended_at = run.head.finished_at or 0
            forgotten = any((parent.head.purged_at or ended_at) < ended_at for parent in parents)
            allowed += own if forgotten else own - taken
    expect(not due - handled, "G3", f"No handler was started for {due - handled}.")
    expect(not handled - allowed, "G3", f"A handler too many was started for {handled - allowed}.")


def _faults_given(world: World, parent: Run, child: Run) -> list[Bookmark]:
    rows = (row for row in parent.bookmarks.values() if row.child_id == child.head.id and not row.detached)
    failed = (row for row in rows if row.state is State.FAILED)
    return [row for row in failed if world.ledger.load(row.pk, row.result)["type"] != "NotStarted"]


def _has_dealt_with(parent: Run, fault: Bookmark) -> bool:
    """It has read the fault, or a retry of it would try the child again."""
    child = parent.operation_of(fault)
    return child is not None and (child.was_used or child.superseded)
