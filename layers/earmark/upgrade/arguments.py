"""Whether arguments are those of an operation that format 1 or 2 recorded.

Format 1 has one digest of all of them, which a model's random default changes. Format 2 has, beside it,
today's digests of each. Either may match. Both were made of what pydantic alone makes of a value.
"""

from collections.abc import Mapping
from typing import Any

from earmark.core.errors import Invalid
from earmark.runs import entries
from earmark.values import digests, jsontext
from earmark.values.codec import Validated

_Values = Mapping[str, Validated[Any]]


def differing(opening: entries.Opening, values: _Values) -> list[str] | None:
    """Those that are known to differ. None if they all match."""
    if (names := _differing(opening, values, as_pydantic=False)) is None:
        return None
    try:
        plain = {name: v._replace(value=v.codec.validated_by_pydantic(v.given)) for name, v in values.items()}
        return None if _differing(opening, plain, as_pydantic=True) is None else names
    except Invalid:
        return names


def _differing(opening: entries.Opening, values: _Values, *, as_pydantic: bool) -> list[str] | None:
    digest_of_all, of_each = opening.arguments
    if of_each is not None:
        given = {
            name: v.codec.given(v.value, as_pydantic=as_pydantic, only_declared=True)
            for name, v in values.items()
        }
        names = digests.differing(of_each, {name: digests.digests_of(each) for name, each in given.items()})
    else:
        names = list(values) if len(values) == 1 else []
    matches = (of_each is not None and not names) or digest_of_all == _digest(opening, values, as_pydantic)
    return None if matches else names


def _digest(opening: entries.Opening, values: _Values, as_pydantic: bool) -> str | None:
    try:
        named = {name: v.codec.fingerprint(v.value, as_pydantic=as_pydantic) for name, v in values.items()}
    except Invalid:  # Format 1 has no way to write them.
        return None
    listed = list(named.values())
    is_single = isinstance(opening, entries.Event | entries.Hold)
    return jsontext.digest(
        named if isinstance(opening, entries.Step) else listed[0] if is_single else listed
    )[:16]
