"""Events that only a worker can judge: good ones and misfits, for quick, hung and interrupted runs."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import Any

from pydantic import BaseModel

from earmark import Context, Handle, TimedOut
from earmark.bookmarks.bookmark import Bookmark, Kind
from earmark.core import resources
from earmark.core.clock import MINUTE
from earmark.messaging.dead_letters import DeadLetter
from earmark.runs.heads import RunState
from simulation.app import Current, Job, app, checked, work
from simulation.clients import Client
from simulation.ledger import REDEPLOYED
from simulation.loop import MAX_SKEW_MS
from simulation.runs import Run

_STYLES = ("in turn", "hangs", "restarting", "together", "mixed", "branches", "busy", "hangs", REDEPLOYED)


class Bid(BaseModel):
    id: str
    cents: int
    padding: str = ""


@dataclass(frozen=True)
class _Sent:
    fits: bool
    began_ms: int
    answered_ms: int


@app.workflow
def auction(ctx: Context, job: Job) -> list[Any]:
    """Collect `count` bids. While the job's label is in `Current.fixed`, "hangs" and REDEPLOYED go wrong."""
    world = Current.world
    where = world.loop.process.name
    world.recorder.expect(where == resources.WORKER.name, "G5", f"{job.label} was replayed in {where}.")
    broken = job.label in Current.fixed
    if broken and job.style == "hangs":
        Current.fixed.discard(job.label)
        world.loop.pause(20 * MINUTE)

    def wait(number: int) -> Handle[Any]:
        name = "renamed" if broken and job.style == REDEPLOYED else "bid"
        returns: Any = Any if job.style == "mixed" and number else Bid
        return ctx.event(name, job.peer, returns=returns, timeout=job.timeout)

    def answer(number: int, handle: Handle[Any]) -> Any:
        try:
            return checked(job, f"bid {number}", dict(handle.result())["id"])
        except TimedOut:
            return checked(job, f"bid {number}", None)

    if job.style == "busy":
        ctx.start(work, f"{job.label}/work", "slow")
    if job.style == "branches":
        return ctx.map(lambda _, number: answer(number, wait(number)), range(job.count))
    if job.style == "restarting":
        answers = [*job.answers, answer(len(job.answers), wait(0))]
        return (
            answers if len(answers) == job.count else ctx.restart(job.model_copy(update={"answers": answers}))
        )
    if job.style in ("together", "mixed"):
        return [answer(*numbered) for numbered in enumerate([wait(number) for number in range(job.count)])]
    return [answer(number, wait(number)) for number in range(job.count)]


def judging(client: Client) -> None:
    """A few runs wait for bids, while bids and misfits arrive: at any time, or in a burst once all wait."""
    chance, runs, sent = client.chance, list[Run](), dict[str, _Sent]()
    listeners, burst = chance.randint(1, 3), chance.random() < 0.6
    spread_ms = 150 if burst else chance.choice((150, 2000, 30_000))

    def listen(number: int) -> None:
        client.world.loop.pause(chance.randint(0, spread_ms))
        style = chance.choice(_STYLES)
        count = chance.choice((2, 7)) if style in ("together", "branches") else chance.randint(1, 2)
        seconds = chance.choice((None, None, 1, 15, 15))
        job = client.job(f"/{number}", peer=client.name, style=style, count=count, seconds=seconds)
        runs.append(run := client.start(auction, job, f"{client.name}-{number}"))
        client.world.loop.notify()  # The run may have begun to wait before its dispatch was answered.
        if style in ("hangs", REDEPLOYED):
            client.wait_until("a wait", lambda: run.ended or run.head.state is RunState.SUSPENDED)
            Current.fixed.add(job.label)

    def send(number: int) -> None:
        if burst:
            client.wait_until(
                "every run", lambda: sum(run.ended or run.has_waited for run in runs) == listeners
            )
        elif chance.random() < 0.5:
            client.wait_until("a wait", lambda: any(map(_waits, runs)))
        client.world.loop.pause(chance.randint(0, spread_ms))
        event, fits, began_ms = f"{client.label}/bid-{number}", chance.random() < 0.6, client.world.loop.now
        bid = {"id": event, "cents": 1 if fits else "many", "padding": client.world.plan.padding}
        body = {"input": bid, "correlationId": client.name}
        response = client.call("POST", "/events/bid/trigger", body, headers={"idempotency-key": event})
        client.expect(response.status == 200, "G1", f"An event was refused: {response.text}")
        sent[event] = _Sent(fits, began_ms, client.world.loop.now)

    client.together(
        *(partial(listen, number) for number in range(listeners)),
        *(partial(send, number) for number in range(chance.choice((1, 2, 3, 4, 9)))),
    )
    client.sleep_until(client.world.plan.faults_end_ms + 30 * MINUTE)
    for run in runs:
        Current.fixed.discard(run.input["label"])
    client.world.loop.pause(MINUTE)
    for run in runs:
        if run.head.state is RunState.INTERRUPTED:
            client.call("POST", f"/workflow-instances/{run.head.id}/retry")
    client.sleep_until(client.world.plan.drained_ms)
    for run in runs:
        _check_run(client, run, runs, sent)
    for run in runs:
        client.call("POST", f"/cancel/workflow-instances/{run.head.id}")
        client.wait_for_end(run)
    for event in sent:
        client.wait_until(f"the end of {event}", partial(_has_ended, client, runs, event))


def _waits(run: Run) -> list[Bookmark]:
    return run.of_kind(Kind.EVENT)


def _taken(client: Client, run: Run) -> list[str]:
    return [client.ledger.load(wait.pk, wait.result)["id"] for wait in run.served_waits()]


def _letters(client: Client, event: str) -> list[DeadLetter]:
    letters = (letter for letter in client.ledger.letters.values() if letter.name == "bid")
    return [x for x in letters if client.ledger.load(x.pk, x.content)["input"]["id"] == event]


def _has_ended(client: Client, runs: list[Run], event: str) -> bool:
    return any(event in _taken(client, run) for run in runs) or bool(_letters(client, event))


def _check_run(client: Client, run: Run, runs: list[Run], sent: dict[str, _Sent]) -> None:
    """Long after the last fault, check what each wait did with the events that came while it was open."""
    taken, name = _taken(client, run), run.head.id
    for event, times in Counter(taken).items():
        client.expect(times == 1, "G3", f"{event} closed {times} waits of {name}.")
    for wait in _waits(run):
        if wait in run.served_waits():
            event = client.ledger.load(wait.pk, wait.result)["id"]
            client.expect(sent[event].fits or not wait.typed, "G9", f"{name} took the misfit {event}.")
            continue
        client.expect(wait.closed or wait.deadline is None, "G2", f"A wait of {name} never timed out.")
        client.expect(not wait.unchecked, "G1", f"{name} never checked its event.")
        registered_ms = client.ledger.registered_ms.get(wait.id)
        for event, sending in sent.items():
            in_time = wait.deadline is None or sending.answered_ms + MAX_SKEW_MS < wait.deadline
            if event in taken or not in_time:
                continue
            if not wait.closed:
                kept = not _has_ended(client, runs, event)
                client.expect(not kept, "G1", f"{event} is kept, while {name} waits for it.")
            # An interrupted run holds on to its first event, and to those that others took.
            if registered_ms and registered_ms < sending.began_ms and run.input["style"] != REDEPLOYED:
                client.expect(not sending.fits, "G1", f"{name} was waiting when {event} came, and missed it.")
                reasons = [letter.reason for letter in _letters(client, event)]
                client.expect("Invalid" in reasons, "G1", f"{name} refused {event}. Its letters: {reasons}.")
