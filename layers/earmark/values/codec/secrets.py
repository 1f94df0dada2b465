"""Makes a secret of plain text that stands where one is declared, as a dataclass or an assignment allows."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from earmark.values.codec import parts, shapes
from earmark.values.codec.shapes import Shape

MAY_HOLD_ONE = frozenset({"secret", "any"})
"""Of a shape's node types. Under Any, a record's own class says where its secrets are."""


def wrapped(value: Any, shape: Shape) -> Any:
    """The value itself if it has no such text, and else a copy."""
    if isinstance(value, parts.SECRETS):
        return value
    if shape.takes_secret and isinstance(secret := shape.converted(value), parts.SECRETS):
        return secret
    cls: type = type(value)
    if cls in parts.SCALARS:
        return value
    shape_at: Callable[[Any], Shape] = shape.entry if isinstance(value, Mapping) else shape.item
    if parts.is_record(value):
        if (own := _shape_with_secrets(cls)) is None:
            return value
        shape_at = partial(own.field, cls)
    changed = {}
    for name, part in parts.parts_of(value):
        if (replacement := wrapped(part, shape_at(name))) is not part:
            changed[name] = replacement
    return _with_parts(value, changed) if changed else value


@lru_cache(256)
def _shape_with_secrets(cls: type) -> Shape | None:
    with suppress(Exception):  # Under Any, a dataclass may have fields that pydantic does not know.
        if (shape := shapes.of_class(cls)).node_types & MAY_HOLD_ONE:
            return shape
    return None


def _with_parts(value: Any, changed: dict[Any, Any]) -> Any:
    if parts.is_record(value):
        record = copy.copy(value)
        for name, part in changed.items():
            parts.set_field(record, name, part)
        return record
    if isinstance(value, parts.SEQUENCES + parts.SETS):
        return parts.sequence(type(value), [changed.get(index, item) for index, item in enumerate(value)])
    entries = copy.copy(value) if isinstance(value, dict) else dict(value)
    for key, part in changed.items():
        entries[key] = part
    return entries
