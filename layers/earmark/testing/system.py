"""`System`, whose methods let a test start runs, answer tasks and read state through the HTTP handler."""

import threading
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from pydantic_core import to_json

from earmark.authoring.app import App
from earmark.authoring.references import NAME_ATTRIBUTE
from earmark.core import bounds, resources
from earmark.core.errors import ConfigurationError
from earmark.declarations.catalog import Catalog
from earmark.runs import task_tokens
from earmark.tenants import api_keys, marks
from earmark.tenants.api_keys import Permission
from earmark.testing import events
from earmark.testing.calls import Killed
from earmark.testing.deployment import Deployment, unobserved
from earmark.testing.replies import Dispatched, Instance, Receipt, Response, Task
from earmark.values.codec import untyped

_NOTHING: Any = object()

Named = Callable[..., Any] | str
"""A workflow or a step: the function, or its name."""


class System(Deployment):
    """An App, running on moto and a virtual clock. Open it with `with`, or use the `system` fixture.

    A method that changes something lets the workflows react before it returns, unless `settle=False`.
    A refusal is raised as Earmark's own error (NotFound, Invalid and so on); `request` never raises one.
    """

    def __init__(
        self, app: App, *, tenant: str = "acme", now: datetime | None = None, seed: int = 0, **settings: Any
    ) -> None:
        super().__init__(app, now=now, seed=seed, **settings)
        self.tenant = tenant
        """The tenant of every call that has no `tenant=` of its own."""
        self._keys: dict[tuple[str | None, frozenset[str]], str] = {}
        self._making_key = threading.RLock()

    def key(
        self, tenant: str | None = None, permissions: Iterable[str] | None = None, *, operator: bool = False
    ) -> str:
        """An API key of that tenant, or an operator key. No hook sees it being made.

        By default it has every permission.
        """
        if operator and tenant:
            raise ConfigurationError("An operator key has no tenant. Name one in the header X-Tenant-Id.")
        granted = frozenset(Permission if permissions is None else map(Permission, permissions))
        wanted = None if operator else tenant or self.tenant, granted
        with self._making_key, unobserved():
            if wanted not in self._keys:
                self._keys[wanted] = api_keys.create(self.runtime, wanted[0], granted)[1]
                if wanted[0]:
                    marks.lift(self.runtime, wanted[0])
            return self._keys[wanted]

    def request(
        self,
        method: str,
        path: str,
        *,
        json: Any = _NOTHING,
        body: bytes | str = b"",
        headers: Mapping[str, str] | None = None,
        params: Mapping[str, Any] | None = None,
        tenant: str | None = None,
        key: str | None = _NOTHING,
    ) -> Response:
        """Make one HTTP request, without settling. `key=None` sends no key. Safe to call from threads.

        With `key=system.key(operator=True)`, `tenant` is named in X-Tenant-Id. While a request with `wait`
        waits, the clock moves and messages are delivered.
        """
        sent = {name.lower(): value for name, value in (headers or {}).items()}
        if json is not _NOTHING:
            body = _as_sent(json)
            sent.setdefault("content-type", "application/json")
        if key is not None and "authorization" not in sent:
            sent["authorization"] = f"ApiKey {self.key(tenant) if key is _NOTHING else key}"
            if tenant and key == self._keys.get((None, frozenset(Permission))):
                sent.setdefault("x-tenant-id", tenant)
        given = {name: value for name, value in (params or {}).items() if value is not None}
        if query := urlencode(given, doseq=True):
            path += f"{'&' if '?' in path else '?'}{query}"
        content = body.encode() if isinstance(body, str) else body
        try:
            event = events.http(method, path, sent, content, self.clock.now_ms())
            return Response.of(self.invoke(resources.function_for(event["rawPath"]).name, event))
        except Killed:
            return Response(500, {"content-type": "application/json"}, b'{"message":"Internal Server Error"}')

    def start(
        self,
        workflow: Named,
        input: Any = None,
        *,
        instance_id: str | None = None,
        correlation_id: str | None = None,
        tags: Mapping[str, str] | None = None,
        tenant: str | None = None,
        settle: bool = True,
    ) -> str:
        """Start a run, and return its id."""
        options: dict[str, Any] = {"instance_id": instance_id, "correlation_id": correlation_id, "tags": tags}
        return self.submit(workflow, input, tenant=tenant, settle=settle, **options).instance_id

    def submit(
        self,
        workflow: Named,
        input: Any = None,
        *,
        instance_id: str | None = None,
        correlation_id: str | None = None,
        tags: Mapping[str, str] | None = None,
        tenant: str | None = None,
        settle: bool = True,
    ) -> Dispatched:
        """`start` with the whole answer, which says if the start was queued, merged or skipped."""
        name = _name("workflow", workflow, self.runtime.catalog)
        body = {"input": input, "instanceId": instance_id, "correlationId": correlation_id, "tags": tags}
        reply = self._act(f"/workflow-definitions/{_segment(name)}/dispatch", body, tenant, settle)
        return Dispatched(reply.checked()["workflowInstanceId"], reply.json["outcome"])

    def start_and_wait_for_task(self, workflow: Named, input: Any = None, **options: Any) -> Task:
        """Start a run, and return the one task that it then waits for."""
        return self.task(self.start(workflow, input, **options), tenant=options.get("tenant"))

    def tasks(
        self, instance_id: str | None = None, *, name: str | None = None, tenant: str | None = None
    ) -> list[Task]:
        """The open tasks, of one run or of all."""
        found = self.items("/tasks", tenant=tenant, workflowInstanceId=instance_id, taskName=name)
        owner = tenant or self.tenant
        return [
            Task(t["taskId"], t["taskName"], t["taskPayload"], t["workflowInstanceId"], owner) for t in found
        ]

    def task(
        self, instance_id: str | None = None, *, name: str | None = None, tenant: str | None = None
    ) -> Task:
        """The only open task that matches."""
        found = self.tasks(instance_id, name=name, tenant=tenant)
        if len(found) != 1:
            run = f" {_describe(self.instance(instance_id, tenant=tenant))}" if instance_id else ""
            raise AssertionError(f"Expected one open task, and found {[task.name for task in found]}.{run}")
        return found[0]

    def task_url(self, task: Task) -> str:
        """The link to a task's page, as a workflow or a webhook gets it."""
        with unobserved():
            token = task_tokens.issue(self.runtime, task.tenant, task.id)
        return task_tokens.page_url(self.runtime.settings.public_url, token)

    def complete(
        self,
        task: Task | str,
        result: Any = None,
        *,
        by: str | None = None,
        tenant: str | None = None,
        settle: bool = True,
    ) -> Receipt:
        return self._report(task, "complete", {"result": result, "by": by}, tenant, settle)

    def fail(
        self,
        task: Task | str,
        error: Any = "failed",
        *,
        by: str | None = None,
        tenant: str | None = None,
        settle: bool = True,
    ) -> Receipt:
        return self._report(task, "fail", {"error": error, "by": by}, tenant, settle)

    def heartbeat(self, task: Task | str, *, tenant: str | None = None) -> Receipt:
        return self._report(task, "heartbeat", {}, tenant, settle=False)

    def send_event(
        self,
        name: str,
        payload: Any = None,
        *,
        correlation_id: str | None = None,
        instance_id: str | None = None,
        idempotency_key: str | None = None,
        tenant: str | None = None,
        settle: bool = True,
    ) -> str:
        """Send an event, or with `instance_id` a signal. Returns the event's id."""
        body = {"input": payload, "correlationId": correlation_id, "workflowInstanceId": instance_id}
        headers = {} if idempotency_key is None else {"Idempotency-Key": idempotency_key}
        reply = self._act(f"/events/{_segment(name)}/trigger", body, tenant, settle, headers)
        return str(reply.checked()["eventId"])

    def send_to_source(
        self, name: str, body: Any, *, message_id: str | None = None, settle: bool = True
    ) -> str:
        """Put a message in a source's queue: text as it is, and anything else as JSON. Returns its id.

        Give an earlier message's id to deliver that message again.
        """
        if name not in (sources := self.runtime.catalog.sources):
            raise ConfigurationError(
                f"No source is named {name!r}. There are: {', '.join(sources) or 'none'}."
            )
        data = body if isinstance(body, str | bytes) else _as_sent(body)
        text, queue = data if isinstance(data, str) else data.decode(), self.queues.of_source(name)
        message = self.queues.add(queue, text, None, None, self.clock.now_ms(), message_id)
        if settle:
            self.settle()
        return message.id

    def cancel(
        self, instance_id: str, *, force: bool = False, tenant: str | None = None, settle: bool = True
    ) -> None:
        self._act(f"/cancel/workflow-instances/{instance_id}", {"force": force}, tenant, settle).checked()

    def retry(self, instance_id: str, *, tenant: str | None = None, settle: bool = True) -> None:
        self._act(f"/workflow-instances/{instance_id}/retry", {}, tenant, settle).checked()

    def instance(self, instance_id: str, *, wait: float | None = None, tenant: str | None = None) -> Instance:
        """With `wait`, up to that many seconds pass until the run has ended or is interrupted."""
        path = f"/workflow-instances/{instance_id}"
        return Instance.of(self.request("GET", path, params={"wait": wait}, tenant=tenant).checked())

    def instances(
        self,
        workflow: Named | None = None,
        *,
        tags: Mapping[str, str] | None = None,
        parent: str | None = None,
        root: bool = False,
        tenant: str | None = None,
    ) -> list[Instance]:
        """The runs, of one workflow or of all, newest first. The other filters are those of `Client`."""
        name = None if workflow is None else _name("workflow", workflow, self.runtime.catalog)
        wanted = [":".join(bounds.check_tag(*tag)) for tag in (tags or {}).items()]
        filters: dict[str, Any] = {
            "definitionId": name,
            "tag": wanted,
            "parentWorkflowInstanceId": parent,
            "root": root or None,
        }
        found = self.items("/workflow-instances", tenant=tenant, **filters)
        return [self.instance(summary["id"], tenant=tenant) for summary in found]

    def output(self, instance_id: str, *, tenant: str | None = None) -> Any:
        """What the workflow returned, as JSON. Fails the test, saying why, if it has not."""
        instance = self.instance(instance_id, tenant=tenant)
        if instance.sub_status != "Finished":
            raise AssertionError(f"There is no output. {_describe(instance)}")
        return instance.output

    def journal(self, instance_id: str, *, tenant: str | None = None) -> list[dict[str, Any]]:
        path = f"/workflow-instances/{instance_id}/journal"
        return self.items(path, tenant=tenant, pageSize=bounds.RUN_OPERATIONS)

    def tenants(self) -> list[dict[str, Any]]:
        return self.items("/tenants", key=self.key(operator=True))

    def erase_tenant(self, tenant: str | None = None) -> None:
        """Begin to erase a tenant. `advance` far enough, and it is no longer in `tenants()`."""
        self.request("DELETE", f"/tenants/{tenant or self.tenant}", key=self.key(operator=True)).checked()

    def events(self, name: str | None = None, *, tenant: str | None = None) -> list[dict[str, Any]]:
        """The events that are kept for a wait."""
        return self.items("/events", tenant=tenant, name=name)

    def limit(self, name: str, *, tenant: str | None = None) -> dict[str, Any]:
        """A limit as the API shows it, with the holders and waiters of its `keys`."""
        return dict(self.request("GET", f"/limits/{_segment(name)}", tenant=tenant).checked())

    def override_limit(self, name: str, *, tenant: str | None = None, **override: Any) -> None:
        """Replace the tenant's override. The options are concurrency, rate and paused; none removes it."""
        self.request("PUT", f"/limits/{_segment(name)}", json=override, tenant=tenant).checked()
        self.settle()

    def put_schedule(
        self, schedule_id: str, workflow: Named, cron: str, *, tenant: str | None = None, **options: Any
    ) -> dict[str, Any]:
        """Make or replace a tenant's own schedule. The options are timezone, input, overlap and paused."""
        body = {"workflow": _name("workflow", workflow, self.runtime.catalog), "cron": cron, **options}
        return dict(self.request("PUT", f"/schedules/{schedule_id}", json=body, tenant=tenant).checked())

    def trigger_schedule(self, schedule_id: str, *, tenant: str | None = None, settle: bool = True) -> str:
        """Start one run of a schedule now, and return its id."""
        reply = self._act(f"/schedules/{schedule_id}/trigger", {}, tenant, settle)
        return str(reply.checked()["workflowInstanceId"])

    def delete_schedule(self, schedule_id: str, *, tenant: str | None = None) -> None:
        self.request("DELETE", f"/schedules/{schedule_id}", tenant=tenant).checked()

    def schedules(self, *, tenant: str | None = None) -> list[dict[str, Any]]:
        return self.items("/schedules", tenant=tenant)

    def dead_letters(self, *, tenant: str | None = None) -> list[dict[str, Any]]:
        return self.items("/dead-letters", tenant=tenant)

    def stats(self, *, tenant: str | None = None) -> dict[str, int]:
        """The backlog, as `GET /stats` counts it: pendingResumes, deadLetters and so on."""
        return dict(self.request("GET", "/stats", tenant=tenant).checked())

    def connect(
        self, connection_id: str, *, environment: str = "default", tenant: str | None = None, **fields: Any
    ) -> dict[str, Any]:
        """Store a connection, given the fields of its `PUT`, such as `api_key`, or `provider` and tokens."""
        path = f"/environments/{environment}/connections/{connection_id}"
        connection = self.request("PUT", path, json=fields, tenant=tenant).checked()
        self.settle()
        return dict(connection)

    def consent(
        self,
        connection_id: str,
        provider: str,
        *,
        query: Mapping[str, str] | None = None,
        environment: str = "default",
        tenant: str | None = None,
        **fields: Any,
    ) -> Response:
        """Go through the code flow as a browser, and return its last page. `receiver` plays the provider.

        `fields` are those of `POST .../authorize`. `query` is what the provider redirects with, beside
        the state: by default a code.
        """
        path = f"/environments/{environment}/connections/{connection_id}/authorize"
        started = self.request("POST", path, json={"provider": provider, **fields}, tenant=tenant).checked()
        asked = dict(parse_qsl(urlsplit(started["authorizationUrl"]).query))
        back = {**({"code": "code"} if query is None else query), "state": asked["state"]}
        page = self.request(
            "GET", f"/oauth/callback/{provider}", params=back, headers={"Accept": "text/html"}, key=None
        )
        self.settle()
        return page

    def items(
        self, path: str, *, tenant: str | None = None, key: str | None = _NOTHING, **filters: Any
    ) -> list[dict[str, Any]]:
        """Every item of a list route, through all its pages."""
        found: list[dict[str, Any]] = []
        while True:
            page = self.request("GET", path, params=filters, tenant=tenant, key=key).checked()
            found += page["items"]
            if not page.get("nextCursor"):
                return found
            filters["cursor"] = page["nextCursor"]

    def replace_step(self, step: Named, replacement: Callable[..., Any]) -> None:
        """Call `replacement` in the step's place, with the step's own types and retries, until a redeploy."""
        steps = self.runtime.catalog.steps
        name = _name("step", step, self.runtime.catalog)
        if name not in steps:
            raise ConfigurationError(f"No step is named {name!r}. There are: {', '.join(steps)}.")
        steps[name] = steps[name]._replace(replacement=replacement)

    def _report(
        self, task: Task | str, verb: str, body: dict[str, Any], tenant: str | None, settle: bool
    ) -> Receipt:
        task_id, owner = (task, tenant) if isinstance(task, str) else (task.id, tenant or task.tenant)
        reply = self._act(f"/tasks/{task_id}/{verb}", body, owner, settle)
        outcome = reply.json["code"] if reply.status in (409, 410) else reply.checked()["outcome"]
        return Receipt(reply.status, outcome)

    def _act(
        self,
        path: str,
        body: dict[str, Any],
        tenant: str | None,
        settle: bool,
        headers: Mapping[str, str] | None = None,
    ) -> Response:
        given = {name: value for name, value in body.items() if value is not None}
        reply = self.request("POST", path, json=given, headers=headers, tenant=tenant)
        if settle:
            self.settle()
        return reply


def _as_sent(value: Any) -> bytes:
    return to_json(untyped.revealed(value, round_trip=False))


def _name(what: str, named: Named, catalog: Catalog) -> str:
    """After a redeploy, a function of the earlier App stands for the one with its name."""
    if isinstance(named, str):
        return named
    name = catalog.name_of(what, named) or getattr(named, NAME_ATTRIBUTE[what], None)
    if name in (catalog.steps if what == "step" else catalog.workflows):
        return str(name)
    raise ConfigurationError(f"{getattr(named, '__name__', named)!r} is not a {what} of this App.")


def _segment(name: str) -> str:
    return quote(name, safe="")


def _describe(instance: Instance) -> str:
    cause = f": {instance.error}" if instance.error else ""
    return f"The run {instance.id} of {instance.workflow!r} is {instance.sub_status}{cause}."
