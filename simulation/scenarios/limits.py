"""Limits on steps, holds that are lent and given up, and workflows that have a key."""

from contextlib import ExitStack
from datetime import timedelta
from functools import partial
from itertools import pairwise
from typing import Any

from earmark import Context
from earmark.bookmarks.bookmark import Kind
from earmark.core.clock import SECOND
from earmark.runs import entries
from earmark.runs.heads import RunState
from simulation import variables
from simulation.app import MANY_ATTEMPTS, Current, Job, app, checked, do_work, review, work
from simulation.clients import Client
from simulation.runs import Run

_HANDOVER_MS = 5 * SECOND

# A job's `peer` is the key: the label of its client.
lock = app.limit("lock", concurrency=1)
pair = app.limit("pair", concurrency=2)
paced = app.limit("paced", rate=2, per=timedelta(seconds=3))
_SETS = {"pair": [pair], "paced": [paced], "both": [pair, paced], "all": [lock, pair, paced], "lock": [lock]}


def _key_of(job: Job) -> str:
    variables.litter.set("a key function")
    return job.peer


def _limited_step(name: str) -> Any:
    @app.step(f"limited-{name}", retry=MANY_ATTEMPTS, limits=[each.by(_key_of) for each in _SETS[name]])
    def step(job: Job) -> dict[str, Any]:
        with ExitStack() as stack:
            for limit in _SETS[name]:
                stack.enter_context(Current.world.limits.attempt(limit.name, job.peer))
            if name == "lock":
                _expect_no_other_inside(job)
            return work(job.label, job.style)

    return step


_STEPS = {name: _limited_step(name) for name in _SETS}


def _expect_no_other_inside(job: Job) -> None:
    """A run is inside its hold from when its step "in" is recorded, until "out" is or it is cancelled."""
    ledger = Current.world.ledger
    for run in ledger.runs:
        label = run.input["label"] if run.head.workflow == "holding" and not run.head.parent_pk else ""
        related = job.label.startswith(f"{label}/")
        inside = f"{label}/in" in ledger.recorded and f"{label}/out" not in ledger.recorded
        if inside and run.input["peer"] == job.peer and not run.head.cancellation:
            Current.world.recorder.expect(related, "G10", f"{job.label} ran while {label} held the lock.")


def _part(job: Job, name: object, style: str = "") -> Job:
    return job.part(name, style).model_copy(update={"peer": job.peer})


@app.workflow
def limited(ctx: Context, job: Job) -> int:
    parts = [_part(job, number, style) for number, style in enumerate(job.styles)]
    return len(checked(job, "results", ctx.map(_STEPS[job.style], parts, concurrency=job.count)))


@app.workflow
def holding(ctx: Context, job: Job) -> None:
    with ctx.hold(lock, job.peer):
        ctx.step(_STEPS["lock"], _part(job, "in"))
        if job.style == "waits":
            ctx.task(review, job.label).result()
        if job.style == "lends":
            ctx.map(holding, [_part(job, "a"), _part(job, "b")], return_exceptions=True)
        ctx.step(_STEPS["lock"], _part(job, "out"))
        if job.style == "faults":
            raise ArithmeticError(job.label)


def _keyed_workflow(overlap: Any, debounce: timedelta | None = None) -> Any:
    @app.workflow(f"keyed-{overlap}-{bool(debounce)}", key=_key_of, overlap=overlap, debounce=debounce)
    def workflow(ctx: Context, job: Job) -> int:
        do_work(ctx, job, ctx.instance_id)
        ctx.sleep(timedelta(seconds=2))
        return job.count

    return f"keyed-{overlap}-{bool(debounce)}"


_KEYED = [
    *map(_keyed_workflow, ("queue", "skip", "latest", "replace")),
    _keyed_workflow("queue", timedelta(seconds=4)),
]


@app.workflow
def fickle(ctx: Context, job: Job) -> None:
    """Start a child of the keyed workflow `style`, and end without waiting for it."""
    ctx.child(job.style, job.model_copy(update={"style": ""}))
    ctx.sleep(timedelta(seconds=job.seconds or 0))


def limiting(client: Client) -> None:
    """Several runs map steps that share limits, and that fail, are slow or are told to come back later."""
    chance, runs = client.chance, []
    for number in range(chance.randint(2, 3)):
        styles = chance.choices(("", "", "", "flaky", "limited", "slow"), k=chance.randint(1, 3))
        job = client.job(f"/{number}", peer=client.label, styles=styles, count=chance.randint(1, 3))
        job.style = chance.choice(("pair", "paced", "both", "all"))
        runs.append(client.start(limited, job, f"{client.name}-{number}"))
    if chance.random() < 0.3:
        client.pause_up_to(3000)
        client.call(
            "POST", f"/cancel/workflow-instances/{runs.pop(0).head.id}", {"force": chance.random() < 0.5}
        )
    for run in runs:
        client.expect(
            client.output(run) == len(run.input["styles"]), "G10", f"{run.head.id} gave {run.output}."
        )


def locking(client: Client) -> None:
    """Runs hold one place across a wait, lend it to children, fault in it, or are cancelled in it."""
    styles = client.chance.choices(("", "waits", "waits", "lends", "faults"), k=client.chance.randint(2, 3))
    runs = [_start_holding(client, number, style) for number, style in enumerate(styles)]
    client.together(*(partial(_end_holding, client, run) for run in runs))
    if client.world.faultless and not any(run.head.cancellation for run in runs):
        _check_handovers(client, runs)


def handing_over(client: Client) -> None:
    """For a kill at each of its calls: a hold with a wait in it, and a step that waits for its place."""
    holder = _start_holding(client, 0, "waits")
    task = client.wait_for_task(holder)
    job = client.job("/1", peer=client.label, style="lock", styles=[""], count=1)
    waiter = client.start(limited, job, f"{client.name}-1")
    client.wait_until("the waiting step", lambda: waiter.of_kind(Kind.STEP))
    assert task
    client.complete(task)
    client.expect(client.output(waiter) == 1, "G10", "The waiter never got the place.")


def keying(client: Client) -> None:
    """Starts of one key, each sent twice at once. Unless skipped, its input or a newer one runs."""
    workflow, answers = client.chance.choice(_KEYED), []

    def start(number: int) -> None:
        job = client.job(f"/{number}", peer=client.label, count=number)
        body = {"input": job.model_dump(), "instanceId": f"{client.name}-{number}"}
        response = client.call("POST", f"/workflow-definitions/{workflow}/dispatch", body)
        if response.status == 200:
            answers.append((number, response.json["outcome"], response.json["workflowInstanceId"]))

    def runs() -> list[Run]:
        return [run for run in client.ledger.runs if run.head.turn_key == client.label]

    def one_is_about_to_begin() -> bool:
        waiting = [run.head for run in runs() if run.head.awaits_turn]
        return not waiting or any(head.state is RunState.PENDING for head in waiting)

    for number in range(client.chance.randint(2, 5)):
        client.together(partial(start, number), partial(start, number))
        client.pause_up_to(client.chance.choice((100, 6000)))
        if client.chance.random() < 0.4:  # The next start then races with that run's beginning.
            client.wait_until("a waiting run's turn", one_is_about_to_begin)
    client.wait_until("the end of the key's runs", lambda: all(run.ended for run in runs()))
    finished = [run.output for run in runs() if run.head.state is RunState.FINISHED]
    reused = len({run.head.id for run in runs()}) < len(runs())  # After a purge, a repeat starts anew.
    client.expect(reused or len(set(finished)) == len(finished), "G3", f"An input ran twice: {finished}.")
    for number, outcome, instance_id in answers:
        ran = number in finished if workflow == _KEYED[0] else max(finished, default=-1) >= number
        client.expect(ran or outcome == "skipped", "G1", f"{workflow} ran {finished} after {answers}.")
        same = all(other == instance_id for again, _, other in answers if again == number)
        client.expect(
            same or reused or any(map(client.ledger.is_gone, runs())),
            "G1",
            f"One id got two runs: {answers}.",
        )


def abandoning(client: Client) -> None:
    """Children take the place of a start, and their parents end. Its input or a newer one still begins."""
    workflow, count = client.chance.choice(_KEYED[2:]), client.chance.randint(1, 2)

    def runs() -> list[Run]:
        return [run for run in client.ledger.runs if run.head.turn_key == client.label]

    for number in (0, 1):
        job = client.job(f"/{number}", peer=client.label, count=number)
        body = {"input": job.model_dump(), "instanceId": f"{client.name}-{number}"}
        if client.call("POST", f"/workflow-definitions/{workflow}/dispatch", body).status != 200:
            return
    parents = []
    for number in range(2, 2 + count):
        seconds = client.chance.choice((0, 0, 3))
        job = client.job(f"/{number}", peer=client.label, count=number, style=workflow, seconds=seconds)
        parents.append(client.start(fickle, job, f"{client.name}-{number}"))
    for parent in parents:
        client.wait_for_end(parent)
    client.wait_until("the end of the key's runs", lambda: all(run.ended for run in runs()))
    began = sorted(label for label in client.ledger.executed if label.startswith(f"{client.label}/"))
    newer = [label for label in began if not label.startswith(f"{client.label}/0/")]
    # A run has also begun if it was replaced before its step's first attempt had got anywhere.
    tried = [run for run in runs() if run.input["count"] and run.opened(entries.Step)]
    client.expect(newer or tried, "G1", f"{workflow} began only {began}.")


def _start_holding(client: Client, number: int, style: str) -> Run:
    client.pause_up_to(1000)
    return client.start(
        holding, client.job(f"/{number}", peer=client.label, style=style), f"{client.name}-{number}"
    )


def _end_holding(client: Client, run: Run) -> None:
    if client.chance.random() < 0.2:
        client.pause_up_to(5000)
        client.call(
            "POST", f"/cancel/workflow-instances/{run.head.id}", {"force": client.chance.random() < 0.5}
        )
    elif run.input["style"] == "waits" and (task := client.wait_for_task(run)):
        client.pause_up_to(client.chance.choice((3000, 600_000)))
        client.complete(task)
    client.wait_for_end(run)


def _check_handovers(client: Client, runs: list[Run]) -> None:
    """Without faults a place goes to the oldest waiter, and at once."""
    recorded = client.ledger.recorded
    by_age = sorted(runs, key=lambda run: run.of_kind(Kind.HOLD)[0].created_at)
    spans = [
        (recorded[f"{run.input['label']}/in"][0], recorded[f"{run.input['label']}/out"][0]) for run in by_age
    ]
    asked = [run.of_kind(Kind.HOLD)[0].created_at for run in by_age]
    if all(later - earlier > 200 for earlier, later in pairwise(asked)):
        client.expect(spans == sorted(spans), "G10", f"Places went out of order: {spans}.")
    gaps = [later[0] - earlier[1] for earlier, later in pairwise(sorted(spans))]
    client.expect(max(gaps) < _HANDOVER_MS, "G10", f"A free place lay idle for {max(gaps)} ms.")
