"""Waiting, within one request, for a run to end or be interrupted."""

from contextlib import suppress

from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import SECOND
from earmark.runs.heads import Head, RunState
from earmark.runtime import Runtime

_LONGEST_MS = 25 * SECOND
"""An HTTP API gives up on a request after 30 s."""
_ANSWERING_MS = 3 * SECOND
_SHORTEST_PAUSE_MS = 20
_LONGEST_PAUSE_MS = 500


def wait(rt: Runtime, head: Head, seconds: float) -> None:
    """Read the head again until the run stops or the time is up. Each pause is a fifth of the wait so far."""
    began_ms = rt.now()
    until_ms = min(began_ms + min(seconds * SECOND, _LONGEST_MS), rt.deadline.ends_ms - _ANSWERING_MS)
    while head.running and head.state is not RunState.INTERRUPTED and not head.vanished:
        if (now := rt.now()) >= until_ms:
            return
        pause_ms = min(max((now - began_ms) / 5, _SHORTEST_PAUSE_MS), _LONGEST_PAUSE_MS, until_ms - now)
        rt.clock.sleep(pause_ms / SECOND)
        rt.meanwhile()
        with suppress(*AWS_ERRORS):
            head.reload()
