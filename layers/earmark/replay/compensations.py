"""Tells a child that its parent has made up for its fault, so that it is not retried."""

from collections.abc import Iterable
from functools import partial

from earmark.bookmarks.bookmark import Bookmark
from earmark.history import History
from earmark.replay.retry_plan import Cause
from earmark.replay.writer import Writer
from earmark.runs import heads, transitions
from earmark.runs.journal import State
from earmark.runtime import Runtime


def tell_children(history: History, writer: Writer, causes: Iterable[Cause]) -> None:
    for operation in (operation for cause in causes for operation in cause.to_redo()):
        row = history.bookmarks.get(operation.key)
        if row and row.child_id and row.result_digest and not row.compensated:
            writer.after_commit(partial(_tell, row))


def _tell(row: Bookmark, rt: Runtime) -> None:
    child = heads.find(row.tenant, row.child_id or "")
    if child and child.fault_id == row.result_digest:
        transitions.note_compensation(child)
    row.amend([Bookmark.compensated.set(True)], Bookmark.state == State.FAILED)
