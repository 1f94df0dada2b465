"""Tasks: competing answers, deadlines, races and restarts."""

from functools import partial
from typing import Any

from earmark.bookmarks.bookmark import Bookmark, Kind
from earmark.runs.journal import State
from simulation import app
from simulation.clients import Client
from simulation.runs import Run

_WON = ("accepted", "duplicate")


def reference(client: Client) -> None:
    """The reference workflow, with one caller who completes its task."""
    run = client.start(app.reference, client.job(seconds=3 * 86_400))
    task = client.wait_for_task(run)
    assert task
    client.wait_until("the webhook", lambda: task.id in client.world.receiver.announced)
    client.expect(client.complete(task, "yes") in _WON, "G2", "The only answer was refused.")
    output = client.output(run)
    client.expect(output == ["yes", f"{client.label}/child"], "G1", f"The output is {output}.")


def rivals(client: Client) -> None:
    """Several callers answer one task, some just as it times out. Each sends its answer twice."""
    chance = client.chance
    job = client.job(seconds=chance.choice((None, 2, 10, 40)), style=chance.choice(("", "", "heartbeat")))
    run = client.start(app.reference, job)
    task = client.wait_for_task(run)
    assert task
    told: list[tuple[Any, list[str]]] = []

    def answer(number: int) -> None:
        if task.deadline and chance.random() < 0.6:
            client.sleep_until(task.deadline - 40 + chance.choice((-1, 1)) * chance.span_ms(4000))
        else:
            client.pause_up_to()
        fails, result = chance.random() < 0.2, [f"rival {number}", job.padding]
        verb, body = ("fail", {"error": {"type": result[0]}}) if fails else ("complete", {"result": result})
        first = client.report(task, verb, body)
        client.pause_up_to(100_000)
        told.append((result[0] if fails else result, [first, client.report(task, verb, body)]))

    def heartbeat() -> None:
        for _ in range(2):
            client.pause_up_to(int((job.seconds or 1) * 500))
            client.report(task, "heartbeat", {})

    extras = [partial(_try_as_another_tenant, client, run, task)] + [heartbeat] * (job.style == "heartbeat")
    client.together(*(partial(answer, number) for number in range(chance.randint(1, 3))), *extras)
    acted_on, child = client.output(run)
    client.expect(child in (f"{job.label}/child", "NotStarted"), "G3", f"The child reported {child!r}.")
    for mine, outcomes in told:
        right = list(_WON) if mine == acted_on else ["expired" if acted_on == "TimedOut" else "conflict"]
        right += ["not_found"] if client.ledger.is_gone(run) else []
        summary = f"A caller was told {outcomes}, and the run acted on {acted_on!r:.30}."
        client.expect(all(outcome in right for outcome in outcomes), "G2", summary)
        client.expect(outcomes[1] != "accepted", "G2", "A repeated answer was accepted anew.")


def _try_as_another_tenant(client: Client, run: Run, task: Bookmark) -> None:
    """Check that another tenant gets 404 for this run's ids (G6)."""
    stranger = Client(client.world, "stranger", client.name)
    method, path, body = client.chance.choice(
        (
            ("POST", f"/tasks/{task.id}/complete", {"result": "stolen"}),
            ("GET", f"/tasks/{task.id}", None),
            ("GET", f"/workflow-instances/{run.head.id}", None),
            ("POST", f"/cancel/workflow-instances/{run.head.id}", {"force": True}),
        )
    )
    status = stranger.call(method, path, body).status
    client.expect(status == 404, "G6", f"Another tenant's {method} {path} was answered {status}.")


def racing(client: Client) -> None:
    """`first` or `wait` over tasks that close at about the same time, with a timer and a child."""
    chance = client.chance
    style, count = chance.choice(("first", "wait")), chance.choice((2, 2, 3, 6))
    run = client.start(app.race, client.job(style=style, count=count, seconds=chance.choice((None, 1, 8))))
    client.wait_for_task(run, count - 1)
    answered = chance.sample(range(count), 2)
    told: dict[int, str] = {}

    def answer(number: int) -> None:
        client.pause_up_to(3000)
        told[number] = client.complete(run.of_kind(Kind.TASK)[number])

    client.together(*(partial(answer, number) for number in answered))
    gate = client.wait_for_task(run, count)
    assert gate
    waits = [row for row in run.bookmarks.values() if row.sk != gate.sk and not row.closed]
    client.expect(style == "wait" or not waits, "G2", f"Losers are still open: {[w.name for w in waits]}")
    for number, outcome in told.items():
        state = run.of_kind(Kind.TASK)[number].state
        right = _WON if state is State.COMPLETED else ("cancelled",)
        client.expect(outcome in right, "G2", f"A caller was told {outcome} of a task that is {state}.")
    client.complete(gate)
    winner = client.output(run)
    client.expect(
        winner not in range(count) or told.get(winner) in _WON, "G2", f"{winner} won, given {told}."
    )


def restarting(client: Client) -> None:
    """A run that restarts after each task. A late repeat of an answer must not reach a later round."""
    count = client.chance.randint(2, 3)
    run = client.start(app.rounds, client.job(count=count))

    def answer(number: int) -> None:
        label = f"{client.label}/{number}"

        def mine() -> list[Bookmark]:
            return [t for t in run.of_kind(Kind.TASK) if client.ledger.load(t.pk, t.payload) == label]

        client.wait_until(f"the task of round {number}", mine)
        task = mine()[0]
        client.pause_up_to(2000)
        first = client.complete(task, number)
        client.pause_up_to(30_000)
        outcomes = {first, client.complete(task, number)} - (
            {"not_found"} if client.ledger.is_gone(run) else set()
        )
        client.expect(outcomes <= set(_WON), "G2", f"The only caller was told {outcomes}.")

    client.together(*(partial(answer, number) for number in range(count)))
    client.expect(client.output(run) == list(range(count)), "G1", f"The rounds gave {run.output}.")
    for number in range(count):
        wait_for_echo(client, f"{client.label}/{number}/echo")


def wait_for_echo(client: Client, label: str) -> None:
    client.wait_until(f"the run that {label} starts", lambda: f"{label}/work" in client.ledger.recorded)
