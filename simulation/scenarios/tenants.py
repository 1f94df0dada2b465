"""Events that come from outside, a tenant that is erased while it is busy, and the doctor's pulses."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial

from earmark import erasure
from earmark.cli.doctor import ticks
from earmark.core import bounds, resources
from earmark.core.clock import MINUTE, SECOND
from earmark.devtools import events as lambda_events
from earmark.storage import due
from earmark.storage.rows import FAILED_CALL, SYSTEM, Row
from simulation import app
from simulation.clients import Client
from simulation.loop import Process
from simulation.provider import GRACES_MS
from simulation.scenarios.connections import connect


def erasing(client: Client) -> None:
    """Runs, events and refreshes are under way, and more keep arriving. `Erasures` checks each write."""
    world, chance = client.world, client.chance
    # Its id begins with that of its neighbour, whose run must outlive the erasure.
    doomed = Client(world, f"{client.tenant}-{client.name}", client.name)
    neighbours = client.start(app.leaf, client.job(style="waits"))
    grant = connect(
        doomed, f"/environments/default/connections/{doomed.name}", chance.choice(list(GRACES_MS))
    )
    doomed.start(app.leaf, doomed.job("-waiting", style="waits"), "waiting")
    doomed.start(app.pacing, doomed.job("-pacing", seconds=chance.choice((20, 100))), "pacing")
    operator, path = world.api_key(None), f"/tenants/{doomed.tenant}"

    def keep_sending() -> None:
        for number in range(4):
            doomed.pause_up_to(4 * MINUTE)
            body = {"input": doomed.job(f"-late-{number}").model_dump(), "instanceId": f"late-{number}"}
            key, headers = chance.choice((None, operator)), {"x-tenant-id": doomed.tenant}
            doomed.call("POST", "/workflow-definitions/leaf/dispatch", body, key=key, headers=headers)
            _deliver(doomed, f"late-{number}", [f"{doomed.label}-event-{number}"])

    def erase() -> None:
        doomed.pause_up_to(MINUTE)
        status = doomed.call("DELETE", path, key=operator).status
        doomed.expect(doomed.tenant in world.erasures.marked_ms, "G11", f"It was answered {status}.")
        doomed.wait_until("the erasure", lambda: doomed.tenant in world.erasures.ended)

    doomed.together(keep_sending, erase)
    doomed.expect(doomed.call("GET", path, key=operator).status == 404, "G11", "It is still listed.")
    doomed.expect(grant.revoked or not world.faultless, "G11", "Its grant was erased and never revoked.")
    task = client.wait_for_task(neighbours)
    assert task
    client.expect(client.complete(task) != "not_found", "G6", "It lost its task to a neighbour's erasure.")
    client.output(neighbours)


def forging(client: Client) -> None:
    """A role other than that of `tenants` writes an erasure's row. It is dropped, and deletes nothing."""
    world = client.world
    victim = Client(world, f"{client.tenant}-{client.name}", client.name)
    run = victim.start(app.leaf, victim.job(style="waits"))
    task = victim.wait_for_task(run)
    assert task
    key = f"{SYSTEM}/erasure/{victim.tenant}", "erasure"

    def forge() -> Row:
        job = erasure.Erasure(
            *key, tenant_id=victim.tenant, stage=erasure.Stage.DELETING, began_at=1, pass_at=1
        )
        due.enter(job, due.Lane.ERASURE, world.loop.now)
        job.put()
        return job

    _store(client, forge)
    client.wait_until("the forgery's end", lambda: key not in world.due or not _is_stored(client, run.head))
    client.expect(run.ended or _is_stored(client, run.head), "G6", "An erasure that nobody asked for ran.")
    victim.complete(task)
    victim.output(run)


def pulsing(client: Client) -> None:
    """Each processor removes the doctor's pulse, among the work of other tenants."""
    tenant, world = f"{bounds.DOCTOR_PREFIX}{client.tenant}-{client.name}", client.world
    pulses = [_store(client, partial(ticks.put_pulse, world.runtime, tenant, name)) for name in ticks.LANES]
    client.sleep_until(max(world.plan.faults_end_ms, world.loop.now) + 10 * MINUTE)
    left = [pulse.pk for pulse in pulses if _is_stored(client, pulse)]
    client.expect(not left, "G11", f"No tick has removed {left}.")


def _store(client: Client, write: Callable[[], Row]) -> Row:
    """Write as the API's role, which may write both tables, until it has worked."""
    loop, written = client.world.loop, list[Row]()

    def attempt() -> None:
        with suppress(*FAILED_CALL):
            written.append(write())

    while not written:
        client.pause_up_to(10 * SECOND)
        loop.join(Process(resources.API.name, loop.now), attempt)
    return written[0]


def _is_stored(client: Client, row: Row) -> bool:
    items = client.world.storage.items(row.table.name)
    return any((item["pk"]["S"], item["sk"]["S"]) == (row.pk, row.sk) for item in items)


def receiving(client: Client) -> None:
    """A webhook and a queue's message each hold several events, and are sent until they are acknowledged."""
    hooked, queued = ([f"{client.label}-{way}-{n}" for n in range(3)] for way in ("hook", "queue"))

    def post() -> None:
        response = client.call("POST", f"/hooks/{client.tenant}/batch", hooked)
        client.expect(response.status == 200, "G1", f"The webhook was refused: {response.text}")

    client.together(post, post, *[lambda: _deliver(client, client.label, queued)] * 2)

    def arrivals() -> list[str]:
        runs = (run for run in client.ledger.runs if run.head.workflow == app.arriving.__name__)
        return sorted(run.input for run in runs if run.input in hooked + queued)

    client.wait_until("a run for each event", lambda: set(arrivals()) == {*hooked, *queued})
    client.sleep_until(max(client.world.plan.faults_end_ms, client.world.loop.now) + 2 * MINUTE)
    client.expect(arrivals() == hooked + queued, "G3", f"The events started {arrivals()}.")


def _deliver(client: Client, message_id: str, labels: list[str]) -> None:
    """Hand a message to the sources function until it is taken, as the user's own queue would."""
    message = {
        "MessageId": message_id,
        "ReceiptHandle": message_id,
        "Body": " ".join([client.tenant, *labels]),
        "Attributes": {"ApproximateReceiveCount": "1"},
        "MD5OfBody": "",
    }
    event = lambda_events.sqs(resources.source_trigger("batch").queue.name, [message])
    while client.world.lambdas.call(resources.SOURCES, event, client.tenant) != {"batchItemFailures": []}:
        client.pause_up_to(30 * SECOND)
