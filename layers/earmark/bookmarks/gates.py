"""Gates: where steps wait for something outside the run, such as a user reconnecting an account."""

from earmark.bookmarks import closing, mailboxes
from earmark.bookmarks.bookmark import Bookmark
from earmark.runtime import Runtime


def open_gate(rt: Runtime, tenant: str, gate: str) -> bool:
    """Let every step parked here run again. False if time ran out first; calling again goes on."""
    for waiter in mailboxes.waiters(mailboxes.for_gate(tenant, gate)):
        if step := Bookmark.find(waiter.run_pk, waiter.bookmark_sk):
            closing.make_ready(rt, step, Bookmark.gate == gate)
        # A step that has parked again since has rewritten its waiter, which must then stay.
        waiter.remove(waiter.unchanged)
        if rt.deadline.near:
            return False
    return True
