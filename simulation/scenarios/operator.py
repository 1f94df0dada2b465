"""The clients that do an operator's work. Every seed has them."""

from contextlib import suppress
from copy import deepcopy
from functools import partial

from earmark.bookmarks.bookmark import Kind
from earmark.core import resources
from earmark.core.clock import MINUTE
from earmark.messaging.dead_letters import DeadLetter
from earmark.runs import transitions
from earmark.runs.heads import Head
from earmark.runs.journal import State
from earmark.storage.rows import FAILED_CALL
from simulation.clients import Client
from simulation.loop import Process
from simulation.receiver import HUNG_TENANT
from simulation.runs import Run
from simulation.scenarios.neighbours import POISON
from simulation.world import World


def clean_up(client: Client) -> None:
    """After the faults, replay the dead letters that they caused, and cancel abandoned children.

    It never returns, and counts as done whenever it has nothing to do.
    """
    world, ledger = client.world, client.ledger
    seen: set[str] = set()

    def letters() -> list[DeadLetter]:
        unseen = (letter for pk, letter in ledger.letters.items() if pk not in seen)
        return [letter for letter in unseen if letter.reason != "RunEnded" or is_retried(letter)]

    def is_retried(signal: DeadLetter) -> bool:
        """Whether it is that of a run that signalled itself, faulted, and now goes on."""
        heads = (run.head for run in ledger.runs if run.head.retries and not run.ended)
        return any((head.tenant, head.id) == (signal.tenant, signal.instance_id) for head in heads)

    def abandoned_children() -> list[Run]:
        """Running children whose start was reported as failed, so that their parent will not cancel them."""
        failed = (row for run in ledger.runs for row in run.of_kind(Kind.CHILD) if row.state is State.FAILED)
        found = (ledger.child_of(row) for row in failed)
        return [run for run in found if run and not run.ended and run.head.pk not in seen]

    client.done = True
    client.sleep_until(world.plan.faults_end_ms + MINUTE)
    while True:
        world.loop.wait(lambda: letters() or (ledger.letters and abandoned_children()))
        client.done = False
        for letter in letters():
            seen.add(letter.pk)
            if _is_worth_replaying(world, letter):
                path = f"/dead-letters/{letter.id}/replay"
                reply = Client(world, letter.tenant, "operator").call("POST", path)
                erased = letter.tenant in world.erasures.marked_ms
                done = reply.status == 200 or erased or reply.json["code"] == "task_closed"
                client.expect(done, "G3", f"The replay of a dead letter was answered {reply.status}.")
        for run in abandoned_children():
            seen.add(run.head.pk)
            if not run.input or run.input["style"] == "waits":
                path = f"/cancel/workflow-instances/{run.head.id}"
                Client(world, run.head.tenant, "operator").call("POST", path)
        client.done = True


def retry_interrupted(client: Client) -> None:
    """Retry each run that injected kills have interrupted. It never returns, and always counts as done.

    It goes round the HTTP API, where a repeated request could also retry a later fault of the run.
    """
    world = client.world

    def interrupted() -> list[Head]:
        heads = (run.head for run in world.ledger.runs if run.head.workflow != "hanging")
        return [head for head in heads if world.ledger.is_interrupted_by_kills(head)]

    def retry(head: Head) -> None:
        with suppress(*FAILED_CALL):
            transitions.retry(world.runtime, deepcopy(head))

    client.done = True
    while True:
        world.loop.wait(interrupted)
        for head in interrupted():
            world.loop.join(Process(resources.API.name, world.loop.now), partial(retry, head))


def _is_worth_replaying(world: World, letter: DeadLetter) -> bool:
    poison = letter.source == "queue" and world.ledger.load(letter.pk, letter.content)["body"] == POISON
    cannot_succeed = (
        poison or letter.tenant == HUNG_TENANT or letter.reason in ("RunPurged", "ChildEnding", "NotFound")
    )
    return letter.source != "event" and not cannot_succeed
