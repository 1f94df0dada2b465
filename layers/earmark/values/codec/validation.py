"""pydantic's validators for a declared type, corrected where they would lose or misread a value."""

from collections import deque
from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache, partial
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import PydanticKnownError, SchemaSerializer, SchemaValidator, core_schema

from earmark.values.codec import dates, parts, rewriting, shapes, unions
from earmark.values.codec.core_nodes import Schema
from earmark.values.codec.rewriting import Inside, Rule
from earmark.values.codec.shapes import Shape

_LARGE_BYTES = 16 * 1024
_LARGE_ITEMS = 2000
"""pydantic keeps every mistake that it finds. In a value larger than these it must stop at the first."""
_COLLECTIONS = {"list", "tuple", "set", "frozenset", "dict", "deque", "ordered-dict"}
_DATES = {"date", "datetime"}


class Validation:
    """Each validator is built when a value first needs it. Most values need only pydantic's own."""

    def __init__(self, adapter: TypeAdapter[Any], shape: Shape) -> None:
        self._shape = shape
        self._adapter = adapter
        self._is_lazy = "generator" in shape.node_types

    def of_stored(self, text: bytes) -> Any:
        """What stored JSON decodes to. Marks are relative to this, so it chooses members as pydantic does."""
        return self._plain.validate_json(text)

    def of_sent(self, text: bytes) -> Any:
        """JSON from outside."""
        types = self._shape.node_types
        needs_care = "union" in types or (types & _DATES and dates.may_hold_digits(text))
        if len(text) > _LARGE_BYTES:
            return (self._for_json if needs_care else self._eager).validate_json(text)
        value = self._plain.validate_json(text)  # Only this one lists the mistakes in every item.
        return self._for_json.validate_json(text) if needs_care else value

    def of_given(self, value: Any, items: int) -> Any:
        """A Python value without iterators. `items` says how large it is."""
        valid = (self._eager if items > _LARGE_ITEMS else self._plain).validate_python(self._own(value))
        if self._shape.node_types & {"union", "typed-dict", *_DATES} and not parts.same(value, valid):
            return self._for_python.validate_python(self._own(value))
        return valid

    def as_pydantic(self, value: Any) -> Any:
        """A Python value as pydantic alone validates it."""
        valid = self._adapter.validate_python(self._own(value))
        return list(valid) if isinstance(valid, Iterator) else valid

    def careful(self, *, keeps_keys: bool) -> SchemaValidator:
        return self._for_python if keeps_keys else self._for_json

    @cached_property
    def serializer(self) -> Any:
        """pydantic's own does not follow the type into a list that stands for an Iterable."""
        if not self._is_lazy:
            return self._adapter.serializer
        return SchemaSerializer(self._rewritten(self._shape.schema, None, _eager))

    @cached_property
    def _plain(self) -> Any:
        return self._eager if self._is_lazy else self._adapter.validator

    @cached_property
    def _eager(self) -> SchemaValidator:
        return self._built(self._shape.schema, None, _eager)

    @cached_property
    def _for_json(self) -> SchemaValidator:
        return self._built(self._shape.schema, None, self._careful)

    @cached_property
    def _for_python(self) -> SchemaValidator:
        return self._built(self._shape.schema, None, self._keeping_keys)

    def _own(self, value: Any) -> Any:
        may_be_changed = self._shape.node_types & {"function-before", "function-wrap", "function-plain"}
        return parts.copied(value) if may_be_changed else value

    def _careful(self, node: Schema, config: Any, inside: Inside, rule: Rule | None = None) -> Schema:
        plain = partial(self._built, config=config, rule=_eager)
        if node["type"] == "union" and "custom_error_type" not in node:
            if self._shape.only(node).looks_at_other_fields:  # A validator of its own would not see them.
                return self._rewritten(node, config, _eager)
            careful = partial(self._built, config=config, rule=rule or self._careful)
            return core_schema.with_info_plain_validator_function(
                unions.Chooser(node, self._shape, careful, plain)
            )
        if node.get("custom_init"):
            validator = partial(_for_init, node["cls"], keeps_keys=rule is not None)
            return inside(node) | {"cls": rewriting.initialised_with(node["cls"], validator)}
        if node["type"] in _DATES:
            return core_schema.with_info_plain_validator_function(partial(_date, node["type"], plain(node)))
        return _eager(node, config, inside)

    def _keeping_keys(self, node: Schema, config: Any, inside: Inside) -> Schema:
        """A dict is still a TypedDict if it has more keys, as a subclass's instance is of its base."""
        if node["type"] == "typed-dict" and node.get("extra_behavior") != "forbid":
            node = node | {"extra_behavior": "allow"}
        return self._careful(node, config, inside, self._keeping_keys)

    def _built(self, node: Schema, config: Any, rule: Rule) -> SchemaValidator:
        untitled: Any = {key: setting for key, setting in (config or {}).items() if key != "title"}
        return SchemaValidator(self._rewritten(node, config, rule), untitled)

    def _rewritten(self, node: Schema, config: Any, rule: Rule) -> Schema:
        return rewriting.rewritten(node, config, self._shape.definitions, rule)


@lru_cache(256)
def _for_init(cls: type, *, keeps_keys: bool) -> SchemaValidator:
    return Validation(shapes.adapter_of(cls), shapes.of_class(cls)).careful(keeps_keys=keeps_keys)


def _eager(node: Schema, config: Any, inside: Inside) -> Schema:
    """An Iterable is read at once, and a collection stops at its first item with a mistake."""
    node = inside(node)
    if node["type"] != "generator":
        return node | {"fail_fast": True} if node["type"] in _COLLECTIONS else node
    items = node | {"type": "list", "strict": False, "fail_fast": True}
    items.pop("ref", None)
    return core_schema.json_or_python_schema(
        items, core_schema.no_info_wrap_validator_function(_items, items)
    )


def _items(value: Any, validate: core_schema.ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(value, Iterable):
        raise PydanticKnownError("iterable_type")
    items = validate(list(value))
    return parts.sequence(type(value), items) if type(value) in (tuple, deque, set, frozenset) else items


def _date(node_type: str, validator: SchemaValidator, value: Any, info: core_schema.ValidationInfo) -> Any:
    dates.check_not_digits(value, node_type)
    return unions.reader(value, info.mode)(validator)
