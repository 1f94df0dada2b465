"""JSON from outside, read against a declared type: what validation alone would misread or reveal."""

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any, NamedTuple

from earmark.core import jsontext
from earmark.core.codec import marks, shapes
from earmark.core.codec.shapes import Shape

MASK = "**********"


class Ambiguous(Exception):
    """The JSON does not say which value was meant."""


class _Part(NamedTuple):
    key: Any
    """Where it is in the JSON."""
    place: Any
    """Where it is in the value."""
    value: Any
    data: Any
    shape: Shape


class _Tie(NamedTuple):
    name: str
    other_name: str
    is_complete: bool
    other_is_complete: bool


def prepared(data: Any, shape: Shape) -> Any:
    """The JSON as validation must be given it, for each number and field to arrive as it was sent."""
    return _rewritten(data, shape, _prepare) if shape.node_types & {"decimal", "alias"} else data


def masked(data: Any, shape: Shape, value: Any = None) -> Any:
    """The JSON with a mask wherever the type has a secret or an excluded field. It need not be valid.

    A validator may take a secret from anywhere in the JSON. Given the `value` that it made, each
    secret that the type does not lead to is looked for by its text.
    """
    if not shape.node_types & {"json-or-python", "excluded"}:
        return data
    shown = _rewritten(data, shape, _mask)
    untraced = set(_secrets(value)) - set(_hidden(data, shown)) - {""}
    return _without(shown, untraced | {json.dumps(text)[1:-1] for text in untraced}) if untraced else shown


def best_fit(value: Any, data: Any, shape: Shape, path: tuple[Any, ...] = ()) -> Any:
    """The value, with each tie between a union's records decided: pydantic would take the first of them.

    The one that is given all of its fields wins. If none is, or several are, the JSON is refused.
    """
    if not path and "union" not in shape.node_types:
        return value
    where = f"at {'.'.join(map(str, path))}, " if path else ""
    if isinstance(data, dict | list):
        for union in shape.smart_unions:
            value = _best_reading([value, *_rivals(value, data, union, shape)], data, shape, where)
    elif isinstance(value, Decimal) and isinstance(data, jsontext.Number) and _rounded(value, data):
        raise Ambiguous(f"{where}a number has more digits than the union keeps. Declare it as Decimal alone.")
    better = {}
    for part in _paired(value, data, shape):
        if (best := best_fit(part.value, part.data, part.shape, (*path, part.key))) is not part.value:
            better[part.place] = best
    return _with_parts(value, better) if better else value


def _rewritten(data: Any, shape: Shape, rewrite: Callable[[Any, Shape], Any]) -> Any:
    shape = shape.in_json
    if len(shape.members) == 1 and shape.loose:
        return data
    data = rewrite(data, shape)
    if isinstance(data, list):
        return [_rewritten(item, shape.item(index), rewrite) for index, item in enumerate(data)]
    if isinstance(data, dict):
        return {key: _rewritten(part, shape.at_key(key), rewrite) for key, part in data.items()}
    return data


def _prepare(data: Any, shape: Shape) -> Any:
    if isinstance(data, dict):
        return _with_readable_keys(data, shape)
    types = {member["type"] for member in shape.members}
    if isinstance(data, float) and "decimal" in types and not types & {"float", "str", "any"}:
        # pydantic reads a JSON number as a float first, and text digit by digit.
        digits = jsontext.digits(data)
        return data if str(shapes.adapter_of(Decimal).validate_json(digits)) == digits else digits
    return data


def _with_readable_keys(data: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Move a field from the key that its model writes to the one that it reads, where those differ."""
    fields = [field for member in shape.members for field in shape.fields(member).values()]
    read = {path[0] for field in fields for path in field.read_from}
    for field in fields:
        keys = [str(path[0]) for path in field.read_from if len(path) == 1]
        if (
            keys
            and field.written_as in data.keys() - read
            and not any(path[0] in data for path in field.read_from)
        ):
            data = {keys[0] if key == field.written_as else key: part for key, part in data.items()}
    return data


def _mask(data: Any, shape: Shape) -> Any:
    if isinstance(data, dict) and (excluded := shape.excluded_keys & data.keys()):
        data = data | {key: MASK for key in excluded if data[key] is not None}
    for node in shape.layers if data is not None else ():
        if node["type"] == "json-or-python" and "serialization" in node:
            choices = node["python_schema"].get("choices", ())
            if any(isinstance(choice, dict) and _is_secret(choice.get("cls")) for choice in choices):
                return MASK
            with suppress(Exception):  # The schema of Secret[T] does not name its class.
                if _is_secret(type(shape.validator(node).validate_json(jsontext.dump(data)))):
                    return MASK
    return data


def _secrets(value: Any, inside: bool = False) -> Iterator[str]:
    """The text of each secret in a value."""
    if isinstance(value, marks.SECRETS):
        yield from _secrets(value.get_secret_value(), inside=True)
    elif inside and isinstance(value, str | bytes | int):
        yield value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    for _, part in marks.parts_of(value):
        yield from _secrets(part, inside)


def _hidden(data: Any, shown: Any) -> Iterator[str]:
    """The text of all that `shown` has masked."""
    if shown == MASK:
        yield from _secrets(data, inside=True)
    for name, part in marks.parts_of(shown):
        yield from _hidden(data[name], part)


def _without(data: Any, secrets: set[str]) -> Any:
    if isinstance(data, dict):
        return {key: _without(part, secrets) for key, part in data.items()}
    if isinstance(data, list):
        return [_without(item, secrets) for item in data]
    return MASK if any(secret in str(data) for secret in secrets) else data


def _is_secret(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, marks.SECRETS)


def _rounded(value: Decimal, number: jsontext.Number) -> bool:
    return value == Decimal(repr(number)) != Decimal(number.text)


def _rivals(value: Any, data: Any, union: shapes.Schema, shape: Shape) -> list[Any]:
    """pydantic breaks a tie by the members' order, so the rivals are what it gives in other orders."""
    text = jsontext.dump(data)

    def read(first: int) -> Any:
        return shape.validator(shape.rotated(union, first)).validate_json(text)

    with suppress(Exception):
        readings = [read(first) for first in range(1, len(union["choices"]))]
        rivals = [other for other in readings if any(_ties(value, other, data, shape))]
        # The value may have come from another union that is allowed at this position.
        if rivals and not any(_ties(value, read(0), data, shape)):
            return rivals
    return []


def _best_reading(readings: list[Any], data: Any, shape: Shape, where: str) -> Any:
    def unbeaten_by(reading: Any) -> list[_Tie]:
        ties = (
            tie for other in readings if other is not reading for tie in _ties(reading, other, data, shape)
        )
        return [tie for tie in ties if tie.other_is_complete or not tie.is_complete]

    for reading in readings:
        if not unbeaten_by(reading):
            return reading
    ties = [tie for reading in readings for tie in unbeaten_by(reading)]
    tie = next((tie for tie in ties if tie.is_complete), ties[0])
    raise Ambiguous(
        f"{where}it fits {tie.name} and {tie.other_name} equally. Send a field that only one of them has, "
        "or give the union a discriminator."
    )


def _ties(value: Any, other: Any, data: Any, shape: Shape) -> Iterator[_Tie]:
    """Each place at which two readings of the JSON have different records."""
    if not (marks.is_record(value) or marks.is_record(other)):
        for a, b in zip(_paired(value, data, shape), _paired(other, data, shape), strict=False):
            yield from _ties(a.value, b.value, a.data, a.shape)
    elif marks.is_record(value) and marks.is_record(other) and type(value) is not type(other):
        names = type(value).__name__, type(other).__name__
        yield _Tie(*names, _is_complete(value, data, shape), _is_complete(other, data, shape))


def _is_complete(record: Any, data: Any, shape: Shape) -> bool:
    """Whether the JSON gave every field. That is a better fit than one that needs defaults."""
    return len(list(_paired(record, data, shape))) == len(marks.fields_of(record, type(record)))


def _paired(value: Any, data: Any, shape: Shape) -> Iterator[_Part]:
    """Each part of a value that can be traced to its JSON."""
    member = shape.records.get(type(value))
    if shape.reshapes(member):
        return
    if marks.is_root_model(value) and member:
        yield _Part("root", "root", value.root, data, shape.field(type(value), "root"))
    elif isinstance(data, dict) and member:
        for name, field in shape.fields(member).items():
            if keys := [path[0] for path in field.read_from if len(path) == 1 and path[0] in data]:
                part = getattr(value, name, None)
                yield _Part(keys[0], name, part, data[keys[0]], shape.field(type(value), name))
    elif isinstance(data, dict) and isinstance(value, dict):
        keys = list(value) if value.keys() <= data.keys() else list(data)
        for key, (own_key, part) in zip(keys, value.items(), strict=False):
            yield _Part(key, own_key, part, data[key], shape.entry(own_key))
    elif isinstance(data, list) and isinstance(value, marks.SEQUENCES) and len(value) == len(data):
        for index, (item, item_data) in enumerate(zip(value, data, strict=True)):
            yield _Part(index, index, item, item_data, shape.item(index))


def _with_parts(value: Any, parts: dict[Any, Any]) -> Any:
    if isinstance(value, marks.SEQUENCES):
        return marks.sequence(type(value), [parts.get(index, item) for index, item in enumerate(value)])
    changed = copy.copy(value)
    for place, part in parts.items():
        if isinstance(changed, dict):
            changed[place] = part
        else:
            object.__setattr__(changed, place, part)
    return changed
