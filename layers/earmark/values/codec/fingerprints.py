"""An argument as JSON that depends on what its caller gave, and on no default, clock or random value."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError, to_jsonable_python

from earmark.values import jsontext
from earmark.values.codec import parts, shapes, untyped
from earmark.values.codec.mistakes import Unstorable


def written(serializer: Any, value: Any) -> Any:
    """The value's JSON by field name."""

    def dump(**options: Any) -> Any:
        python = partial(
            serializer.to_python, value, by_alias=False, round_trip=True, warnings=False, **options
        )
        try:
            return python(mode="json")
        except (UnicodeDecodeError, PydanticSerializationError):  # Bytes that are not UTF-8.
            return to_jsonable_python(python(), bytes_mode="base64")

    try:
        return dump()
    except Exception:  # A default may be something that has no JSON form, such as a client.
        return dump(exclude_defaults=True)


def given(value: Any, data: Any, *, with_fixed_defaults: bool, only_declared: bool) -> Any:
    """Take the fields that the caller left out from `data`, the value's JSON by field name. Sort its sets.

    A dataclass does not know which fields it was given. One that equals a fixed default may be either,
    so it is kept or not as `with_fixed_defaults` says.
    """

    def of(part: Any, part_data: Any) -> Any:
        return given(part, part_data, with_fixed_defaults=with_fixed_defaults, only_declared=only_declared)

    if type(value) in parts.SCALARS:
        return data
    if isinstance(value, Iterator):
        raise Unstorable("an iterator can be read only once, so pass a list")
    if parts.is_root_model(value):
        return of(value.root, data)
    if isinstance(data, dict) and parts.is_record(value):
        fields = parts.fields_of(value, type(value))
        if not only_declared and len(fields) > len(data):
            with suppress(Exception):  # What has no JSON form cannot be compared.
                data = written(shapes.adapter_of(type(value)).serializer, value) | data
        found = {name: of(fields.get(name), part) for name, part in data.items()}
        return {
            name: part for name, part in found.items() if _was_given(value, name, part, with_fixed_defaults)
        }
    if isinstance(data, dict) and isinstance(value, dict) and len(value) > len(data) and not only_declared:
        return {key: of(value.get(key), part) for key, part in (_extra_keys(value, data) | data).items()}
    if isinstance(data, dict) and isinstance(value, Mapping) and len(value) == len(data):
        in_order = zip(data.items(), value.values(), strict=True)
        return {key: of(value.get(key, item), part) for (key, part), item in in_order}
    if isinstance(data, list) and isinstance(value, parts.SEQUENCES + parts.SETS) and len(value) == len(data):
        items = [of(*pair) for pair in zip(value, data, strict=True)]
        return sorted(items, key=jsontext.digest) if isinstance(value, parts.SETS) else items
    return data


def sort_sets(data: Any, shape: Any) -> Any:
    """Sort the lists in `data` that are sets in `shape`: their order differs between processes."""
    if isinstance(data, list) and isinstance(shape, set | frozenset):
        return sorted(data, key=jsontext.digest)
    if isinstance(data, list) and isinstance(shape, list | tuple) and len(data) == len(shape):
        return [sort_sets(*pair) for pair in zip(data, shape, strict=True)]
    if isinstance(data, dict) and isinstance(shape, Mapping):
        shapes = {str(key): value for key, value in shape.items()}
        return {key: sort_sets(value, shapes.get(key)) for key, value in data.items()}
    return data


def _extra_keys(value: dict[Any, Any], data: dict[str, Any]) -> dict[str, Any]:
    """The JSON of the entries that a TypedDict does not declare, where they have any."""
    found = {}
    for key in value.keys() - data.keys():
        with suppress(Exception):
            found[str(key)] = written(untyped.ADAPTER.serializer, value[key])
    return found


def _was_given(record: Any, name: str, fingerprint: Any, with_fixed_defaults: bool) -> bool:
    field = getattr(type(record), "__pydantic_fields__", {}).get(name)
    if not isinstance(record, BaseModel):
        field = field or next((field for field in dataclasses.fields(record) if field.name == name), None)
    if field is None or (isinstance(record, BaseModel) and name in record.model_fields_set):
        return True
    factory = field.default_factory if callable(field.default_factory) else None
    starts_empty = isinstance(factory, type) or (
        isinstance(field.default, list | dict | set) and not field.default
    )
    if starts_empty and isinstance(fingerprint, list | dict):
        return bool(fingerprint)  # It was filled in place.
    if isinstance(record, BaseModel) or factory or getattr(field, "init", True) not in (True, None):
        return False
    with suppress(Exception):
        return with_fixed_defaults or bool(getattr(record, name) != field.default)
    return True
