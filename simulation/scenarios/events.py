"""Events and signals: early, late, broadcast, and racing their expiry."""

from collections import Counter
from functools import partial

from earmark.bookmarks.bookmark import Kind
from simulation import app
from simulation.clients import Client
from simulation.runs import Run
from simulation.scenarios.tasks import wait_for_echo


def broadcasting(client: Client) -> None:
    """A few runs wait on one name and correlation id, while events for it arrive."""
    chance, listeners = client.chance, []
    sent_ms: dict[str, int] = {}
    spread_ms = chance.choice((150, 2000, 30_000))

    def listen(number: int) -> None:
        client.world.loop.pause(chance.randint(0, spread_ms))
        job = client.job(
            f"/{number}",
            peer=client.name,
            count=chance.randint(1, 2),
            style=chance.choice(("together", "in turn")),
            seconds=chance.choice((None, None, 1, 15)),
        )
        listeners.append(client.start(app.listener, job, f"{client.name}-{number}"))

    def send(number: int) -> None:
        if chance.random() < 0.4:
            client.wait_until("a wait", lambda: any(run.of_kind(Kind.EVENT) for run in listeners))
            client.pause_up_to(300)
        else:
            client.world.loop.pause(chance.randint(0, spread_ms))
        event = f"{client.label}/event-{number}"
        sent_ms[event] = client.world.loop.now
        body = {"input": {"id": event, "padding": client.world.plan.padding}, "correlationId": client.name}
        for _ in range(chance.randint(1, 2)):
            response = client.call("POST", "/events/news/trigger", body, headers={"idempotency-key": event})
            client.expect(response.status == 200, "G1", f"An event was refused: {response.text}")
            client.ledger.expect_unchanged(f"id of {event}", response.json["eventId"])

    client.together(
        *(partial(listen, number) for number in range(chance.randint(1, 3))),
        *(partial(send, number) for number in range(chance.randint(1, 4))),
    )
    client.sleep_until(client.world.plan.drained_ms)
    _check_open_waits(client, listeners, sent_ms)
    for run in listeners:
        if not run.ended:
            client.call("POST", f"/cancel/workflow-instances/{run.head.id}")
        client.wait_for_end(run)
    for event in sent_ms:
        _wait_until_taken_or_expired(client, listeners, event)


def signalling(client: Client) -> None:
    """One run signals another, and publishes an event that starts a third and one that resumes a fourth."""
    count, peer = client.chance.randint(1, 3), f"{client.name}-inbox"
    inbox = client.start(app.inbox, client.job("/inbox", count=count, seconds=20), peer)
    listener = client.start(app.listener, client.job("/listener", count=1, peer=peer), f"{peer}-listener")
    client.pause_up_to(2000)
    client.output(client.start(app.sender, client.job(count=count, peer=peer)))
    expected = [[f"{client.label}/{number}" for number in range(count)], "TimedOut"]
    client.expect(client.output(inbox) == expected, "G3", f"The signals arrived as {inbox.output!r:.200}.")
    wait_for_echo(client, f"{client.label}/echo")
    _wait_until_taken_or_expired(client, [listener], f"{client.label}/news")
    client.call("POST", f"/cancel/workflow-instances/{listener.head.id}")
    client.wait_for_end(listener)


def _ids(client: Client, run: Run) -> list[str]:
    return [client.ledger.load(row.pk, row.result)["id"] for row in run.served_waits()]


def _taken(client: Client, run: Run) -> list[str]:
    """Return the events that a run took, and check that each was meant for it and taken once."""
    taken = _ids(client, run)
    for event, times in Counter(taken).items():
        client.expect(event.startswith(f"{client.label}/"), "G6", f"{run.head.pk} took {event}.")
        client.expect(times == 1, "G3", f"{event} closed {times} waits of {run.head.id}.")
    return taken


def _expired(client: Client, event: str) -> bool:
    letters = [letter for letter in client.ledger.letters.values() if letter.source == "event"]
    inputs = [client.ledger.load(letter.pk, letter.content)["input"] for letter in letters]
    return any(isinstance(input, dict) and input.get("id") == event for input in inputs)


def _wait_until_taken_or_expired(client: Client, listeners: list[Run], event: str) -> None:
    def taken() -> bool:
        return any(event in _ids(client, run) for run in listeners)

    client.wait_until(f"{event} to be taken or to expire", lambda: taken() or _expired(client, event))
    for run in listeners:
        _taken(client, run)
    client.expect(not (taken() and _expired(client, event)), "G3", f"{event} was taken, and expired too.")


def _check_open_waits(client: Client, listeners: list[Run], sent_ms: dict[str, int]) -> None:
    """Long after the last fault, check that no open wait has missed an event that it should have taken."""
    anywhere = {event for run in listeners for event in _taken(client, run)}
    for run in listeners:
        for wait in (row for row in run.of_kind(Kind.EVENT) if not run.is_closed(row)):
            client.expect(wait.registered, "G1", f"A wait of {run.head.id} never looked for its event.")
            for event in sent_ms.keys() - _taken(client, run):
                missed = client.ledger.registered_ms[wait.id] < sent_ms[event]
                client.expect(not missed, "G1", f"{run.head.id} was waiting when {event} came, and still is.")
                kept = event not in anywhere and not _expired(client, event)
                client.expect(not kept, "G1", f"{event} is kept, while {run.head.id} waits for it.")
