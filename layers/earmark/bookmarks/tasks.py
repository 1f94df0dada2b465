"""Tasks: outside work, and the receipts for completing it."""

from typing import Any, Literal, NamedTuple

from pynamodb.expressions.update import Action

from earmark.bookmarks import closing
from earmark.core import bounds, jsontext
from earmark.core.catalog import result_codec
from earmark.core.clock import DAY
from earmark.core.codec.encoded import Encoded
from earmark.core.errors import Conflict, Gone, NotFound
from earmark.core.failures import failure
from earmark.core.runtime import Runtime
from earmark.messaging import queues
from earmark.runs import heads, operations
from earmark.runs.operations import BookmarkKind, Operation, State
from earmark.storage import due
from earmark.storage.attributes import assign
from earmark.storage.due import Lane
from earmark.storage.rows import ttl_at

Receipt = Literal["accepted", "duplicate"]

_RECEIPT_MS = 30 * DAY
_REMEMBERED_NAMES = 10_000


class Sender(NamedTuple):
    """Who gives an answer. It is recorded with the answer, and is no part of what makes two answers equal."""

    stated: str | None = None
    key_id: str | None = None


def listing(tenant: str) -> str:
    return f"{tenant}/tasks"


def get(rt: Runtime, tenant: str, task_id: str) -> Operation:
    task = _unread(tenant, task_id)
    task.reload()
    return _visible(rt, task)


def complete(rt: Runtime, tenant: str, task_id: str, result: Any, sender: Sender) -> Receipt:
    jsontext.check_payload("The result", result)
    task, digest = _unread(tenant, task_id), jsontext.digest(State.COMPLETED, result)
    if _complete_unread(rt, task, result, _details(digest, sender)):
        return "accepted"
    task = _visible(rt, task)
    _remember_name(rt, task)
    # If a deploy has dropped this kind of task, the result is kept for the code that knows it.
    kind = rt.catalog.tasks.get(task.name)
    if kind and not task.closed and not task.overdue(rt.now()):
        result = result_codec(kind).admit(Encoded(result))
    return _answer(rt, task, State.COMPLETED, result, digest, sender)


def fail(rt: Runtime, tenant: str, task_id: str, error: Any, sender: Sender) -> Receipt:
    jsontext.check_payload("The error", error)
    task = get(rt, tenant, task_id)
    return _answer(rt, task, State.FAILED, _as_failure(error), jsontext.digest(State.FAILED, error), sender)


def heartbeat(rt: Runtime, tenant: str, task_id: str) -> Receipt:
    task = get(rt, tenant, task_id)
    while not (task.vanished or task.closed):
        now = rt.now()
        if task.overdue(now):
            closing.expire(rt, task)
            continue
        if task.heartbeat_ms is None:
            return "accepted"
        deadline = max(task.deadline or 0, deadline_of(task, now) or 0)
        alive = (
            (Operation.state == State.OPEN) & (Operation.deadline > now) & (Operation.deadline <= deadline)
        )
        if task.change([Operation.deadline.set(deadline), *due.at(task, Lane.TIMER, deadline)], alive):
            return "accepted"
    raise _closed_otherwise(task)


def deadline_of(bookmark: Operation, now_ms: int) -> int | None:
    next_heartbeat = None if bookmark.heartbeat_ms is None else now_ms + bookmark.heartbeat_ms
    return min((at for at in (bookmark.expires_at, next_heartbeat) if at is not None), default=None)


def receipts_of(run_pk: str) -> str:
    return run_pk.replace("/run/", "/receipts/", 1)


def keep_receipt(rt: Runtime, task: Operation) -> None:
    """Keep how a task closed when its journal goes, so that a repeated call gets the same answer."""
    kept = ("kind", "name", "position", "state", "result_digest", "created_at", "closed_at", "expires_at")
    fields = {name: getattr(task, name) for name in (*kept, "closed_by", "closed_by_key")}
    Operation(receipts_of(task.pk), task.sk, ttl=ttl_at(rt.now() + _RECEIPT_MS), **fields).put()


def _unread(tenant: str, task_id: str) -> Operation:
    if key := operations.locate(tenant, task_id):
        return Operation(*key, kind=BookmarkKind.TASK)
    raise _not_found(task_id)


def _visible(rt: Runtime, row: Operation) -> Operation:
    """The task that callers see, given what is stored under its key."""
    task = Operation.find(receipts_of(row.pk), row.sk) if row.vanished else row
    is_task = task and task.kind == BookmarkKind.TASK and not task.expired(rt.now())
    # A purge may hide the run minutes before it deletes its rows.
    if task and is_task and (not task.closed or heads.find(task.tenant, task.instance_id)):
        return task
    raise _not_found(row.id)


def _not_found(task_id: str) -> NotFound:
    return NotFound(f"No task has the id {bounds.printable(task_id, 200)!r}.")


def _complete_unread(rt: Runtime, task: Operation, result: Any, details: list[Action]) -> bool:
    """Complete a task with one call if its name can be guessed. If not, `task` then shows the stored row.

    A result is checked by its task's name. A row's key is a hash of that name and of its place in the
    workflow, so it is the same in every run, and a warm process has mostly seen it.
    """
    if kind := rt.catalog.tasks.get(_names(rt).get(task.key, "")):
        try:
            admitted = result_codec(kind).admit(Encoded(result))
        except Exception:  # `complete` checks it again, unless the task turns out closed or missing.
            pass
        else:
            task.name = kind.name
            return closing.answer_unread(rt, task, State.COMPLETED, admitted, details)
    task.reload()
    return False


def _remember_name(rt: Runtime, task: Operation) -> None:
    names = _names(rt)
    if len(names) >= _REMEMBERED_NAMES:
        names.clear()
    # A fan-out's tasks are quiet, so a guess at one would mostly be a wasted write.
    names[task.key] = "" if task.quiet else names.get(task.key, task.name)


def _names(rt: Runtime) -> dict[str, str]:
    """The names of the tasks that this process has completed, by their rows' keys."""
    names: dict[str, str] = rt.cache.setdefault(_names, {})
    return names


def _details(digest: str, sender: Sender) -> list[Action]:
    return [
        Operation.result_digest.set(digest),
        assign(Operation.closed_by, sender.stated),
        assign(Operation.closed_by_key, sender.key_id),
    ]


def _answer(rt: Runtime, task: Operation, state: State, result: Any, digest: str, sender: Sender) -> Receipt:
    if closing.answer(rt, task, state, result, _details(digest, sender)):
        return "accepted"
    if task.vanished:
        task = get(rt, task.tenant, task.id)
    if task.result_digest != digest:
        raise _closed_otherwise(task)
    if due.lane_of(task) == Lane.RESUME:
        # The first caller may have died before its wake. If not, the dedup id makes this one free.
        queues.wake(rt, task)
    return "duplicate"


def _closed_otherwise(task: Operation) -> Exception:
    if task.state is State.TIMED_OUT:
        return Gone("The task passed its deadline before this call arrived.")
    if task.state is State.CANCELLED or task.vanished:
        return Gone("The task was cancelled before this call arrived.", code="cancelled")
    return Conflict(f"The task has already been closed as {task.state}, with another answer.")


def _as_failure(error: Any) -> dict[str, Any]:
    """The error to store for what was sent: text, an object with `type` and `message`, or any JSON."""
    fields = error if isinstance(error, dict) else {}
    kind, message = fields.get("type"), fields.get("message", error)
    if not isinstance(message, str):
        message = "The task was reported as failed." if error is None else jsontext.dump(error).decode()
    return failure(kind if isinstance(kind, str) and kind else "TaskFailed", message)
