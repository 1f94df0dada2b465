"""`ctx.task`: ask for outside work, and announce it to the app's webhooks."""

from collections.abc import Container
from datetime import timedelta
from functools import partial
from typing import Any

from earmark.bookmarks import tasks
from earmark.core.catalog import Catalog, TaskKind, payload_codec, result_codec
from earmark.core.errors import TaskFailed
from earmark.core.runtime import Runtime
from earmark.outbox import webhooks
from earmark.runs import task_tokens
from earmark.runs.operations import BookmarkKind, Operation
from earmark.storage import listings
from earmark.workflows import bookmarking
from earmark.workflows.handles import TaskHandle, with_url
from earmark.workflows.kinds import Kind
from earmark.workflows.operations import value
from earmark.workflows.replay import Replay


class Task(Kind):
    name = BookmarkKind.TASK
    has_effect = is_wait = gets_answer = True
    failure = TaskFailed

    def declared_names(self, catalog: Catalog) -> Container[str]:
        return catalog.tasks

    def shown(self, catalog: Catalog, row: Operation, result: Any) -> Any:
        return result_codec(catalog.tasks[row.name]).masked(result) if row.name in catalog.tasks else result

    def before_delete(self, rt: Runtime, row: Operation) -> None:
        tasks.keep_receipt(rt, row)


def start(
    replay: Replay,
    kind: TaskKind[Any, Any],
    payload: Any,
    timeout: timedelta | None,
    heartbeat: timedelta | None,
) -> TaskHandle[Any]:
    site, head = replay.site(Task, kind.name), replay.head
    data = replay.payload(site, "payload", payload_codec(kind), payload)
    if site.row is None:
        assert data
        heartbeat_ms = None if heartbeat is None else bookmarking.span_ms("heartbeat", heartbeat)
        row = bookmarking.draft(replay, site, timeout, heartbeat_ms=heartbeat_ms)
        row.payload = replay.store(row, data.only_to_show())
        listings.enter(row, tasks.listing(head.tenant), listings.by_time(row, row.created_at))
        announcement = {
            "workflowInstanceId": head.id,
            "workflowDefinitionId": head.workflow,
            "workflowName": head.workflow,
            "tenantId": head.tenant,
            "correlationId": head.correlation_id,
            "taskId": row.id,
            "taskName": kind.name,
            "taskPayload": data.shown,
        }
        commands = webhooks.announcements(
            replay.rt, head.tenant, webhooks.RUN_TASK, announcement, task_name=kind.name
        )
        site.row = bookmarking.commit(replay, site, row, commands)
    handle: TaskHandle[Any] = TaskHandle(replay, site.identity, site.row, result_codec(kind))
    return with_url(handle, partial(_url, replay, handle))


def _url(replay: Replay, task: TaskHandle[Any]) -> str:
    return task_tokens.page_url(value.public_url(replay, task.name, task.id), replay.task_token(task.id))
