"""Makes a secret of plain text that stands where one is declared, as a dataclass or an assignment allows."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from earmark.values.codec import parts, shapes
from earmark.values.codec.shapes import Shape

MAY_HOLD_ONE = frozenset({"secret", "any"})
"""Of a shape's node types. Under Any, a record's own class says where its secrets are."""


def wrapped(value: Any, shape: Shape) -> Any:
    """The value itself if it has no such text, and else a copy."""
    return _wrapped(value, shape, "secret" in shape.node_types)


def _wrapped(value: Any, shape: Shape, has_secrets: bool) -> Any:
    if has_secrets and shape.takes_secret and isinstance(secret := shape.converted(value), parts.SECRETS):
        return value if isinstance(value, parts.SECRETS) else secret
    cls: type = type(value)
    shape_at: Callable[[Any], Shape]
    if isinstance(value, dict):
        shape_at = shape.entry
    elif isinstance(value, parts.COLLECTIONS):
        shape_at = shape.item
    elif parts.is_record(value) and (own := _shape_with_secrets(cls)):
        shape_at, has_secrets = partial(own.field, cls), "secret" in own.node_types
    else:
        return value
    changed = {}
    for name, part in parts.parts_of(value):
        if type(part) in parts.SCALARS and not has_secrets:
            continue
        if (replacement := _wrapped(part, shape_at(name), has_secrets)) is not part:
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
    entries = copy.copy(value)
    for key, part in changed.items():
        entries[key] = part
    return entries
