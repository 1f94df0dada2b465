"""A task's assignees. Each has a row that enters the task in that name's listing while it is open.

The rows are made in one transaction with the task, and removed after it has closed. One that a crash leaves
is removed by the first list that comes upon it, or with its run.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from pynamodb.attributes import UnicodeAttribute

from earmark.bookmarks.bookmark import Bookmark
from earmark.core import bounds
from earmark.core.errors import Invalid
from earmark.storage import listings
from earmark.storage.rows import FAILED_CALL, Row
from earmark.values import jsontext

_PREFIX = "assignee/"
"""It sorts before a run's head, so no wake reads these rows."""


class Assignment(Row, discriminator="assignment"):
    """The sort key is "assignee/hash of the name/", and then its task's."""

    written_format = 3

    name = UnicodeAttribute()
    """The task's, for the list index to filter by."""

    @property
    def task_sk(self) -> str:
        return self.sk.split("/", 2)[2]


def check(what: str, names: object, most: int) -> list[str]:
    """The distinct names, in their order."""
    if isinstance(names, str | bytes) or not isinstance(names, Iterable):
        raise Invalid(f"{what} must be a list of names, not a {type(names).__name__}.")
    distinct = list(dict.fromkeys(bounds.check_name("An assignee", name) for name in names))
    if len(distinct) > most:
        raise Invalid(f"{what} are {len(distinct)} names, and the limit is {most}.")
    return sorted(distinct) if isinstance(names, set | frozenset) else distinct


def rows_of(task: Bookmark) -> list[Assignment]:
    rows = []
    for assignee in task.assignees or ():
        rows.append(row := Assignment(task.pk, _sort_key(task, assignee), name=task.name))
        listings.enter(row, _listing(task.tenant, assignee), listings.by_time(task, task.created_at))
    return rows


def withdraw(task: Bookmark) -> None:
    with suppress(*FAILED_CALL):
        Row.remove_many((task.pk, _sort_key(task, assignee)) for assignee in task.assignees or ())


def page(
    tenant: str, assignees: Sequence[str], task_name: str | None, *, cursor: str | None, size: int
) -> tuple[list[Bookmark], str | None]:
    """The open tasks of any of them, oldest first, and the cursor that follows."""
    named = Assignment.name == task_name if task_name else None
    wanted = [_listing(tenant, assignee) for assignee in assignees]
    rows, cursor = listings.page(Assignment, *wanted, cursor=cursor, size=size, where=named)
    tasks = {(row.pk, row.sk): row for row in Bookmark.find_many([(row.pk, row.task_sk) for row in rows])}
    tasks = {key: task for key, task in tasks.items() if task.is_open}
    with suppress(*FAILED_CALL):
        Row.remove_many((row.pk, row.sk) for row in rows if (row.pk, row.task_sk) not in tasks)
    return list(tasks.values()), cursor


def _listing(tenant: str, assignee: str) -> str:
    return f"{tenant}/assignee/{jsontext.digest(assignee)}"


def _sort_key(task: Bookmark, assignee: str) -> str:
    return f"{_PREFIX}{jsontext.digest(assignee)}/{task.sk}"
