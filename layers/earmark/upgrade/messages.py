"""Reads the messages of format 1, which may still be in a queue or in a dead letter. None has format 2.

They have no type. A feed is a wake for "tenant/feed", and a page is a notice for "tenant/page" and its lane.
"""

from typing import Any

from earmark.messaging.messages import FORMAT
from earmark.storage.rows import tenant_of


def upgraded(fields: dict[str, Any], *, ordered: bool) -> dict[str, Any]:
    """The same message in the present format. It is from the FIFO queue if `ordered`."""
    now = {"v": FORMAT, "tenant": tenant_of(str(fields.get("pk")))}
    if ordered and fields.get("feeds"):
        return now | {"type": "feed", "write_id": fields["feeds"]}
    if not ordered and fields.get("rows") is not None:
        return now | {
            "type": "page",
            "lane": fields.get("sk"),
            "rows": fields["rows"],
            "at": fields.get("at", 0),
        }
    return fields | {"v": FORMAT, "type": "wake" if ordered else "notice"}
