"""A run's tags. Its head holds them, and each has a row that enters the run in that tag's listing.

The head is written first. Each wake reads the rows anyway, and mends what a crash left.
"""

from collections.abc import Collection, Iterable, Mapping

from earmark.core import bounds
from earmark.core.errors import Invalid
from earmark.runs.heads import Head
from earmark.storage import listings
from earmark.storage.rows import Row
from earmark.values import jsontext

_PREFIX = "tag/"


class Tag(Row, discriminator="tag"):
    written_format = 3


def check_tags(tags: Mapping[str, object]) -> dict[str, str]:
    checked = dict(bounds.check_tag(name, value) for name, value in tags.items())
    if extra := list(checked)[bounds.TAGS :]:
        raise Invalid(f"The tag {extra[0]!r} is one too many: a run has at most {bounds.TAGS}.")
    return checked


def parse_filter(texts: Iterable[str]) -> list[tuple[str, str]]:
    wanted = list(dict.fromkeys(map(bounds.parse_tag, texts)))
    if len(wanted) > bounds.TAGS:
        raise Invalid(f"The filter asks for {len(wanted)} tags, and a run has at most {bounds.TAGS}.")
    return wanted


def listing(tenant: str, name: str, value: str) -> str:
    return f"{tenant}/tag/{jsontext.digest(name, value)}"


def index(head: Head, stored: Collection[str] = ()) -> set[str]:
    """Make the rows agree with the head. It takes and returns the sort keys of those that the run has."""
    wanted = {_PREFIX + jsontext.digest(*tag): tag for tag in (head.tags or {}).items()}
    for sk, tag in wanted.items():
        if sk not in stored and head.list_order:
            row = Tag(head.pk, sk)
            listings.enter(row, listing(head.tenant, *tag), head.list_order)
            row.put()
    Tag.remove_many((head.pk, sk) for sk in sorted(stored) if sk not in wanted)
    return set(wanted)
