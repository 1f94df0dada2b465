"""Finds the children from before a restart that formats 1 and 2 made, which left no links to them.

They are searched for among the tenant's runs. `Head.linked_from` says how far back its links go.
"""

from earmark.core.clock import MINUTE
from earmark.runs import heads
from earmark.runs.heads import Head
from earmark.storage import listings
from earmark.storage.rows import Row

_CLOCK_SKEW_MS = MINUTE


def are_left(parent: Head) -> bool:
    return parent.epoch > 0 and parent.linked_from != heads.ALL_LINKED


def search(parent: Head, position: str | None, size: int) -> tuple[list[tuple[str, str]], str | None]:
    """The tenant's runs that began after the parent, and before its children had links."""
    position = min(filter(None, (position, parent.linked_from)), default=None)
    hits, reached = listings.merged_page(Row, heads.listing(parent.tenant), position, size, True, None)
    oldest = f"{parent.created_at - _CLOCK_SKEW_MS:014d}"
    listed = [(hit["list_order"]["S"].removesuffix(heads.CHILD_SUFFIX), hit["pk"]["S"]) for hit in hits]
    more = reached.removesuffix(heads.CHILD_SUFFIX) if reached and reached >= oldest else None
    return [each for each in listed if each[0] >= oldest], more
