"""A start that gave way to a child, which its parent may yet cancel before it has begun.

The child's head holds the start until then, so that a run still begins with its input or a newer one.
"""

from dataclasses import replace

from earmark.bookmarks import bookmark
from earmark.runs import heads
from earmark.runs.heads import Head
from earmark.runs.transitions import Start
from earmark.storage import payloads
from earmark.values.codec.encoded import Encoded

_KEPT = ("correlation_id", "depth", "from_handler", "tags", "sent_at")


def behind(waiting: Head) -> Start | None:
    """The start that would be lost with a waiting run. A child's is not, if its parent hears of that."""
    if (in_parent := bookmark.of_parent(waiting)) and not in_parent.detached:
        return held_by(waiting)
    return Start(
        workflow=waiting.workflow,
        instance_id=waiting.id,
        input=payloads.load_encoded(waiting.pk, waiting.input),
        correlation_id=waiting.correlation_id,
        depth=waiting.depth,
        from_handler=waiting.from_handler,
        tags=waiting.tags,
        sent_at=waiting.input_at,
    )


def store(child: Head, start: Start) -> bytes:
    """For the child's `owed`. The start counts as older than the child's, even within a millisecond."""
    before_child = (child.input_at or child.created_at) - 1
    start = replace(start, sent_at=min(start.sent_at or before_child, before_child))
    content = {name: getattr(start, name) for name in _KEPT} | {"input": start.input.json}
    return child.store(Encoded(content, start.input.marks))


def id_for(child: Head) -> str:
    """Of the start that it holds, should that be made."""
    return heads.derived_id(child.pk, child.nonce, "owed")


def held_by(child: Head) -> Start | None:
    if child.owed is None:
        return None
    stored = payloads.load_encoded(child.pk, child.owed)
    return Start(
        workflow=child.workflow,
        instance_id=id_for(child),
        input=Encoded(stored.json["input"], stored.marks),
        **{name: stored.json[name] for name in _KEPT},
    )
