"""Stored rows as the API shows them."""

from typing import Any

from earmark.api import pages, wire
from earmark.core import bounds
from earmark.core.catalog import result_codec
from earmark.core.clock import to_datetime, to_optional_datetime
from earmark.core.codec import Codec
from earmark.core.codec.encoded import Encoded
from earmark.core.runtime import Runtime
from earmark.messaging.dead_letters import DeadLetter, Source
from earmark.runs import heads, operations, reports
from earmark.runs.heads import Head, RunState, Turn
from earmark.runs.operations import BookmarkKind, Operation, State
from earmark.storage import due, payloads
from earmark.storage.due import Lane
from earmark.storage.rows import Row
from earmark.workflows import kinds

_BOOKMARKS_SHOWN = 1000


def schema(rt: Runtime, codec: Codec[Any]) -> dict[str, Any]:
    """A codec's JSON schema. It is cached, because making one outlasts the rest of a request."""
    schemas: dict[Codec[Any], dict[str, Any]] = rt.cache.setdefault(schema, {})
    if codec not in schemas:
        schemas[codec] = codec.schema()
    return schemas[codec]


def shown(row: Row, stored: bytes | None) -> Any:
    return payloads.load_encoded(row.pk, stored).shown


def run_input(rt: Runtime, head: Head) -> Any:
    """Masked by the workflow's type too, since a schedule's input and a format 1 row may have no marks."""
    workflow, data = rt.catalog.workflows.get(head.workflow), shown(head, head.input)
    return workflow.input.masked(data) if workflow else data


def letter_content(rt: Runtime, letter: DeadLetter) -> Any:
    """What it carries is shown as in a journal. An event is also masked as the input that it could be."""
    stored = payloads.load_encoded(letter.pk, letter.content)
    content = stored.json
    if stored.marks:  # They are of the one value that the event or command carries.
        carrier = content.get("cause", content)
        for name in carrier.keys() & {"input", "payload", "result"}:
            carrier[name] = Encoded(carrier[name], stored.marks).shown
    for workflow in rt.catalog.workflows.values() if letter.source is Source.EVENT else ():
        if workflow.on_event == letter.name or workflow.name == content["workflow"]:
            content["input"] = workflow.input.masked(content["input"])
    return content


def summary(head: Head, state: RunState | None = None) -> wire.InstanceSummary:
    return wire.InstanceSummary(
        id=head.id,
        tenant_id=head.tenant,
        definition_id=head.workflow,
        correlation_id=head.correlation_id,
        parent_workflow_instance_id=heads.instance_id_of(head.parent_pk) if head.parent_pk else None,
        status="Running" if head.running else "Finished",
        sub_status=(state or head.state).value,
        cancellation_requested=head.cancellation is not None,
        tags=head.tags or {},
        compensated=head.state is RunState.FAULTED and not head.retryable,
        created_at=to_datetime(head.created_at),
        updated_at=to_datetime(head.updated_at),
        finished_at=to_optional_datetime(head.finished_at),
    )


def instance(rt: Runtime, head: Head) -> wire.Instance:
    journal = operations.of_run(head) if head.running else []
    woken = head.state is RunState.SUSPENDED and Lane.RESUME in map(due.lane_of, [head, *journal])
    waits = [row for row in journal if row.state is State.OPEN]
    bookmarks, _ = pages.fill(
        rt, waits[:_BOOKMARKS_SHOWN], bookmark, None, reserved_bytes=2 * bounds.PAYLOAD_BYTES
    )
    if head.awaits_turn or any(row.waits_at for row in waits):
        from earmark.api import limit_views

        turn = [(limit_views.turn(head), head.turns_at)] if head.awaits_turn else []
        at_limits = {row.id: row.waits_at for row in waits}
        bookmarks = limit_views.explained(rt, [*turn, *((each, at_limits[each.id]) for each in bookmarks)])
    holds = [f"the {row.limit_label}" for row in journal if row.waits_at and row.state is State.RUNNING]
    holds += [f"the key {head.turn_key or ''!r}"] if head.running and head.turn is Turn.HELD else []
    report = reports.read(head.pk)
    return wire.Instance(
        **dict(summary(head, RunState.EXECUTING if woken else None)),
        input=run_input(rt, head),
        output=shown(head, head.output),
        error=shown(head, head.error),
        progress=report.value if report else None,
        bookmarks=bookmarks,
        bookmark_count=len(waits) + head.awaits_turn,
        holds=holds[:_BOOKMARKS_SHOWN],
    )


def bookmark(row: Operation) -> wire.Bookmark:
    return wire.Bookmark(
        id=row.id,
        kind=row.kind,
        name=row.name,
        scope=row.scope,
        created_at=to_datetime(row.created_at),
        deadline=to_optional_datetime(row.deadline),
        task_id=row.id if row.kind == BookmarkKind.TASK else None,
        child_id=row.child_id,
        correlation_id=row.correlation_id,
        gate=row.gate,
        limit=row.limit if row.waits_at else None,
        limit_key=row.limit_key if row.waits_at else None,
        waiting_for=kinds.of(row).waiting_for(row),
    )


def _answer(rt: Runtime, row: Operation) -> dict[str, Any]:
    """How an operation closed, and who closed it."""
    outcome = shown(row, row.result)
    ended_badly = row.closed and row.state is not State.COMPLETED
    return {
        "result": None if ended_badly else kinds.of(row).shown(rt.catalog, row, outcome),
        "error": outcome if ended_badly else None,
        "closed_by": row.closed_by,
        "closed_by_key_id": row.closed_by_key,
    }


def journal_entry(rt: Runtime, row: Operation) -> wire.JournalEntry:
    return wire.JournalEntry(
        id=row.id,
        position=row.position,
        kind=row.kind,
        name=row.name,
        scope=row.scope,
        branch=row.branch,
        state=row.state.value,
        created_at=to_datetime(row.created_at),
        closed_at=to_optional_datetime(row.closed_at),
        deadline=to_optional_datetime(row.deadline),
        attempts=row.attempts,
        failures=[
            wire.FailedAttempt.model_validate(failure | {"at": to_datetime(failure["at"])})
            for failure in payloads.load(row.pk, row.failures) or []
        ],
        payload=shown(row, row.payload),
        **_answer(rt, row),
        task_id=row.id if row.kind == BookmarkKind.TASK else None,
        child_id=row.child_id,
        event_id=row.event_id,
        correlation_id=row.correlation_id,
        gate=row.gate,
        limit=row.limit,
        limit_key=row.limit_key,
    )


def task(rt: Runtime, row: Operation) -> wire.Task:
    kind = rt.catalog.tasks.get(row.name)
    beating = row.heartbeat_ms is not None and row.state is State.OPEN
    return wire.Task(
        task_id=row.id,
        task_name=row.name,
        task_payload=shown(row, row.payload),
        workflow_instance_id=row.instance_id,
        state=row.state.value,
        created_at=to_datetime(row.created_at),
        expires_at=to_optional_datetime(row.expires_at),
        heartbeat_due_at=to_optional_datetime(row.deadline) if beating else None,
        closed_at=to_optional_datetime(row.closed_at),
        result_schema=schema(rt, result_codec(kind)) if kind else None,
        **_answer(rt, row),
    )


def dead_letter(letter: DeadLetter) -> wire.DeadLetter:
    return wire.DeadLetter(
        id=letter.id,
        source=letter.source,
        name=letter.name,
        reason=letter.reason,
        detail=letter.detail,
        attempts=letter.attempts,
        workflow_instance_id=letter.instance_id,
        receiver=letter.receiver,
        correlation_id=letter.correlation_id,
        created_at=to_datetime(letter.created_at),
        expires_at=to_datetime(letter.ttl * 1000) if letter.ttl else None,
        replayed_at=to_optional_datetime(letter.replayed_at),
    )
