"""A value where any type is allowed. It comes back as its JSON, but for bytes and secrets.

JSON cannot stand for those two: it has a mask for a secret, and text or base64 for bytes.
"""

import base64
import math
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, to_jsonable_python

from earmark.core.errors import Invalid
from earmark.values.codec import parts
from earmark.values.codec.mistakes import Unstorable, at

ADAPTER: TypeAdapter[Any] = TypeAdapter(Any, config={"ser_json_inf_nan": "constants"})
KEPT = (bytes, *parts.SECRETS)


def written(dump: Callable[..., Any]) -> Any:
    """The JSON that a serializer's `to_python` gives, with base64 for bytes that are not UTF-8."""
    try:
        return dump(mode="json")
    except (UnicodeDecodeError, PydanticSerializationError):
        return to_jsonable_python(_with_base64(dump()))  # Anything else fails again.


def kept(value: Any) -> Any:
    """What comes back of the value."""
    holds_kept = _check_nothing_lost(value)
    try:
        data = written(lambda **mode: _dump(value, **mode))
    except (PydanticSerializationError, UnicodeError):
        raise Unstorable(f"a {type(value).__name__} has no JSON form") from None
    return _put_back(data, _dump(value), lambda leaf, _: leaf) if holds_kept else data


def revealed(value: Any, *, round_trip: bool = True) -> Any:
    """A value's JSON with its secrets in clear, for a request that must deliver them."""

    def reveal(leaf: Any, data: Any) -> Any:
        return data if isinstance(leaf, bytes) else revealed(leaf.get_secret_value())

    try:
        data = to_jsonable_python(value, by_alias=True, round_trip=round_trip)
    except (UnicodeDecodeError, PydanticSerializationError):
        if (path := _path_to_binary(value)) is None:
            raise
        raise Invalid(
            f"The request cannot be written as JSON: {at(path)}bytes that are not UTF-8 have no JSON form. "
            'Give their model the config ser_json_bytes="base64" and val_json_bytes="base64".'
        ) from None
    has_secret = any(isinstance(part, parts.SECRETS) for part in parts.within(value))
    return _put_back(data, _dump(value, round_trip=round_trip), reveal) if has_secret else data


def keys_as_text(mapping: dict[Any, Any]) -> list[str]:
    keys = list(to_jsonable_python(_with_base64(dict.fromkeys(mapping))))
    if len(keys) < len(mapping):
        raise Unstorable("two keys are the same in JSON, where every key is text")
    return keys


def _dump(value: Any, *, round_trip: bool = True, **mode: Any) -> Any:
    return ADAPTER.dump_python(value, by_alias=True, round_trip=round_trip, warnings=False, **mode)


def _is_binary(value: Any) -> bool:
    return isinstance(value, bytes | bytearray) and value.decode(errors="ignore").encode() != value


def _path_to_binary(value: Any) -> list[Any] | None:
    for name, part in parts.parts_of(value):
        if (path := _path_to_binary(part)) is not None:
            return [name, *path]
    return [] if _is_binary(value) else None


def _with_base64(value: Any) -> Any:
    if isinstance(value, dict):
        return {_with_base64(key): _with_base64(part) for key, part in value.items()}
    if isinstance(value, parts.SEQUENCES + parts.SETS):
        return tuple(map(_with_base64, value))
    return base64.urlsafe_b64encode(value).decode() if _is_binary(value) else value


def _put_back(data: Any, python: Any, put: Callable[[Any, Any], Any]) -> Any:
    """The JSON with `put(leaf, its JSON)` wherever the same value in Python has bytes or a secret."""
    if isinstance(python, bytes) or (isinstance(python, parts.SECRETS) and data == str(python)):
        return put(python, data)
    if isinstance(data, dict) and isinstance(python, dict) and len(data) == len(python):
        in_order = zip(data.items(), python.values(), strict=True)
        return {key: _put_back(part, python.get(key, other), put) for (key, part), other in in_order}
    if isinstance(python, parts.SETS) and any(isinstance(part, KEPT) for part in parts.within(python)):
        return [_put_back(to_jsonable_python(_with_base64(item)), item, put) for item in python]
    if isinstance(data, list) and isinstance(python, parts.SEQUENCES) and len(data) == len(python):
        return [_put_back(*pair, put) for pair in zip(data, python, strict=True)]
    return data


def _check_nothing_lost(value: Any) -> bool:
    """Returns whether the value holds bytes or a secret."""
    if isinstance(value, float) and not math.isfinite(value):
        raise Unstorable(f"JSON has no {value}")
    if type(value) in parts.SCALARS:
        return False
    if isinstance(value, Iterator):
        raise Unstorable(f"a {type(value).__name__} can be read only once")
    if isinstance(value, dict) and any(type(key) is not str for key in value):
        keys_as_text(value)
    holds_kept = isinstance(value, KEPT)
    for name, part in parts.parts_of(value):
        try:
            holds_kept |= not parts.is_excluded(type(value), name) and _check_nothing_lost(part)
        except Unstorable as error:
            raise error.inside(name) from None
    return holds_kept
