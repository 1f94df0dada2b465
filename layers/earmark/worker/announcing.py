"""The commands that tell failure handlers and webhooks that a run has ended or is interrupted."""

from collections.abc import Collection
from typing import Any

from earmark.bookmarks import bookmark
from earmark.history import History
from earmark.outbox import webhooks
from earmark.outbox.commands import Command, StartDefinition
from earmark.runs import heads
from earmark.runs.heads import Head, RunState
from earmark.runs.journal import Operation, State
from earmark.runtime import Runtime
from earmark.values.codec.encoded import Encoded
from earmark.values.failures import Failure


def of_state(
    rt: Runtime, head: Head, state: RunState, *, output: Encoded | None = None, error: Failure | None = None
) -> list[Command]:
    """Those to commit as the run enters that state. An app that asks for none pays nothing."""
    if head.state is state:
        return []
    commands = _webhooks(rt, head, state, output, error)
    if error and _handlers(rt, head) and not (state is RunState.FAULTED and _parent_has_fault(head)):
        commands += _starts(rt, head, head.id, head.workflow, state, error, cause=rt.new_id(24))
    return commands


def of_unread_faults(rt: Runtime, history: History, *, but: Collection[Operation] = ()) -> list[Command]:
    """A child's fault is its parent's to deal with. If that ends without reading it, it is a handler's."""
    commands: list[Command] = []
    redone = {operation.key for operation in but}
    for key, row in history.bookmarks.items() if _handlers(rt, history.head) else ():
        child = history.journal.operations.get(key)
        has_fault = row.state is State.FAILED and row.result_digest and not row.detached
        is_dealt_with = child is None or child.was_used or child.superseded or key in redone
        if row.child_id and has_fault and not (is_dealt_with or rt.catalog.handles_failures(row.name)):
            error, cause = history.load(row.result).json, f"{row.child_id} {row.result_digest}"
            commands += _starts(rt, history.head, row.child_id, row.name, RunState.FAULTED, error, cause)
    return commands


def _webhooks(
    rt: Runtime, head: Head, state: RunState, output: Encoded | None, error: Failure | None
) -> list[Command]:
    if not any(state in hook.runs for hook in rt.catalog.webhooks):
        return []
    payload = {
        "workflowInstanceId": head.id,
        "workflowName": head.workflow,
        "tenantId": head.tenant,
        "subStatus": state.value,
        "output": output.shown if output else None,
        "error": error and _as_shown(error),
    }
    return webhooks.announcements(rt, head.tenant, webhooks.RUN_ENDED, payload)


def _handlers(rt: Runtime, head: Head) -> list[str]:
    workflows = () if head.from_handler else rt.catalog.workflows.values()
    return [workflow.name for workflow in workflows if workflow.on_failure]


def _starts(
    rt: Runtime, head: Head, instance_id: str, workflow: str, state: RunState, error: Failure, cause: str
) -> list[Command]:
    ended = {"instance_id": instance_id, "workflow": workflow, "sub_status": state.value, "error": error}
    return [
        StartDefinition(workflow=name, instance_id=heads.derived_id(cause, name), input=ended, depth=0)
        for name in _handlers(rt, head)
    ]


def _parent_has_fault(head: Head) -> bool:
    """Whether this fault closed the bookmark of a parent that is there to deal with it."""
    row = bookmark.of_parent(head)
    return row is not None and not row.detached and row.result_digest == head.fault_id


def _as_shown(error: Failure) -> dict[str, Any]:
    from earmark.runs import endings

    return endings.Failure.model_validate(error).model_dump()
