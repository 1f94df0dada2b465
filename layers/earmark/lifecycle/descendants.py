"""Deleting a finished run together with its children, their children, and so on."""

from itertools import islice

from earmark.core.errors import Conflict, Unavailable
from earmark.lifecycle import children, purge
from earmark.runs import heads, transitions
from earmark.runs.heads import HEAD, Head
from earmark.runtime import Runtime
from earmark.storage.rows import Row

_BATCH = 100


def delete(rt: Runtime, tenant: str, instance_id: str) -> None:
    """Hide the run, after those of its descendants that have ended. They are then purged like any other.

    A run is hidden after all that is below it, so a request that is cut short continues when it is repeated.
    """
    head = heads.get(tenant, instance_id)
    if head.running:
        raise Conflict(f"The run {head.id!r} has not finished. Cancel it first.", code="running")
    _hide_below(rt, head, threads=rt.settings.batch_concurrency)
    purge.delete(rt, tenant, instance_id)


def _hide_below(rt: Runtime, parent: Head, *, threads: int) -> None:
    def hide(child: Head) -> None:
        _hide_below(rt, child, threads=1)
        while not (child.running or child.vanished or child.purged_at is not None):
            if transitions.hide(rt, child, due_now=True):
                _stop_if_late(rt)

    def hide_all(pks: list[str]) -> set[str]:
        """Returns those that stay, as they are running."""
        found = Head.find_many([(pk, HEAD) for pk in pks])
        # Once a child is purged, another run may have its id.
        shown = [child for child in found if child.purged_at is None and child.parent_pk == parent.pk]
        rt.concurrently(hide, shown, threads)
        return {child.pk for child in shown if child.running}

    in_journal = sorted(children.in_journal(parent.pk))
    for start in range(0, len(in_journal), _BATCH):
        hide_all(in_journal[start : start + _BATCH])
    children.link_the_rest(rt, parent)
    links = children.links(parent)
    while batch := list(islice(links, _BATCH)):
        running = hide_all([link.child_pk for link in batch])
        # There is no bound on links, so a repeat must not have to read these again.
        if done := [(link.pk, link.sk) for link in batch if link.child_pk not in running]:
            Row.remove_many(done)
            _stop_if_late(rt)


def _stop_if_late(rt: Runtime) -> None:
    if rt.deadline.near:
        raise Unavailable("Some of the descendants are deleted. Repeat the request for the rest.")
