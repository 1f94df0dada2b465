"""Finds where a value differs from what its JSON decodes to, and writes that down as a mark.

A mark is JSON. `repairs` applies one. `{}` means that nothing differs, a scalar stands for itself, and
an object has some of these keys:

| Key            | Meaning                                                                              |
|----------------|--------------------------------------------------------------------------------------|
| `is`           | Replace the value with one of this class, made from `json`, `items` or `fields`.      |
| `json`         | With `is`, the JSON that the class reads. Alone, the value itself.                    |
| `items`        | A mark for each item of a new collection. A mapping has two each: key, then value.    |
| `fields`       | A mark for each field of a new record that cannot be read from JSON.                  |
| `zone`         | The name of a datetime's or a time's zone, and its `fold`.                            |
| `member`       | The union's member. It is what the JSON decodes to today, but the union may change.   |
| `members`      | With `items`: the set is what its JSON decodes to, and they only name its members.    |
| `parts`        | Marks for the fields, keys or indexes that differ.                                    |
| `set`, `unset` | The corrections to a model's `model_fields_set`.                                      |
"""

import json
import math
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any

from pydantic import PydanticUserError, Secret, SecretBytes, SecretStr
from pydantic_core import to_json

from earmark.values.codec import dates, parts, shapes, untyped
from earmark.values.codec.mistakes import Unstorable
from earmark.values.codec.parts import COLLECTIONS, SCALARS, SECRETS, SEQUENCES, SETS
from earmark.values.codec.shapes import Shape

Mark = Any

MISSING: Any = object()
"""Stands for the decoded value where there is none."""

_NODE_TYPES = {list: "list", tuple: "tuple", set: "set", frozenset: "frozenset"}


def difference(value: Any, decoded: Any, shape: Shape) -> Mark:
    """The mark that turns `decoded` into `value`. With MISSING, it describes the whole value."""
    if type(value) is type(decoded) and type(value) in SCALARS and value == decoded:
        return {}
    if not shape.loose:
        cls = _kept_class(value, shape)
        if cls is not type(decoded) and type(value) is not type(decoded):
            value = value if _is_declared_record(value, shape) else shape.converted(value)
        return _as_member(value, decoded, shape)
    if not shape.is_any and _may_be_member(value, shape):
        with suppress(Unstorable):
            return _as_member(value, decoded, shape)
    return _as_untyped(value, decoded, shape)


def _as_member(value: Any, decoded: Any, shape: Shape) -> Mark:
    if isinstance(value, COLLECTIONS) and not parts.is_record(value):
        return _collection(value, decoded, _kept_class(value, shape), shape)
    if parts.is_record(value):
        return _record(value, decoded, _kept_class(value, shape), shape)
    return _leaf(value, decoded, shape)


def _as_untyped(value: Any, decoded: Any, shape: Shape) -> Mark:
    made_by_validator = type(value) is type(decoded) and not isinstance(value, (*SCALARS, list, dict))
    if made_by_validator or (shape.is_any and parts.equal(value, decoded)):
        return {}
    kept = untyped.kept(value)
    if isinstance(kept, untyped.KEPT):
        return _leaf(kept, decoded, self_described())
    if parts.same(kept, decoded):
        return {}
    if any(isinstance(part, untyped.KEPT) for part in parts.within(kept)):
        return _collection(kept, decoded if shape.is_any else MISSING, type(kept), shapes.of_class(Any))
    return {"json": kept}


def _record(value: Any, decoded: Any, cls: type, shape: Shape) -> Mark:
    if type(decoded) in (cls, type(value)):
        member = {"member": label(type(decoded))} if shape.has_rival_records else {}
        return _fields(value, decoded, shape) | member
    if not _is_declared_record(value, shape):
        raise Unstorable(f"a {cls.__name__} is not of the declared type")
    try:
        if cls not in shape.records:
            shapes.of_class(cls)
    except PydanticUserError:
        raise Unstorable(f"a {cls.__name__} has a field that pydantic cannot turn into JSON") from None
    try:
        adapter = shapes.adapter_of(cls)
        text = adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
        decoded = adapter.validate_json(text)
    except Exception:
        fields = _field_marks(value, {}, cls, shape)
        unset = sorted(fields.keys() - value.model_fields_set) if parts.is_model(value) else []
        return {"is": label(cls), "fields": fields} | ({"unset": unset} if unset else {})
    return {"is": label(cls), "json": json.loads(text)} | _fields(value, decoded, shape)


def _fields(value: Any, decoded: Any, shape: Shape) -> dict[str, Any]:
    cls = type(decoded)
    found = _field_marks(value, parts.fields_of(decoded, cls), cls, shape)
    mark = _with_parts(found)
    if parts.is_model(value) and value.model_fields_set != decoded.model_fields_set:
        explicit = value.model_fields_set & parts.fields_of(value, cls).keys()
        mark["set"] = sorted(explicit - decoded.model_fields_set)
        mark["unset"] = sorted(decoded.model_fields_set - explicit)
    return {key: entry for key, entry in mark.items() if entry}


def _field_marks(value: Any, decoded: dict[str, Any], cls: type, shape: Shape) -> dict[str, Mark]:
    found = {}
    for name, part in parts.fields_of(value, cls).items():
        try:
            found[name] = _part(name, part, decoded.get(name, MISSING), shape.field(cls, name))
        except Unstorable:
            # Such as a client or a lock, which the model itself says to leave out.
            if not parts.is_excluded(cls, name):
                raise
    return found


def _collection(value: Any, decoded: Any, cls: type, shape: Shape) -> Mark:
    if isinstance(value, dict) and shape.keys.is_any and any(type(key) is not str for key in value):
        value = dict(zip(untyped.keys_as_text(value), value.values(), strict=True))
    same_class = type(decoded) is cls
    if same_class and len(decoded) == len(value):
        if isinstance(value, SEQUENCES):
            pairs = enumerate(zip(value, decoded, strict=True))
            return _with_parts({str(n): _part(n, a, b, shape.item(n)) for n, (a, b) in pairs})
        if isinstance(value, dict) and (entries := _entries(value, decoded, shape)) is not None:
            return _with_parts(entries)
    items = _items(value, shape)
    hashed = items if isinstance(value, SETS) else items[::2] if isinstance(value, dict) else []
    if any(
        isinstance(mark, dict) and mark.keys() == {"json"} and isinstance(mark["json"], list | dict)
        for mark in hashed
    ):
        raise Unstorable("a key or a set's item would come back as a list or a dict")
    if same_class and isinstance(value, SETS):
        as_decoded = _items(decoded, shape)
        if sorted(map(json.dumps, items)) == sorted(map(json.dumps, as_decoded)):
            return (
                {"is": label(cls), "items": items, "members": True}
                if lacks_member({}, decoded, shape)
                else {}
            )
    return {"is": label(cls), "items": items}


def _entries(value: Any, decoded: Any, shape: Shape) -> dict[str, Mark] | None:
    """The marks for a mapping's values, by key if that is text and else by index. None if keys differ."""
    if all(type(key) is str for key in [*value, *decoded]):
        if value.keys() != decoded.keys():
            return None
        return {key: _part(key, part, decoded[key], shape.entry(key)) for key, part in value.items()}
    pairs = list(zip(value, decoded, strict=True))
    if any(_part(key, key, other, shape.keys) != {} for key, other in pairs):
        return None
    return {
        str(index): _part(key, value[key], decoded[other], shape.entry(key))
        for index, (key, other) in enumerate(pairs)
    }


def _items(value: Any, shape: Shape) -> list[Mark]:
    if not isinstance(value, dict):
        return [_part(index, item, MISSING, shape.item(index)) for index, item in enumerate(value)]
    entries = (((key, shape.keys), (part, shape.entry(key))) for key, part in value.items())
    return [_part(entry[0][0], part, MISSING, at) for entry in entries for part, at in entry]


def _leaf(value: Any, decoded: Any, shape: Shape) -> Mark:
    if isinstance(value, datetime | time):
        mark = _plain_leaf(value, decoded, shape)
        zone = dates.zone_of(value)
        in_zone = not mark and zone == dates.zone_of(decoded)
        return mark | {"zone": zone} if zone and not in_zone else mark
    return _plain_leaf(value, decoded, shape)


def _plain_leaf(value: Any, decoded: Any, shape: Shape) -> Mark:
    if type(decoded) is type(value) and _equal(value, decoded):
        return {}
    if type(value) in SCALARS and (not isinstance(value, float) or math.isfinite(value)):
        return value
    kept = [
        (data, leaf)
        for data in _spellings(value, shape)
        for leaf in leaves(data, shape)
        if isinstance(value, type(leaf)) and _equal(value, leaf)
    ]
    if not kept:
        back = "" if decoded is MISSING else f", and would come back as another {type(decoded).__name__}"
        raise Unstorable(f"a {type(value).__name__} has no exact JSON form{back}")
    # A subclass is narrowed to the declared class, unless it is itself declared.
    data, leaf = max(kept, key=lambda pair: len(type(pair[1]).__mro__))
    if type(leaf) is type(decoded) and _equal(leaf, decoded):
        return {}
    return {"is": label(type(leaf)), "json": data}


def _spellings(value: Any, shape: Shape) -> Iterator[Any]:
    """A leaf as JSON, in pydantic's usual way and then in each way that the declared type has."""
    plain = value.get_secret_value() if isinstance(value, SECRETS) else value
    with suppress(Exception):
        yield json.loads(to_json(plain, bytes_mode="base64", inf_nan_mode="strings"))
    for node in shape.layers:
        if "serialization" in node:
            with suppress(Exception):
                yield json.loads(shape.serializer(node).to_json(value, round_trip=True, warnings=False))


def _equal(value: Any, other: Any) -> bool:
    if isinstance(value, SECRETS):
        return parts.equal(value.get_secret_value(), other.get_secret_value())
    if isinstance(value, datetime | time):  # The same instant and offset, once a mark has given it its zone.
        comparable = type(other) in (datetime, time, type(value))
        return comparable and value.isoformat() == dates.in_zone(other, dates.zone_of(value)).isoformat()
    if isinstance(value, Decimal):
        return str(value) == str(other)
    incomparable = not isinstance(value, Enum) and not any(
        "__eq__" in vars(c) for c in type(value).__mro__[:-1]
    )
    try:
        return incomparable or bool(value == other)
    except Exception:  # As an array's comparison does. The app's own serializer is then trusted.
        return True


def _part(name: object, value: Any, decoded: Any, shape: Shape) -> Mark:
    try:
        return difference(value, decoded, shape)
    except Unstorable as error:
        raise error.inside(name) from None


def changes_value(mark: Mark) -> bool:
    """Whether a mark does more than name a union's member."""
    if not isinstance(mark, dict):
        return True
    if mark.keys() & {"is", "json", "zone", "set", "unset"}:
        return "members" not in mark
    return any(map(changes_value, mark.get("parts", {}).values()))


def lacks_member(mark: Mark, decoded: Any, shape: Shape) -> bool:
    """Whether pydantic guessed a record's class and the mark names none, as if the union is new."""
    if shape.is_any or not isinstance(mark, dict) or "is" in mark or "json" in mark:
        return False
    inner, cls = mark.get("parts", {}), type(decoded)
    if cls in shape.records:
        if shape.has_rival_records and "member" not in mark:
            return True
        stored = getattr(decoded, "__pydantic_fields_set__", None)  # A new field's default was never stored.
        for name, part in parts.fields_of(decoded, cls).items():
            may_hold_one = type(part) not in SCALARS and (stored is None or name in stored)
            if may_hold_one and lacks_member(inner.get(name, {}), part, shape.field(cls, name)):
                return True
    elif isinstance(decoded, dict):
        by_key = all(type(key) is str for key in decoded)
        for index, (key, part) in enumerate(decoded.items()):
            if lacks_member(inner.get(key if by_key else str(index), {}), part, shape.entry(key)):
                return True
    elif isinstance(decoded, SEQUENCES + SETS):
        for index, item in enumerate(decoded):
            if type(item) not in SCALARS and lacks_member(inner.get(str(index), {}), item, shape.item(index)):
                return True
    return False


def unstorable_at(mark: Mark) -> Unstorable:
    """The error for the first difference that a mark records."""
    inner = mark.get("parts", {}) if isinstance(mark, dict) and "is" not in mark else {}
    name = next((name for name, part in inner.items() if changes_value(part)), None)
    return (
        Unstorable("it would come back changed") if name is None else unstorable_at(inner[name]).inside(name)
    )


def label(cls: type) -> str:
    return cls.__name__ if cls.__module__ == "builtins" else f"{cls.__module__}:{cls.__qualname__}"


@cache
def self_described() -> Shape:
    """The classes that a mark may name where any type is allowed."""
    return shapes.of_class(bytes | SecretStr | SecretBytes | Secret[Any] | datetime)


def leaves(data: Any, shape: Shape) -> Iterator[Any]:
    """What each of the shape's types makes of some JSON, with its validators and without."""
    text = json.dumps(data)
    for node in shape.layers:
        with suppress(Exception):
            yield shape.validator(node).validate_json(text)


def _kept_class(value: Any, shape: Shape) -> type:
    """The class that the value comes back as: a record's own, and the nearest known one of a collection."""
    cls = type(value)
    if cls in shape.records or cls in SCALARS or cls in (list, dict):
        return cls
    if not parts.is_record(value):
        return next((base for base in cls.__mro__ if base in (*shape.named_tuples, *COLLECTIONS)), cls)
    # Box[int] is made when that expression first runs, which another process may never do.
    return getattr(cls, "__pydantic_generic_metadata__", {}).get("origin") or cls


def _is_declared_record(value: Any, shape: Shape) -> bool:
    return any(cls in shape.records for cls in type(value).__mro__)


def _may_be_member(value: Any, shape: Shape) -> bool:
    """Whether a union with Any has another member for values of this kind."""
    if parts.is_record(value):
        return _is_declared_record(value, shape)
    types = {member["type"] for member in shape.members}
    if isinstance(value, dict):
        return "typed-dict" in types or any("values_schema" in member for member in shape.members)
    if isinstance(value, COLLECTIONS):
        own = next((name for cls, name in _NODE_TYPES.items() if isinstance(value, cls)), "deque")
        return bool(types & {own, "generator"}) or type(value) in shape.named_tuples or shape.is_sequence
    return True


def _with_parts(found: dict[str, Mark]) -> dict[str, Any]:
    differing = {name: mark for name, mark in found.items() if mark != {}}
    return {"parts": differing} if differing else {}
