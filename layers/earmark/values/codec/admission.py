"""JSON from outside, read against a declared type: what validation alone would misread or reveal."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from earmark.values import jsontext
from earmark.values.codec import parts, shapes
from earmark.values.codec.mistakes import Unfit
from earmark.values.codec.shapes import Shape

MASK = "**********"


def prepared(data: Any, shape: Shape) -> Any:
    """The JSON as validation must be given it, for each number and field to arrive as it was sent."""
    return (
        _rewritten(data, shape, _prepare)
        if shape.node_types & {"decimal", "alias", "written-alias"}
        else data
    )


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


def check_digits_kept(value: Any, data: Any, shape: Shape) -> None:
    """In a union with `float` or `str` a number is left as it is, so a Decimal gets a float's digits."""
    if "decimal" in shape.node_types:
        numbers = [part for part in parts.within(data) if isinstance(part, jsontext.Number)]
        rounded = {Decimal(repr(n)) for n in numbers if Decimal(repr(n)) != Decimal(n.text)}
        if rounded and any(type(part) is Decimal and part in rounded for part in parts.within(value)):
            raise Unfit("a number has more digits than the union keeps. Declare it as Decimal alone.")


def _rewritten(data: Any, shape: Shape, rewrite: Callable[[Any, Shape], Any]) -> Any:
    shape = shape.in_json
    if shape.is_any:
        return data
    if not (data := rewrite(data, shape)):
        return data
    if isinstance(data, list):
        return [_rewritten(item, shape.item(index), rewrite) for index, item in enumerate(data)]
    if isinstance(data, dict):
        return {key: _rewritten(part, shape.at_key(key), rewrite) for key, part in data.items()}
    return data


def _prepare(data: Any, shape: Shape) -> Any:
    if isinstance(data, dict):
        return _with_readable_keys(data, shape)
    types = {member["type"] for member in shape.members} if isinstance(data, float) else set()
    if "decimal" in types and not types & {"float", "str", "any"}:
        # pydantic reads a JSON number as a float first, and text digit by digit.
        digits = jsontext.digits(data)
        return data if str(shapes.adapter_of(Decimal).validate_json(digits)) == digits else digits
    return data


def _with_readable_keys(data: dict[str, Any], shape: Shape) -> dict[str, Any]:
    """Move a field from the key that its model writes to the one that it reads, where those differ."""
    for field in shape.misnamed:
        keys = [str(path[0]) for path in field.read_from if len(path) == 1]
        if keys and field.written_as in data and not any(path[0] in data for path in field.read_from):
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
    if isinstance(value, parts.SECRETS):
        yield from _secrets(value.get_secret_value(), inside=True)
    elif inside and isinstance(value, str | bytes | int):
        yield value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    for _, part in parts.parts_of(value):
        yield from _secrets(part, inside)


def _hidden(data: Any, shown: Any) -> Iterator[str]:
    """The text of all that `shown` has masked."""
    if shown == MASK:
        yield from _secrets(data, inside=True)
    for name, part in parts.parts_of(shown):
        yield from _hidden(data[name], part)


def _without(data: Any, secrets: set[str]) -> Any:
    if isinstance(data, dict):
        return {key: _without(part, secrets) for key, part in data.items()}
    if isinstance(data, list):
        return [_without(item, secrets) for item in data]
    return MASK if any(secret in str(data) for secret in secrets) else data


def _is_secret(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, parts.SECRETS)
