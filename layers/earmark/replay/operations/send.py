"""`ctx.publish` and `ctx.signal`: send an event, to whoever waits for it or to one run."""

from collections.abc import Callable
from functools import partial
from typing import Any

from earmark.bookmarks import bookmark
from earmark.core import bounds
from earmark.outbox.commands import Command, ResumeWorkflows, RunInstance, Signal, TriggerWorkflows
from earmark.replay.arguments import Arguments
from earmark.replay.replay import Replay
from earmark.runs import entries
from earmark.values.codec import ANY_PAYLOAD


def publish(replay: Replay, name: str, payload: Any, correlation_id: str | None, start: bool) -> None:
    correlation_id, depth = bounds.check_correlation_id(correlation_id), replay.head.depth + 1
    command = partial(
        TriggerWorkflows if start else ResumeWorkflows,
        correlation_id=correlation_id,
        depth=depth,
        from_handler=replay.head.from_handler,
    )
    _send(replay, entries.Publish, name, payload, [correlation_id, start], command)


def signal(replay: Replay, instance_id: str, name: str, payload: Any) -> None:
    def command(marks: dict[str, Any], **event: Any) -> Command:
        return RunInstance(instance_id=instance_id, cause=Signal(**event), marks=marks)

    _send(replay, entries.Signal, name, payload, bounds.check_id("The instance id", instance_id), command)


def _send(
    replay: Replay,
    kind: type[entries.Send],
    name: str,
    payload: Any,
    address: Any,
    command: Callable[..., Command],
) -> None:
    site = replay.site(kind, bounds.check_name("The event's name", name))
    arguments = replay.match(site, lambda: Arguments.of("payload", ANY_PAYLOAD, payload, address=address))
    if site.operation is None:
        data = arguments.encode("payload")
        replay.open(site, data.only_to_show)
        key = bookmark.id_of(replay.head, site.key)
        replay.writer.send(command(key=key, name=name, payload=data.json, marks=data.marks))
