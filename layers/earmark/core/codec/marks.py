"""Finds where a value differs from what its JSON decodes to, and writes that down as a mark.

A mark is JSON. `repairs` applies one. `{}` means that nothing differs, a scalar stands for itself, and
an object has some of these keys:

| Key            | Meaning                                                                              |
|----------------|--------------------------------------------------------------------------------------|
| `is`           | Replace the value with one of this class, made from `json`, `items` or `fields`.      |
| `json`         | With `is`, the JSON that the class reads. Alone, the value itself.                    |
| `items`        | A mark for each item of a new collection. A mapping has two each: key, then value.    |
| `fields`       | A mark for each field of a new record that cannot be read from JSON.                  |
| `member`       | The union's member. It is what the JSON decodes to today, but the union may change.   |
| `parts`        | Marks for the fields, keys or indexes that differ.                                    |
| `set`, `unset` | The corrections to a model's `model_fields_set`.                                      |
"""

import dataclasses
import json
import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from earmark.core.codec import shapes
from earmark.core.codec.shapes import Shape

Mark = Any

MISSING: Any = object()
"""Stands for the decoded value where there is none."""
SECRETS = (SecretStr, SecretBytes, Secret)
SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)
COLLECTIONS: tuple[type, ...] = (*SEQUENCES, *SETS, dict, OrderedDict, Counter, defaultdict)

_SCALARS = (str, int, bool, float, type(None))


class Unstorable(Exception):
    """A part of a value that no mark can bring back."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []

    def inside(self, name: object) -> "Unstorable":
        self.path.insert(0, str(name))
        return self


class Marker:
    def __init__(self, keeps_secrets: bool) -> None:
        self.keeps_secrets = keeps_secrets
        """If not, a secret comes back masked."""

    def difference(self, value: Any, decoded: Any, shape: Shape) -> Mark:
        """The mark that turns `decoded` into `value`. With MISSING, it describes the whole value."""
        if type(value) is type(decoded) and type(value) in _SCALARS and value == decoded:
            return {}
        if shape.loose:
            return _as_json(value, decoded)
        if isinstance(value, Iterator) and decoded is not MISSING:
            return {}
        if isinstance(decoded, Iterator):  # As pydantic reads an Iterable. Only a list can be repaired.
            changed = changes_value(self.difference(value, list(decoded), shape))
            return self.difference(value, MISSING, shape) if changed else {}
        cls = _declared_class(value, shape)
        if cls is not type(decoded) and type(value) is not type(decoded):
            value = value if cls in shape.records else shape.converted(value)
            cls = _declared_class(value, shape)
        if is_record(value):
            return self._record(value, decoded, cls, shape)
        if isinstance(value, COLLECTIONS):
            return self._collection(value, decoded, cls, shape)
        return self._leaf(value, decoded, shape)

    def _record(self, value: Any, decoded: Any, cls: type, shape: Shape) -> Mark:
        if type(decoded) in (cls, type(value)):
            ambiguous = len(shape.records) > 1 and shape.smart_unions
            return self._fields(value, decoded, shape) | (
                {"member": label(type(decoded))} if ambiguous else {}
            )
        if cls not in shape.records:
            raise Unstorable(f"a {cls.__name__} is not of the declared type")
        try:
            adapter = shapes.adapter_of(cls)
            text = adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
            decoded = adapter.validate_json(text)
        except Exception:
            fields = {
                name: self._part(name, part, MISSING, shape.field(cls, name))
                for name, part in fields_of(value, cls).items()
            }
            unset = sorted(fields.keys() - value.model_fields_set) if isinstance(value, BaseModel) else []
            return {"is": label(cls), "fields": fields} | ({"unset": unset} if unset else {})
        return {"is": label(cls), "json": json.loads(text)} | self._fields(value, decoded, shape)

    def _fields(self, value: Any, decoded: Any, shape: Shape) -> dict[str, Any]:
        cls, parts = type(decoded), {}
        given, found = fields_of(value, cls), fields_of(decoded, cls)
        for name, part in given.items():
            try:
                parts[name] = self._part(name, part, found.get(name, MISSING), shape.field(cls, name))
            except Unstorable:
                # Such as a client or a lock, which the model itself says to leave out.
                if not getattr(getattr(cls, "__pydantic_fields__", {}).get(name), "exclude", False):
                    raise
        mark = _with_parts(parts)
        if isinstance(value, BaseModel):
            explicit = value.model_fields_set & given.keys()
            mark["set"] = sorted(explicit - decoded.model_fields_set)
            mark["unset"] = sorted(decoded.model_fields_set - explicit)
        return {key: entry for key, entry in mark.items() if entry}

    def _collection(self, value: Any, decoded: Any, cls: type, shape: Shape) -> Mark:
        if isinstance(value, dict) and shape.keys.loose:
            value = dict(zip(_json_keys(value), value.values(), strict=True))
        same_class = type(decoded) is cls
        if same_class and len(decoded) == len(value):
            if isinstance(value, SEQUENCES):
                pairs = enumerate(zip(value, decoded, strict=True))
                return _with_parts({str(n): self._part(n, a, b, shape.item(n)) for n, (a, b) in pairs})
            if isinstance(value, dict) and (parts := self._entries(value, decoded, shape)) is not None:
                return _with_parts(parts)
        items = self._items(value, shape)
        if same_class and isinstance(value, SETS):
            as_decoded = self._items(decoded, shape)
            if sorted(map(json.dumps, items)) == sorted(map(json.dumps, as_decoded)):
                return {}
        return {"is": label(cls), "items": items}

    def _entries(self, value: Any, decoded: Any, shape: Shape) -> dict[str, Mark] | None:
        """The marks for a mapping's values, by key if that is text and else by index. None if keys differ."""
        if all(type(key) is str for key in [*value, *decoded]):
            if value.keys() != decoded.keys():
                return None
            return {key: self._part(key, part, decoded[key], shape.entry(key)) for key, part in value.items()}
        pairs = list(zip(value, decoded, strict=True))
        if any(self._part(key, key, other, shape.keys) != {} for key, other in pairs):
            return None
        return {
            str(index): self._part(key, value[key], decoded[other], shape.entry(key))
            for index, (key, other) in enumerate(pairs)
        }

    def _items(self, value: Any, shape: Shape) -> list[Mark]:
        if not isinstance(value, dict):
            return [self._part(index, item, MISSING, shape.item(index)) for index, item in enumerate(value)]
        entries = (((key, shape.keys), (part, shape.entry(key))) for key, part in value.items())
        return [self._part(entry[0][0], part, MISSING, at) for entry in entries for part, at in entry]

    def _leaf(self, value: Any, decoded: Any, shape: Shape) -> Mark:
        if type(decoded) is type(value) and self._equal(value, decoded):
            return {}
        if type(value) in _SCALARS and (not isinstance(value, float) or math.isfinite(value)):
            return value
        kept = [
            (data, leaf)
            for data in self._spellings(value, shape)
            for leaf in leaves(data, shape)
            if isinstance(value, type(leaf)) and self._equal(value, leaf)
        ]
        if not kept:
            back = "" if decoded is MISSING else f", and would come back as another {type(decoded).__name__}"
            raise Unstorable(f"a {type(value).__name__} has no exact JSON form{back}")
        # A subclass is narrowed to the declared class, unless it is itself declared.
        data, leaf = max(kept, key=lambda pair: len(type(pair[1]).__mro__))
        if type(leaf) is type(decoded) and self._equal(leaf, decoded):
            return {}
        return {"is": label(type(leaf)), "json": data}

    def _spellings(self, value: Any, shape: Shape) -> Iterator[Any]:
        """A leaf as JSON, in pydantic's usual way and then in each way that the declared type has."""
        plain = value.get_secret_value() if self.keeps_secrets and isinstance(value, SECRETS) else value
        with suppress(Exception):
            yield json.loads(to_json(plain, bytes_mode="base64", inf_nan_mode="strings"))
        for node in shape.layers:
            if "serialization" in node:
                with suppress(Exception):
                    yield json.loads(shape.serializer(node).to_json(value, round_trip=True, warnings=False))

    def _equal(self, value: Any, other: Any) -> bool:
        if isinstance(value, SECRETS) and not self.keeps_secrets:
            return True
        if isinstance(value, datetime | time):  # The same instant and offset. The zone's name is not kept.
            return type(other) in (datetime, time, type(value)) and value.isoformat() == other.isoformat()
        if isinstance(value, Decimal):
            return str(value) == str(other)
        incomparable = not isinstance(value, Enum) and not any(
            "__eq__" in vars(c) for c in type(value).__mro__[:-1]
        )
        try:
            return incomparable or bool(value == other)
        except Exception:  # As an array's comparison does. The app's own serializer is then trusted.
            return True

    def _part(self, name: object, value: Any, decoded: Any, shape: Shape) -> Mark:
        try:
            return self.difference(value, decoded, shape)
        except Unstorable as error:
            raise error.inside(name) from None


def changes_value(mark: Mark, *, or_set_fields: bool = False) -> bool:
    """Whether a mark does more than name a union's member and, unless that counts, the unset fields."""
    if not isinstance(mark, dict) or mark.keys() & {"is", "json"}:
        return True
    inside = (changes_value(part, or_set_fields=or_set_fields) for part in mark.get("parts", {}).values())
    return (or_set_fields and bool(mark.keys() & {"set", "unset"})) or any(inside)


def unstorable_at(mark: Mark) -> Unstorable:
    """The error for the first difference that a mark records."""
    parts = mark.get("parts", {}) if isinstance(mark, dict) and "is" not in mark else {}
    name = next((name for name, part in parts.items() if changes_value(part, or_set_fields=True)), None)
    return (
        Unstorable("it would come back changed") if name is None else unstorable_at(parts[name]).inside(name)
    )


def label(cls: type) -> str:
    return cls.__name__ if cls.__module__ == "builtins" else f"{cls.__module__}:{cls.__qualname__}"


def sequence(cls: Any, items: list[Any]) -> Any:
    return cls(*items) if hasattr(cls, "_fields") else cls(items)


def equal(value: Any, other: Any) -> bool:
    with suppress(Exception):
        return bool(value == other)
    return False


def is_record(value: object) -> bool:
    return isinstance(value, BaseModel) or (dataclasses.is_dataclass(value) and not isinstance(value, type))


def is_root_model(value: object) -> bool:
    """Importing `RootModel` to ask this would build its validator in every cold start."""
    return isinstance(value, BaseModel) and value.__pydantic_root_model__


def fields_of(record: Any, cls: Any) -> dict[str, Any]:
    """A record's values, for the fields that `cls` declares and the extra ones that it allows."""
    if not issubclass(cls, BaseModel):
        return {f.name: getattr(record, f.name) for f in dataclasses.fields(cls) if hasattr(record, f.name)}
    extra = record.model_extra if cls.model_config.get("extra") == "allow" else None
    return {name: part for name, part in vars(record).items() if name in cls.model_fields} | (extra or {})


def leaves(data: Any, shape: Shape) -> Iterator[Any]:
    """What each of the shape's types makes of some JSON, with its validators and without."""
    text = json.dumps(data)
    for node in shape.layers:
        with suppress(Exception):
            yield shape.validator(node).validate_json(text)


def _declared_class(value: Any, shape: Shape) -> type:
    """The nearest of the value's classes that the declared type names."""
    known = [*shape.records] if is_record(value) else [*shape.named_tuples, *COLLECTIONS]
    return next((cls for cls in type(value).__mro__ if cls in known), type(value))


def _with_parts(parts: dict[str, Mark]) -> dict[str, Any]:
    differing = {name: mark for name, mark in parts.items() if mark != {}}
    return {"parts": differing} if differing else {}


def _as_json(value: Any, decoded: Any) -> Mark:
    """Where any type is allowed, a value comes back as its JSON. Only what JSON would lose is refused."""
    with suppress(Exception):
        made_by_validator = type(value) is type(decoded) and not isinstance(value, (*_SCALARS, list, dict))
        if made_by_validator or value == decoded:
            return {}
    _check_nothing_lost(value)
    if holds_iterator(value):  # Writing the JSON has used it up.
        if decoded is MISSING:
            raise Unstorable("an iterator can be read only once")
        return {}
    try:
        data = to_jsonable_python(value, by_alias=True, round_trip=True)
    except (PydanticSerializationError, UnicodeError):
        raise Unstorable(f"a {type(value).__name__} has no JSON form") from None
    return {} if data == decoded else {"json": data}


def _check_nothing_lost(value: Any) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise Unstorable(f"JSON has no {value}")
    if isinstance(value, dict):
        _json_keys(value)
    for name, part in parts_of(value):
        try:
            _check_nothing_lost(part)
        except Unstorable as error:
            raise error.inside(name) from None


def holds_iterator(value: Any) -> bool:
    return isinstance(value, Iterator) or any(holds_iterator(part) for _, part in parts_of(value))


def holds_binary(value: Any) -> bool:
    """Whether it has bytes that are not UTF-8, which JSON holds only in base64."""
    if isinstance(value, bytes):
        return value.decode(errors="ignore").encode() != value
    return any(holds_binary(part) for _, part in parts_of(value))


def parts_of(value: Any) -> Iterator[tuple[Any, Any]]:
    """The fields, entries or items of a value, each with its name."""
    if is_record(value):
        yield from fields_of(value, type(value)).items()
    elif isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, SEQUENCES + SETS):
        yield from enumerate(value)


def _json_keys(mapping: dict[Any, Any]) -> list[str]:
    keys = list(to_jsonable_python(dict.fromkeys(mapping)))
    if len(keys) < len(mapping):
        raise Unstorable("two keys are the same in JSON, where every key is text")
    return keys
