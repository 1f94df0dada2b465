"""A caller of the API. It repeats each request until it is answered, and reads the ledger to check it."""

import json
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from earmark.bookmarks.bookmark import Bookmark, Kind
from earmark.core import resources
from earmark.core.clock import SECOND
from earmark.runs import heads
from earmark.testing import Response, events
from simulation.app import Job
from simulation.loop import Process
from simulation.runs import Run
from simulation.world import World


class Client:
    def __init__(self, world: World, tenant: str, name: str) -> None:
        """Clients of two tenants may have one name, and then use the same ids."""
        self.world, self.tenant, self.name = world, tenant, name
        self.chance, self.ledger = world.chance, world.ledger
        self.label = f"{tenant}/{name}"
        self.done = False
        self.awaited: list[str] = []
        self._key = world.api_key(tenant)

    def spawn(self, scenario: Callable[["Client"], None], after_ms: int = 0) -> None:
        """Run `scenario` in a process of its own."""

        def body() -> None:
            self.world.loop.pause(after_ms)
            scenario(self)
            self.done = True

        process = Process(f"client {self.label}", self.world.loop.now)
        self.world.loop.spawn(process, partial(self._report_errors, body))

    def together(self, *bodies: Callable[[], object]) -> None:
        self.world.loop.join(
            self.world.loop.process, *(partial(self._report_errors, body) for body in bodies)
        )

    def expect(self, holds: object, guarantee: str, problem: str) -> None:
        self.world.recorder.expect(holds, guarantee, f"{self.label}: {problem}")
        self.world.loop.check_alive()

    def pause_up_to(self, longest_ms: int = 10 * SECOND) -> None:
        self.world.loop.pause(self.chance.span_ms(longest_ms))

    def sleep_until(self, at_ms: int) -> None:
        self.world.loop.pause(max(0, at_ms - self.world.loop.now))

    def wait_until(self, what: str, ready: Callable[[], object]) -> None:
        """Pause until `ready()`. If it never is, the seed fails and names `what`."""
        self.awaited.append(what)
        self.world.loop.wait(ready)
        self.awaited.remove(what)

    def _call_once(
        self,
        method: str,
        path: str,
        body: Any = None,
        headers: dict[str, str] | None = None,
        key: str | None = None,
    ) -> Response | None:
        """Send one request. Return None if it got no reply, or a 5xx."""
        sent = {"authorization": f"Bearer {key or self._key}", "content-type": "application/json"}
        content = b"" if body is None else json.dumps(body).encode()
        event = events.http(method, path, sent | (headers or {}), content, self.world.loop.now)
        self.world.recorder.note(method, path)
        reply = self.world.lambdas.call(resources.function_for(path), event, self.tenant)
        response = reply and Response.of(reply)
        self.world.recorder.note("  answered", f"{response and response.status} to {path}")
        if response and response.status >= 400:
            self.ledger.expect_no_secret(response.text)
            self.expect(response.status != 500, "bug", f"{method} {path} was answered 500.")
        return response if response and response.status < 500 else None

    def call(self, method: str, path: str, body: Any = None, **options: Any) -> Response:
        """Repeat a request until its status is below 500."""
        backoff_ms = SECOND
        while not (response := self._call_once(method, path, body, **options)):
            self.pause_up_to(backoff_ms)
            backoff_ms = min(2 * backoff_ms, 20 * SECOND)
        return response

    def items(self, path: str) -> list[Any]:
        """All of a list, whose path has a query already. A request that stalls can give an empty page."""
        page = self.call("GET", path).json
        found: list[Any] = page["items"]
        while page["nextCursor"]:
            page = self.call("GET", f"{path}&cursor={page['nextCursor']}").json
            found += page["items"]
        return found

    def job(self, suffix: str = "", **fields: Any) -> Job:
        return Job(label=self.label + suffix, padding=self.world.plan.padding, **fields)

    def dispatch(self, workflow: Callable[..., Any], job: Job, instance_id: str) -> Response:
        body = {"input": job.model_dump(), "instanceId": instance_id}
        return self.call("POST", f"/workflow-definitions/{workflow.__name__}/dispatch", body)

    def start(self, workflow: Callable[..., Any], job: Job, instance_id: str | None = None) -> Run:
        instance_id = instance_id or self.name
        response = self.dispatch(workflow, job, instance_id)
        run = self.find(instance_id)
        stored = run is not None and run.input["label"] == job.label
        self.expect(stored, "G1", f"The start was answered {response.status}, and its run is not stored.")
        assert run
        self.expect(response.status == 200 or run.ended, "G1", f"The start was refused: {response.text}")
        return run

    def find(self, instance_id: str) -> Run | None:
        return self.ledger.latest.get(heads.partition_key(self.tenant, instance_id))

    def wait_for_task(self, run: Run, number: int = 0) -> Bookmark | None:
        """Return the run's task of that number once it exists, or None if the run ends without it."""
        self.wait_until(
            f"task {number} of {run.head.id}", lambda: run.ended or run.of_kind(Kind.TASK)[number:]
        )
        return next(iter(run.of_kind(Kind.TASK)[number:]), None)

    def report(self, task: Bookmark, verb: str, body: dict[str, Any]) -> str:
        """Complete, fail or heartbeat a task, and return the receipt's outcome or the problem's code.

        It authenticates with the task's token if the webhook has arrived, and otherwise with the API key.
        """
        _, token = self.world.receiver.announced.get(task.id, (0, None))
        answer = self.call("POST", f"/tasks/{task.id}/{verb}", body, key=token).json
        return str(answer.get("outcome") or answer["code"])

    def complete(self, task: Bookmark, result: Any = None) -> str:
        return self.report(task, "complete", {"result": result})

    def wait_for_end(self, run: Run) -> None:
        self.wait_until(f"the end of {run.head.id}", lambda: run.ended)

    def output(self, run: Run) -> Any:
        self.wait_for_end(run)
        error = self.ledger.load(run.head.pk, run.head.error)
        self.expect(run.head.state == "Finished", "G1", f"{run.head.id} ended as {run.head.state}: {error}")
        return run.output

    def _report_errors(self, body: Callable[[], object]) -> None:
        try:
            body()
        except Exception:
            self.world.recorder.violation("bug", f"{self.label} could not go on:\n{traceback.format_exc()}")
