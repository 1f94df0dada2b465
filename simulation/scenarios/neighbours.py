"""Checks that work which can never succeed does not delay other work (G5)."""

from earmark.bookmarks.bookmark import Bookmark
from earmark.core import resources
from earmark.core.clock import SECOND
from earmark.outbox.items import PREFIX
from earmark.runs import heads
from earmark.storage.rows import FORMAT
from earmark.testing.queues import Queue
from simulation import app
from simulation.clients import Client
from simulation.faults import Fault
from simulation.receiver import HUNG_TENANT, WEBHOOK_DELAY_MS
from simulation.storage import Item
from simulation.world import World

POISON = "not a message"

_TABLE = resources.STATE_TABLE.name
# Time allowed for the sweep itself, which also handles other tenants' overdue work.
_SWEEP_SECONDS = 5


def poisoning(client: Client) -> None:
    """During the faults, both queues get an unreadable message, and one tenant's receiver hangs."""
    world = client.world
    for queue in world.lambdas.queues.all:
        if queue.dead:
            world.lambdas.queues.add(queue, POISON, client.tenant, None, world.loop.now)
    world.lambdas.poll()
    hung = _client_of(client, HUNG_TENANT)
    _finish(hung, _open_task(hung))


def sharing_a_batch(client: Client) -> None:
    """After the faults, a webhook shares a batch with an unreadable message and a webhook that hangs."""
    world, hung, queue = client.world, _client_of(client, HUNG_TENANT), _delivery_queue(client.world)
    client.sleep_until(world.plan.faults_end_ms + SECOND)
    hung_task = _open_task(hung)
    world.loop.pause(SECOND)
    hanging = [message.body for message in queue.messages.values() if f'"{hung_task.pk}"' in message.body]
    task = _open_task(client)
    # Nothing polls until the task's own message is sent, so these are ahead of it in the same batch.
    for body in [POISON, *hanging]:
        world.lambdas.queues.add(queue, body, HUNG_TENANT, None, world.loop.now)
    # With one thread, each receiver that hangs costs the rest of its batch one timeout.
    hung_runs = [run for run in client.ledger.runs if run.head.tenant == HUNG_TENANT]
    timeouts = len(hung_runs) if world.settings.batch_concurrency == 1 else 0
    _expect_webhook(client, task, timeouts * world.settings.webhook_timeout_seconds)
    _finish(client, task)
    _finish(hung, hung_task)


def sharing_a_sweep(client: Client) -> None:
    """After the faults, a webhook loses its message, and is overdue behind a poison item and an orphan."""
    world = client.world
    # Use a new tenant, so that no killed invocation still holds its lease.
    client = _client_of(client, f"{client.tenant}-{client.name}")
    client.sleep_until(world.plan.faults_end_ms + SECOND)
    task = _open_task(client)
    item = next(i for i in world.storage.items(_TABLE) if _is_item_of(i, task))
    world.faults.force_next(Fault.MESSAGE_LOST)
    nowhere = heads.partition_key(client.tenant, "nowhere")
    ahead = item | {"pk": {"S": nowhere}, "due_at": {"N": str(world.loop.now)}}
    world.storage.put(_TABLE, ahead | {"sk": {"S": f"{PREFIX}orphan"}})
    world.storage.put(_TABLE, ahead | {"sk": {"S": f"{PREFIX}poison"}, "v": {"N": str(FORMAT + 1)}})
    swept_seconds = world.settings.resend_after_seconds + world.settings.tick_seconds + _SWEEP_SECONDS
    _expect_webhook(client, task, swept_seconds)
    world.storage.remove(_TABLE, nowhere, f"{PREFIX}poison")
    _finish(client, task)


def _client_of(client: Client, tenant: str) -> Client:
    return Client(client.world, tenant, client.label.replace("/", "-"))


def _delivery_queue(world: World) -> Queue:
    return world.lambdas.queues.at(world.settings.delivery_queue_url)


def _is_item_of(item: Item, task: Bookmark) -> bool:
    return item["pk"]["S"] == task.pk and item.get("m") == {"S": task.marker}


def _open_task(client: Client) -> Bookmark:
    """Start a run and return its task. Without faults, the webhook's notice is about to be sent."""
    task = client.wait_for_task(client.start(app.leaf, client.job(style="waits")))
    assert task
    return task


def _expect_webhook(client: Client, task: Bookmark, allowed_seconds: float) -> None:
    allowed_ms = int(allowed_seconds * SECOND) + WEBHOOK_DELAY_MS
    client.world.loop.pause(allowed_ms)
    arrived = task.id in client.world.receiver.announced
    client.expect(arrived, "G5", f"Its webhook has been held up for {allowed_ms} ms.")


def _finish(client: Client, task: Bookmark) -> None:
    client.complete(task)
    client.output(client.ledger.latest[task.pk])
