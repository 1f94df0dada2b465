"""Gives a workflow the context of its kind."""

from typing import TYPE_CHECKING

from earmark.authoring.base_context import BaseContext
from earmark.authoring.context import Context

if TYPE_CHECKING:
    from earmark.replay.replay import Replay


def context_for(replay: "Replay") -> BaseContext:
    if not replay.branch.is_task:
        return Context(replay)
    from earmark.authoring.async_context import AsyncContext  # Here, so that no other app loads it.

    return AsyncContext(replay)
