"""`ctx.child`: start another workflow, which reports to a bookmark when it ends."""

from collections.abc import Container
from typing import Any

from earmark.core import bounds
from earmark.core.catalog import Catalog, WorkflowSpec
from earmark.core.codec.encoded import Encoded
from earmark.core.errors import ChildFailed
from earmark.core.runtime import Runtime
from earmark.outbox.commands import Cancel, Command, Resume, RunInstance, StartDefinition
from earmark.runs import children, heads, transitions
from earmark.runs.heads import RunState
from earmark.runs.operations import BookmarkKind, Operation, State
from earmark.workflows import bookmarking
from earmark.workflows.handles import Handle
from earmark.workflows.kinds import Kind
from earmark.workflows.replay import Replay, Site


class Child(Kind):
    name = BookmarkKind.CHILD
    has_effect = is_wait = gets_answer = True
    failure = ChildFailed

    def declared_names(self, catalog: Catalog) -> Container[str]:
        return catalog.workflows

    def waiting_for(self, row: Operation) -> str:
        return f"child {row.name!r} ({row.child_id})"

    def cancel_command(self, row: Operation, *, forced: bool) -> Command:
        assert row.child_id
        cause = Cancel(workflow=row.name, parent=(row.pk, row.sk), forced=forced)
        return RunInstance(instance_id=row.child_id, cause=cause)

    def before_delete(self, rt: Runtime, row: Operation) -> None:
        children.link(row)


def start(
    replay: Replay, workflow: WorkflowSpec, input: Any, correlation_id: str | None, detached: bool
) -> Handle[Any]:
    site = replay.site(Child, workflow.name)
    correlation_id = bounds.check_correlation_id(correlation_id)
    data = replay.payload(site, "input", workflow.input, input, correlation_id=correlation_id)
    if site.row is None:
        assert data
        bounds.check_depth(replay.head.depth + 1)
        row = bookmarking.draft(replay, site, None, detached=detached or None)
        resumed = _child_to_resume(site)
        row.child_id = resumed or heads.derived_id(row.pk, row.sk)
        staged: list[Command] = []
        if resumed:
            cause = Resume(parent=(row.pk, row.sk), lenders=_lenders(site, row))
            staged = [RunInstance(instance_id=resumed, cause=cause)]
        elif detached or workflow.keyed:
            # A detached child starts even if no replay comes here again, and a keyed start may make no run.
            staged = [_start_command(replay, site, row, data, correlation_id)]
        site.row = bookmarking.commit(replay, site, row, staged)
        unmade = site.row.marker is None
    else:
        unmade = not replay.dry and replay.child_starts.is_missing(site.row)
    if unmade:
        assert site.arguments
        data = data or workflow.input.encode_valid(site.arguments.values["input"].value)
        command = _start_command(replay, site, site.row, data, correlation_id)
        replay.child_starts.make(replay.rt, site.row, command)
    return Handle(replay, site.identity, site.row, workflow.output)


def note_compensations(replay: Replay) -> None:
    """Tell each child whose fault the workflow has acted on, so that it is not retried."""
    for row in (row for plan in replay.retry_plans for row in plan.compensated_rows()):
        if row.child_id and row.result_digest and not row.compensated:
            child = heads.find(row.tenant, row.child_id)
            if child and child.fault_mark == row.result_digest:
                transitions.note_compensation(child)
            row.amend([Operation.compensated.set(True)], Operation.state == State.FAILED)


def _start_command(
    replay: Replay, site: Site, row: Operation, input: Encoded, correlation_id: str | None
) -> StartDefinition:
    assert row.child_id
    return StartDefinition(
        workflow=row.name,
        instance_id=row.child_id,
        input=input.json,
        marks=input.marks,
        correlation_id=correlation_id,
        parent=(row.pk, row.sk),
        quiet=row.quiet,
        depth=replay.head.depth + 1,
        from_handler=replay.head.from_handler,
        tags=replay.head.tags,
        lenders=_lenders(site, row),
    )


def _lenders(site: Site, row: Operation) -> tuple[str, ...]:
    return () if row.detached else site.branch.lenders


def _child_to_resume(site: Site) -> str | None:
    """After a retry, a child that faulted goes on: a new one would do its recorded steps again."""
    earlier = site.set_aside
    if earlier is None or earlier.state is not State.FAILED or earlier.child_id is None or site.variant:
        return None
    child = heads.find(earlier.tenant, earlier.child_id)
    return child.id if child and child.state is not RunState.CANCELLED and not child.compensated else None
