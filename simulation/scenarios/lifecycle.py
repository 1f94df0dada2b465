"""Children, cancellation, retries, reused ids, and steps that fail."""

from contextlib import suppress
from datetime import timedelta
from functools import partial

from earmark import ChildFailed, Context
from earmark.bookmarks.bookmark import Bookmark, Kind
from earmark.runs import entries
from earmark.runs.heads import RunState
from earmark.runs.journal import State
from simulation import app
from simulation.app import Current, Job
from simulation.clients import Client
from simulation.runs import Run
from simulation.scenarios.tasks import wait_for_echo


def fanning_out(client: Client) -> None:
    """A parent waits for all of its children. It finishes, or a child faults, or it is cancelled."""
    chance, ending = client.chance, client.chance.choice(("finish", "fault", "cancel", "cancel", "force"))
    styles = [chance.choice(("", "waits")) for _ in range(chance.choice((1, 2, 3, 6)))]
    styles += {"finish": [], "fault": ["faults"] * chance.randint(1, 2)}.get(ending, ["waits"])
    chance.shuffle(styles)
    run = client.start(app.fan_out, client.job(styles=styles))

    def wait_for_child(number: int) -> Bookmark | None:
        client.wait_until(f"child {number}", lambda: run.ended or run.of_kind(Kind.CHILD)[number:])
        return next(iter(run.of_kind(Kind.CHILD)[number:]), None)

    def complete_child_task(number: int) -> None:
        if bookmark := wait_for_child(number):
            client.wait_until(f"the start of child {number}", lambda: client.ledger.child_of(bookmark))
            started = client.ledger.child_of(bookmark)
            if started and (task := client.wait_for_task(started)):
                client.pause_up_to(3000)
                client.complete(task)

    if ending == "finish":
        client.together(
            *(partial(complete_child_task, n) for n, style in enumerate(styles) if style == "waits")
        )
    elif ending != "fault":
        if chance.random() < 0.8:
            wait_for_child(chance.randrange(len(styles)))
        client.pause_up_to(5000)
        client.call("POST", f"/cancel/workflow-instances/{run.head.id}", {"force": ending == "force"})
    client.wait_for_end(run)
    _check_parent(client, run, ending, styles)
    for bookmark in run.of_kind(Kind.CHILD):
        _wait_for_end_of_child(client, bookmark)


def _check_parent(client: Client, run: Run, ending: str, styles: list[str]) -> None:
    labels = [f"{client.label}/{number}" for number in range(len(styles))]
    undone, summary = f"{client.label}/undo" in client.ledger.recorded, f"{run.head.state} {run.output}"
    if isinstance(run.output, dict) and run.output["type"] == "NotStarted":
        return  # The start of a child used up its attempts.
    if ending == "finish":
        client.expect(run.output == labels, "G3", f"Every child finished, and the parent is {summary}.")
    elif ending == "fault":
        faulty = [label for label, style in zip(labels, styles, strict=True) if style == "faults"]
        told = isinstance(run.output, dict) and run.output["message"] in faulty
        client.expect(told, "G3", f"A child faulted, and the parent is {summary}.")
    else:
        client.expect(run.head.state is RunState.CANCELLED, "G1", f"It was cancelled, and is {summary}.")
        must_undo = ending == "cancel" and run.opened(entries.Cancellation)
        client.expect(undone or not must_undo, "G1", "It was cancelled, and did not compensate.")


def _wait_for_end_of_child(client: Client, bookmark: Bookmark) -> None:
    find = partial(client.ledger.child_of, bookmark)
    client.wait_until(f"the end of the child {bookmark.child_id}", lambda: (run := find()) and run.ended)
    if (child := find()) and bookmark.detached:
        client.expect(child.head.state is RunState.FINISHED, "G3", f"A detached child is {child.head.state}.")


def retrying(client: Client) -> None:
    """A run faults with a task open and a command perhaps undelivered, and is retried at once."""
    run = client.start(app.fragile, client.job())
    client.wait_for_end(run)
    client.expect(run.head.state is RunState.FAULTED, "G1", f"A run that had to fault is {run.head.state}.")
    Current.fixed.add(client.label)
    client.pause_up_to(client.chance.choice((100, 60_000)))
    status = client.call("POST", f"/workflow-instances/{run.head.id}/retry").status
    client.expect(status != 200 or run.head.retries, "G1", "A retry was acknowledged, and not stored.")
    client.expect(run.head.retries or client.ledger.is_gone(run), "G1", f"The retry was answered {status}.")
    number = 0
    while run.head.retries and (task := client.wait_for_task(run, number)):
        if task.state is State.OPEN:
            client.complete(task, "after the retry")
        number += 1
    if run.head.retries:
        client.expect(client.output(run) == "after the retry", "G1", f"The retry gave {run.output!r}.")
    wait_for_echo(client, f"{client.label}/echo")


def retrying_a_parent(client: Client) -> None:
    """A child's fault faults its parent. Retrying the parent continues that child, unless it is purged."""

    def has_dead_letter() -> bool:
        return any(letter.instance_id == run.head.id for letter in client.ledger.letters.values())

    run = client.start(app.guardian, client.job())
    client.wait_for_end(run)
    if has_dead_letter():
        return
    Current.fixed.add(client.label)
    client.pause_up_to(client.chance.choice((100, 20_000)))
    status = client.call("POST", f"/workflow-instances/{run.head.id}/retry").status
    client.expect(run.head.retries or client.ledger.is_gone(run), "G1", f"The retry was answered {status}.")
    client.wait_for_end(run)
    if run.head.retries and not has_dead_letter():
        child = client.ledger.child_of(run.of_kind(Kind.CHILD)[0])
        assert child
        same = client.output(run) == child.head.id
        client.expect(same or client.ledger.is_gone(child), "G3", "The retry started a second child.")


def reusing_an_id(client: Client) -> None:
    """A run is deleted and its id used again, and then the first run's task is completed again."""
    earlier: Bookmark | None = None
    for suffix in ("/first", "/second"):
        run = client.start(app.reference, client.job(suffix))
        task = client.wait_for_task(run)
        assert task
        if earlier:
            outcome = client.complete(earlier, "/first")
            client.expect(outcome == "not_found", "G2", f"The task of a purged run answered {outcome}.")
        client.complete(task, suffix)
        answer, child = client.output(run)
        right = answer == suffix and child in (f"{client.label}{suffix}/child", "NotStarted")
        client.expect(right, "G2", f"The run {suffix} gave {run.output}.")
        client.pause_up_to(3000)
        client.call("DELETE", f"/workflow-instances/{run.head.id}")
        client.wait_until("the purge", partial(getattr, run, "purged"))
        earlier = task


@app.app.workflow
def brooding(ctx: Context, job: Job) -> None:
    """Wait for one child, and restart, `count` times over."""
    if job.count:
        with suppress(ChildFailed):
            ctx.child(brooding, job.part(job.count).model_copy(update={"count": 0})).result()
        ctx.sleep(timedelta(seconds=job.seconds or 0))
        ctx.restart(job.model_copy(update={"count": job.count - 1}))


def deleting_a_brood(client: Client) -> None:
    """A parent that has restarted is deleted with its children, whose bookmarks may be gone by then."""
    job = client.job(count=client.chance.randint(1, 3), seconds=client.chance.choice((0, 400)))
    run = client.start(brooding, job)
    client.wait_for_end(run)
    ended = [child for child in client.ledger.runs if child.head.parent_pk == run.head.pk and child.ended]
    if client.call("DELETE", f"/workflow-instances/{run.head.id}?children=true").status == 200:
        left = [child.head.id for child in ended if not client.ledger.is_gone(child)]
        client.expect(not left, "G11", f"The children {left} outlived their parent's deletion.")


def struggling(client: Client) -> None:
    """Steps that fail, are rate limited, outlast the invocation, or kill their function every time."""
    kinds = ("", "flaky", "limited", "slow", "slow", "sleep", "deadly")
    styles = client.chance.choices(kinds, k=client.chance.randint(2, 4))
    run = client.start(app.trying, client.job(styles=styles, seconds=client.chance.choice((3, 1000))))
    expected = ["Crashed" if style == "deadly" else "done" for style in styles]
    client.expect(client.output(run) == expected, "G4", f"The steps {styles} ended as {run.output}.")
