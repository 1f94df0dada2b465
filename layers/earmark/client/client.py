"""One method for each route of the HTTP API."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self, get_args
from urllib.parse import quote

from earmark.api import wire
from earmark.api.wire_redo import Redone
from earmark.api.wire_schedules import Overlap, Schedule
from earmark.api.wire_talk import Chunk, RequestDefinition, RequestStatus, Retraction, RunToken, StreamPage
from earmark.client.connections import Connections
from earmark.client.limits import Limits
from earmark.client.outcomes import NoReply, Outcome, Receipt, StillRunning
from earmark.client.patience import Patience
from earmark.client.tenants import Tenants
from earmark.client.transport import HttpTransport, Transport
from earmark.connections.views import Environment
from earmark.core import bounds, preconditions
from earmark.core.errors import Invalid, Refusal


class Client:
    """Calls one deployment as one tenant. It is safe to share between threads.

    A request that fails on the way is tried up to `attempts` times, where a repeat can have no second
    effect. The pause between tries starts at 0.2 s and doubles, or follows a `Retry-After` of up to 10 s.
    `HTTPS_PROXY` is followed, and no redirect is. A task's token can stand in for the key, for that task.

    Lists fetch their pages as they are read. Inputs, payloads and results may be pydantic
    models or dataclasses; a `SecretStr` in one is sent in clear, and the API masks it where its type says so.

    A value that the API leaves out for its size is downloaded, so it is there like any other.

    A refusal is raised as a `Refusal`, with the API's `status`, `code` and `detail`; no answer at all,
    as `Unreachable`.
    """

    _refusals_as_receipts = get_args(Outcome)

    def __init__(
        self, url: str, api_key: str, *, attempts: int = 5, timeout: timedelta = timedelta(seconds=35)
    ) -> None:
        seconds = timeout.total_seconds()
        self._api: Transport = HttpTransport(url, api_key, attempts=attempts, timeout_seconds=seconds)

    @property
    def url(self) -> str:
        return self._api.url

    def close(self) -> None:
        self._api.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def for_tenant(self, tenant: str) -> Self:
        """A client that acts for that tenant, given an operator key. It shares this one's connections."""
        other = copy.copy(self)
        other._api = self._api.for_tenant(tenant)  # noqa: SLF001
        return other

    def tenants(self) -> Tenants:
        return Tenants(self._api)

    def limits(self) -> Limits:
        return Limits(self._api)

    def definitions(self) -> Iterator[wire.Definition]:
        return self._api.items(wire.Definition, "/workflow-definitions")

    def dispatch(
        self,
        workflow: str,
        input: Any = None,
        *,
        instance_id: str | None = None,
        correlation_id: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> str:
        """Start a run, and return its id. Give `instance_id` to make your own repeats safe too."""
        return self._dispatch(workflow, input, instance_id, correlation_id, tags).workflow_instance_id

    def submit(
        self,
        workflow: str,
        input: Any = None,
        *,
        instance_id: str | None = None,
        correlation_id: str | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> wire.Dispatched:
        """`dispatch` with the whole answer. Its `outcome` says if the start was queued, merged or skipped."""
        return self._dispatch(workflow, input, instance_id, correlation_id, tags)

    def run(
        self,
        workflow: str,
        input: Any = None,
        *,
        instance_id: str | None = None,
        correlation_id: str | None = None,
        tags: Mapping[str, str] | None = None,
        timeout: timedelta = timedelta(minutes=1),
    ) -> wire.Instance:
        """`dispatch`, and then `wait`. A run that ends within 25 seconds takes one request."""
        patience = self._patience(timeout)
        answer = self._dispatch(workflow, input, instance_id, correlation_id, tags, **patience.options())
        return self._wait(answer.workflow_instance_id, answer.instance, patience)

    def instances(
        self,
        *,
        status: wire.Status | None = None,
        sub_status: wire.SubStatus | None = None,
        workflow: str | None = None,
        correlation_id: str | None = None,
        tags: Mapping[str, str] | None = None,
        parent: str | None = None,
        root: bool = False,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Iterator[wire.InstanceSummary]:
        """List runs, newest first: with all of `tags`, the children of `parent`, or if `root` no children.

        `since` and `until` need a time zone. A run matches if `since <= created_at < until`.
        """
        return self._api.items(
            wire.InstanceSummary,
            "/workflow-instances",
            status=status,
            subStatus=sub_status,
            definitionId=workflow,
            correlationId=correlation_id,
            tag=[":".join(bounds.check_tag(*tag)) for tag in tags.items()] if tags else None,
            parentWorkflowInstanceId=parent,
            root="true" if root else None,
            since=None if since is None else since.isoformat(),
            until=None if until is None else until.isoformat(),
        )

    def instance(self, instance_id: str) -> wire.Instance:
        return self._api.followed(self._instance(instance_id))

    def journal(self, instance_id: str) -> Iterator[wire.JournalEntry]:
        path = f"{_run(instance_id)}/journal"
        return self._api.items(wire.JournalEntry, path, pageSize=str(wire.JOURNAL_PAGE_SIZE))

    def snapshot(self, instance_id: str) -> dict[str, Any]:
        """All that a replay of the run needs, as `earmark check` uses it. Its shape is not public."""
        path = f"{_run(instance_id)}/snapshot"
        whole: dict[str, Any] = self._api.send("GET", path)
        while whole["next_key"]:
            page = self._api.send("GET", path, query={"cursor": whole["next_key"]})
            whole["operations"] += page["operations"]
            whole["next_key"] = page["next_key"]
        return whole

    def export(self, instance_id: str, *, with_secrets: bool = False) -> str:
        """The run's history, as the text of a file for `earmark check` and `earmark.testing.replay`."""
        from earmark.client import exporting

        return exporting.export(
            partial(self.snapshot, instance_id),
            partial(self.instance, instance_id),
            partial(self.journal, instance_id),
            with_secrets=with_secrets,
        )

    def wait(self, instance_id: str, *, timeout: timedelta = timedelta(minutes=1)) -> wire.Instance:
        """Wait until the run has ended, well or badly, or is interrupted. Else raise `StillRunning`."""
        return self._wait(instance_id, None, self._patience(timeout))

    def cancel(self, instance_id: str, *, force: bool = False) -> wire.InstanceSummary:
        """Ask the run to cancel; with `force`, without compensating. A run that has ended stays as it is."""
        return self._api.call(wire.InstanceSummary, "POST", f"/cancel{_run(instance_id)}", {"force": force})

    def retry(self, instance_id: str) -> None:
        """Continue a faulted or interrupted run."""
        self._api.send("POST", f"{_run(instance_id)}/retry", repeatable=False)

    def redo(
        self,
        instance_id: str,
        steps: Iterable[str] = (),
        *,
        repeat: Iterable[str] = (),
        dry_run: bool = False,
        idempotency_key: str | None = None,
    ) -> Redone:
        """Run the steps of these names again. `repeat` names what may then be done anew, or be left out."""
        body = {"steps": _names(steps), "repeat": _names(repeat), "dryRun": dry_run}
        headers = _idempotency(idempotency_key or self._api.repeat_id())
        return self._api.call(Redone, "POST", f"{_run(instance_id)}/redo", body, headers=headers)

    def pause(self, workflow: str, *, all_tenants: bool = False) -> wire.Definition:
        """Within ten seconds no run of the workflow begins anything new. What comes for one is kept."""
        path = f"/workflow-definitions/{_name(workflow)}/pause"
        return self._api.call(wire.Definition, "POST", path, {"allTenants": all_tenants})

    def resume(self, workflow: str, *, all_tenants: bool = False) -> wire.Definition:
        path = f"/workflow-definitions/{_name(workflow)}/resume"
        return self._api.call(wire.Definition, "POST", path, {"allTenants": all_tenants})

    def delete(self, instance_id: str, *, children: bool = False) -> None:
        """Purge a run that has ended; with `children`, those of its descendants that have ended too."""
        query = {"children": "true" if children else None}
        self._api.send("DELETE", _run(instance_id), query=query, repeatable=False)

    def tasks(
        self,
        *,
        name: str | None = None,
        instance_id: str | None = None,
        assignee: str | Iterable[str] | None = None,
    ) -> Iterator[wire.Task]:
        """List the open tasks. With `assignee`, those of that name, or of any of several."""
        names = None if assignee is None else _names(assignee)
        if names is not None and not (names and all(names)):
            raise Invalid("The filter assignee is empty, which would match everything. Leave it out.")
        return self._api.items(
            wire.Task, "/tasks", taskName=name, workflowInstanceId=instance_id, assignee=names
        )

    def task(self, task_id: str) -> wire.Task:
        return self._api.call(wire.Task, "GET", f"/tasks/{_name(task_id)}")

    def complete(self, task_id: str, result: Any = None, *, by: str | None = None) -> Receipt:
        """`by` says who answers, and is shown as the task's `closed_by`."""
        return self._answer(task_id, "complete", {"result": result, "by": by})

    def fail(self, task_id: str, error: Any = None, *, by: str | None = None) -> Receipt:
        """`error` is a message, or a mapping with `type` and `message`."""
        return self._answer(task_id, "fail", {"error": error, "by": by})

    def heartbeat(self, task_id: str, *, progress: Any = None) -> Receipt:
        """`progress` is up to 16 KiB of JSON, and is shown on the task."""
        return self._answer(task_id, "heartbeat", {} if progress is None else {"progress": progress})

    def trigger(
        self,
        name: str,
        payload: Any = None,
        *,
        correlation_id: str | None = None,
        instance_id: str | None = None,
        idempotency_key: str | None = None,
    ) -> str:
        """Send an event, or with `instance_id` a signal for that run, and return the event's id."""
        headers = _idempotency(idempotency_key or self._api.repeat_id())
        body = {"input": payload, "correlationId": correlation_id, "workflowInstanceId": instance_id}
        path = f"/events/{_name(name)}/trigger"
        return self._api.call(wire.EventAccepted, "POST", path, body, headers=headers).event_id

    def events(
        self, *, name: str | None = None, correlation_id: str | None = None
    ) -> Iterator[wire.KeptEvent]:
        """List the events and signals that are kept for a wait, oldest first."""
        return self._api.items(wire.KeptEvent, "/events", name=name, correlationId=correlation_id)

    def request_definitions(self) -> Iterator[RequestDefinition]:
        return self._api.items(RequestDefinition, "/request-definitions")

    def ask(
        self,
        instance_id: str,
        name: str,
        input: Any = None,
        *,
        idempotency_key: str | None = None,
        timeout: timedelta = timedelta(minutes=1),
    ) -> Any:
        """Send a run a request, and return its reply as JSON. Else raise `NoReply`."""
        patience = self._patience(timeout)
        sent = self._send_request(instance_id, name, input, idempotency_key, **patience.options())
        if (request := self._closed(sent, patience)).state != "Replied":
            raise NoReply(request)
        return request.result

    def send_request(
        self, instance_id: str, name: str, input: Any = None, *, idempotency_key: str | None = None
    ) -> RequestStatus:
        """`ask` without waiting. Give the answer's `request_id` to `request_status`."""
        return self._send_request(instance_id, name, input, idempotency_key)

    def request_status(self, request_id: str, *, timeout: timedelta = timedelta(0)) -> RequestStatus:
        """It waits for up to `timeout` while the request is pending."""
        patience = self._patience(timeout)
        return self._closed(self._request(request_id, **patience.options()), patience)

    def stream(self, instance_id: str, *, cursor: str | None = None) -> Iterator[Chunk | Retraction]:
        """Follow a run's stream until the run has ended. An item has `source` and `value`, or `retracts`."""
        patience = self._patience(None)
        while True:
            page = self._stream_page(instance_id, **patience.options(cursor=cursor))
            yield from page.items
            if page.ended:
                return
            if not page.items:
                patience.pause()
            cursor = page.next_cursor

    def stream_page(self, instance_id: str, *, cursor: str | None = None) -> StreamPage:
        """Some of the items that are there now, without waiting, and the cursor that follows them."""
        return self._stream_page(instance_id, query={"cursor": cursor})

    def run_token(
        self, instance_id: str, *, requests: Iterable[str] = (), expires_in: timedelta = timedelta(hours=1)
    ) -> RunToken:
        """A token for a browser: it reads the run's stream, state and progress, and makes these requests."""
        body = {"expiresIn": expires_in // timedelta(seconds=1), "requests": _names(requests)}
        return self._api.call(RunToken, "POST", f"{_run(instance_id)}/tokens", body)

    def schedules(self) -> Iterator[Schedule]:
        """List the tenant's own schedules, by id."""
        return self._api.items(Schedule, "/schedules")

    def schedule(self, schedule_id: str) -> Schedule:
        return self._api.call(Schedule, "GET", _schedule(schedule_id))

    def put_schedule(
        self,
        schedule_id: str,
        workflow: str,
        cron: str,
        *,
        timezone: str = "UTC",
        input: Any = None,
        overlap: Overlap = "skip",
        paused: bool = False,
        if_version: str | None = None,
        if_absent: bool = False,
    ) -> Schedule:
        """Make a schedule, or replace it whole. Without an input, each run gets a `Scheduled`.

        It is refused, with the code `changed`, if its `version` is not `if_version`, or with `if_absent`
        if it exists.
        """
        body = {"workflow": workflow, "cron": cron, "timezone": timezone, "input": input}
        body |= {"overlap": overlap, "paused": paused}
        headers = preconditions.as_headers(if_version, if_absent=if_absent)
        return self._api.call(Schedule, "PUT", _schedule(schedule_id), body, headers=headers)

    def trigger_schedule(self, schedule_id: str) -> str:
        """Start one run of a schedule now, and return its id."""
        path, headers = f"{_schedule(schedule_id)}/trigger", _idempotency(self._api.repeat_id())
        return self._api.call(wire.Dispatched, "POST", path, {}, headers=headers).workflow_instance_id

    def delete_schedule(self, schedule_id: str, *, if_version: str | None = None) -> None:
        headers = preconditions.as_headers(if_version)
        self._api.send("DELETE", _schedule(schedule_id), headers=headers, repeatable=False)

    def dead_letters(
        self,
        *,
        source: str | None = None,
        name: str | None = None,
        reason: str | None = None,
        receiver: str | None = None,
        correlation_id: str | None = None,
        instance_id: str | None = None,
    ) -> Iterator[wire.DeadLetter]:
        return self._api.items(
            wire.DeadLetter,
            "/dead-letters",
            source=source,
            name=name,
            reason=reason,
            receiver=receiver,
            correlationId=correlation_id,
            workflowInstanceId=instance_id,
        )

    def dead_letter(self, letter_id: str) -> wire.DeadLetterDetail:
        return self._api.call(wire.DeadLetterDetail, "GET", _letter(letter_id))

    def replay_dead_letter(self, letter_id: str) -> None:
        self._api.send("POST", f"{_letter(letter_id)}/replay", repeatable=False)

    def delete_dead_letter(self, letter_id: str) -> None:
        self._api.send("DELETE", _letter(letter_id), repeatable=False)

    def connections(self, environment: str = "default") -> Connections:
        return Connections(self._api, environment)

    def environments(self) -> Iterator[Environment]:
        """The environments that hold a connection."""
        return self._api.items(Environment, "/environments")

    def stats(self) -> wire.Stats:
        return self._api.call(wire.Stats, "GET", "/stats")

    def _dispatch(
        self,
        workflow: str,
        input: Any,
        instance_id: str | None,
        correlation_id: str | None,
        tags: Mapping[str, str] | None,
        **options: Any,
    ) -> wire.Dispatched:
        chosen = self._api.repeat_id() if instance_id is None else instance_id
        body = {"input": input, "instanceId": chosen, "correlationId": correlation_id}
        path = f"/workflow-definitions/{_name(workflow)}/dispatch"
        return self._api.call(
            wire.Dispatched, "POST", path, body | {"tags": dict(tags) if tags else None}, **options
        )

    def _wait(self, instance_id: str, run: wire.Instance | None, patience: Patience) -> wire.Instance:
        while run is None or (run.status == "Running" and run.sub_status != "Interrupted"):
            if run and not patience.pause():
                raise StillRunning(self._api.followed(run), patience.seconds)
            run = self._instance(instance_id, **patience.options())
        return self._api.followed(run)

    def _instance(self, instance_id: str, **options: Any) -> wire.Instance:
        """With its links not yet followed, so that polling downloads nothing."""
        return self._api.read(wire.Instance, self._api.send("GET", _run(instance_id), **options))

    def _patience(self, timeout: timedelta | None) -> Patience:
        return Patience(timeout, self._api.timeout_seconds)

    def _send_request(
        self, instance_id: str, name: str, input: Any, idempotency_key: str | None, **options: Any
    ) -> RequestStatus:
        path = f"{_run(instance_id)}/requests/{_name(name)}"
        headers = _idempotency(idempotency_key or self._api.repeat_id())
        return self._api.call(RequestStatus, "POST", path, {"input": input}, headers=headers, **options)

    def _request(self, request_id: str, **options: Any) -> RequestStatus:
        return self._api.call(RequestStatus, "GET", f"/requests/{_name(request_id)}", **options)

    def _closed(self, request: RequestStatus, patience: Patience) -> RequestStatus:
        while request.state == "Pending" and patience.pause():
            request = self._request(request.request_id, **patience.options())
        return request

    def _stream_page(self, instance_id: str, **options: Any) -> StreamPage:
        return self._api.call(StreamPage, "GET", f"{_run(instance_id)}/stream", **options)

    def _answer(self, task_id: str, verb: str, body: Mapping[str, Any]) -> Receipt:
        try:
            return self._api.call(Receipt, "POST", f"/tasks/{_name(task_id)}/{verb}", body)
        except Refusal as refusal:
            if refusal.code not in self._refusals_as_receipts:
                raise
            return Receipt.model_validate({"outcome": refusal.code, "detail": refusal.detail})


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _idempotency(key: str | None) -> dict[str, str]:
    if key is None:
        return {}
    if not (bounds.check_name("The idempotency key", key).isascii() and key.isprintable()):
        raise Invalid("The idempotency key travels in a header, so it must be printable ASCII.")
    return {"Idempotency-Key": key}


def _name(name: str) -> str:
    if name in (".", ".."):
        raise Invalid("No URL can address the name '.' or '..'.")
    return quote(bounds.check_name("A name or task id", name), safe="")


def _run(instance_id: str) -> str:
    return f"/workflow-instances/{bounds.check_id('The instance id', instance_id)}"


def _schedule(schedule_id: str) -> str:
    return f"/schedules/{bounds.check_id('The schedule id', schedule_id)}"


def _letter(letter_id: str) -> str:
    return f"/dead-letters/{bounds.check_id('The id of a dead letter', letter_id)}"
