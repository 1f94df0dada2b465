"""Steps that overlap, branches and maps."""

from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

from earmark import Cancelled, Context, Handle, OperationFailed, Retry, StepFailed, current_step
from earmark.bookmarks.bookmark import Bookmark, Kind
from earmark.runs import entries
from earmark.runs.heads import RunState
from earmark.runs.journal import Operation, State
from simulation.app import (
    MANY_ATTEMPTS,
    Current,
    Job,
    app,
    checked,
    do_work,
    leaf,
    review,
    side_effect,
    work,
)
from simulation.clients import Client
from simulation.runs import Run

_TIMEOUT = timedelta(seconds=3)


@app.step(retry=MANY_ATTEMPTS)
def item(job: Job) -> dict[str, Any]:
    process = Current.world.loop.process
    process.steps += 1
    try:
        return work(job.label, job.style)
    finally:
        process.steps -= 1


@app.step(retry=Retry(attempts=2))
def killing(label: str) -> None:
    """Kills its worker every time. Once that has been counted against it, nothing may run beside it."""
    world = Current.world
    side_effect(label)
    alone = current_step().attempt == 1 or not world.loop.process.steps
    world.recorder.expect(alone, "G4", f"{label} has killed a worker, and runs beside another step.")
    world.loop.kill()


@app.step(retry=replace(MANY_ATTEMPTS, jitter=0.5), timeout=_TIMEOUT)
def overrunning(label: str) -> dict[str, Any]:
    """Its first execution outlasts the timeout, by a little or until its process ends."""
    effect = side_effect(label)
    if current_step().attempt == 1:
        Current.world.loop.pause(Current.world.chance.choice((3500, 6000, 3_600_000)))
        return effect | {"late": True}
    return effect


@app.step(at_most_once=True)
def once(label: str) -> dict[str, Any]:
    Current.world.recorder.expect(label not in Current.fixed, "G4", f"{label} ran twice.")
    Current.fixed.add(label)
    return side_effect(label)


@app.workflow
def starting(ctx: Context, job: Job) -> list[str]:
    """Start a step for each of `styles`, and return how each ended."""
    special: dict[str, Any] = {"deadly": killing, "overrunning": overrunning, "once": once}
    handles: list[Handle[Any]] = [
        ctx.start(special[style], f"{job.label}/{n}")
        if style in special
        else ctx.start(item, job.part(n, style))
        for n, style in enumerate(job.styles)
    ]
    outcomes = []
    for number, handle in enumerate(handles):
        try:
            outcomes.append("late" if "late" in checked(job, str(number), handle.result()) else "done")
        except StepFailed as error:
            outcomes.append(error.error_type)
    return outcomes


def _reviewed(ctx: Context, job: Job) -> str:
    """A branch: a step, a task and another step. After a cancellation it compensates."""
    try:
        do_work(ctx, job, "before", job.style)
        checked(job, "time and chance", [ctx.now(), ctx.uuid()])
        ctx.task(review, job.label).result()
        ctx.branch("inner", do_work, job, "after").result()
    except Cancelled:
        do_work(ctx, job, "undo")
        raise
    return job.label


@app.workflow
def mapped(ctx: Context, job: Job) -> list[str]:
    """Map steps, children or branches, and then wait, so that the map is replayed."""
    parts = [job.part(number, style) for number, style in enumerate(job.styles)]
    if job.style == "steps":
        labels = [result["label"] for result in ctx.map(item, parts, concurrency=job.count)]
    else:
        labels = ctx.map(leaf if job.style == "children" else _reviewed, parts, concurrency=job.count)
    try:
        ctx.sleep(timedelta(seconds=10))
    except Cancelled:
        do_work(ctx, job, "refund")
        raise
    return labels


@app.workflow
def contest(ctx: Context, job: Job) -> list[Any]:
    """Race branches and a step, and go on for a while, so that the winner and the losers are replayed."""
    handles: list[Handle[Any]] = [ctx.branch(n, _reviewed, job.part(n)) for n in range(job.count)]
    handles += [ctx.start(item, job.part("step", style)) for style in job.styles]
    place = checked(job, "winner", handles.index(ctx.first(*handles)))
    ends = []
    for number, handle in enumerate(handles):
        try:
            handle.result()
            ends.append(checked(job, f"end {number}", "done"))
        except OperationFailed as error:
            ends.append(checked(job, f"end {number}", error.error_type))
    ctx.sleep(timedelta(seconds=5))
    return [place, ends]


def overlapping(client: Client) -> None:
    """Started steps that fail, are slow, time out, run at most once, or kill their function every time."""
    kinds = ("", "flaky", "limited", "slow", "deadly", "overrunning", "once")
    styles = client.chance.choices(kinds, k=client.chance.randint(2, 4))
    styles += ["slow"] * ("deadly" in styles)
    run = client.start(starting, client.job(styles=styles))
    for style, outcome in zip(styles, client.output(run), strict=True):
        allowed = {"deadly": ["Crashed"], "once": ["done", "OutcomeUnknown"]}.get(style, ["done"])
        client.expect(outcome in allowed, "G4", f"The steps {styles} ended as {run.output}.")
    spent = [
        step
        for step in run.opened(entries.Step)
        if step.opening.name != "killing" and _crashed(client, run, step)
    ]
    alone = client.world.faultless and "overrunning" not in styles
    client.expect(not (alone and spent), "G4", f"A deadly step used up its siblings' attempts: {styles}.")


def mapping(client: Client) -> None:
    """A map finishes, or is cancelled, or faults on an item and is retried."""
    chance = client.chance
    kind, ending = (
        chance.choice(("steps", "children", "branches")),
        chance.choice(("finish", "cancel", "retry")),
    )
    kinds = ("", "waits") if kind == "children" else ("", "", "flaky", "limited", "slow")
    styles = chance.choices(kinds, k=chance.randint(2, 5))
    if ending == "retry" and kind != "children":
        styles[chance.randrange(len(styles))] = "brittle"
    run = client.start(mapped, client.job(style=kind, styles=styles, count=chance.randint(1, 3)))
    if ending == "cancel":
        client.together(partial(answer_all, client, run), partial(_cancel, client, run))
        _check_compensation(client, run)
        return
    answer_all(client, run)
    if "brittle" in styles:
        client.expect(
            run.head.state is RunState.FAULTED, "G1", f"A map that had to fail is {run.head.state}."
        )
        Current.fixed |= {client.label, f"{client.label}/{styles.index('brittle')}"}
        status = client.call("POST", f"/workflow-instances/{run.head.id}/retry").status
        client.expect(
            run.head.retries or client.ledger.is_gone(run), "G1", f"The retry was answered {status}."
        )
        answer_all(client, run)
    if run.head.state is RunState.FAULTED and (kind == "children" or not run.head.retries):
        return  # The start of a child used up its attempts, or the run was purged before its retry.
    labels = [f"{client.label}/{number}" for number in range(len(styles))]
    client.expect(client.output(run) == labels, "G4", f"The map of {styles} gave {run.output}.")


def racing_branches(client: Client) -> None:
    """The first of several branches wins. A loser either had ended, or runs no more code."""
    styles = client.chance.choice(([], ["flaky"], ["slow"], ["slow"]))
    run = client.start(contest, client.job(count=client.chance.randint(2, 3), styles=styles))
    answer_all(client, run)
    place, ends = client.output(run)
    fair = ends[place] == "done" and set(ends) <= {"done", "Cancelled"}
    client.expect(fair, "G2", f"The winner was {place}, and the handles ended as {ends}.")
    abandoned = {label for label in client.ledger.executed if label.startswith(f"{client.label}/")}
    abandoned -= {*client.ledger.recorded, *([f"{client.label}/step"] if styles == ["flaky"] else [])}
    client.expect(not (client.world.faultless and abandoned), "G4", f"{abandoned} ran, and was not recorded.")


def answer_all(client: Client, run: Run) -> None:
    """Complete each task of the run and its children, until it ends."""

    def open_tasks() -> list[Bookmark]:
        children = filter(None, map(client.ledger.child_of, run.of_kind(Kind.CHILD)))
        tasks = [task for each in (run, *children) for task in each.of_kind(Kind.TASK)]
        return [task for task in tasks if task.state is State.OPEN]

    def complete(task: Bookmark) -> None:
        client.pause_up_to(3000)
        client.complete(task)

    while not run.ended:
        client.wait_until(f"a task of {run.head.id}, or its end", lambda: run.ended or open_tasks())
        client.together(*(partial(complete, task) for task in open_tasks()))


def _cancel(client: Client, run: Run) -> None:
    if client.chance.random() < 0.5:
        client.wait_until("the end of the map", lambda: run.ended or run.opened(entries.Timer))
    client.pause_up_to(client.chance.choice((1000, 20_000)))
    client.call("POST", f"/cancel/workflow-instances/{run.head.id}")


def _check_compensation(client: Client, run: Run) -> None:
    """Each branch in which the cancellation was raised has compensated, and no step is left under way."""
    raised = {
        each.opening.branch
        for each in run.opened(entries.Cancellation)
        if each.opening.branch.count("/") == 2
    }
    undone = [
        label for label in client.ledger.recorded if label.startswith(client.label + "/") and "undo" in label
    ]
    client.expect(
        len(undone) == len(raised), "G1", f"{len(raised)} branches were cancelled, and {undone} ran."
    )
    if run.opened(entries.Timer) and run.opened(entries.Cancellation):
        refunded = f"{client.label}/refund" in client.ledger.recorded
        client.expect(refunded, "G1", "The cancellation was raised at a point that the run had passed.")
    ended_well = run.head.state is not RunState.FAULTED or run.of_kind(Kind.CHILD)
    client.expect(ended_well, "G1", "The cancelled map faulted.")


def _crashed(client: Client, run: Run, step: Operation) -> bool:
    return any(client.ledger.load(run.head.pk, each.value)["type"] == "Crashed" for each in step.failures)
