"""The attribute types that pynamodb lacks."""

from enum import StrEnum
from typing import Any, TypeVar, cast

from pynamodb.attributes import Attribute
from pynamodb.constants import MAP, NUMBER, STRING
from pynamodb.expressions.condition import size
from pynamodb.expressions.operand import Path
from pynamodb.expressions.update import Action

E = TypeVar("E", bound=StrEnum)
T = TypeVar("T")


class IntegerAttribute(Attribute[int]):
    attr_type = NUMBER

    def serialize(self, value: int) -> str:
        return str(int(value))

    def deserialize(self, value: str) -> int:
        return int(value)


class EnumAttribute(Attribute[E]):
    attr_type = STRING

    def __init__(self, enum: type[E], **options: Any) -> None:
        super().__init__(**options)
        self._enum = enum

    def serialize(self, value: E) -> str:
        return str(value)

    def deserialize(self, value: str) -> E:
        return self._enum(value)


class EntriesAttribute(Attribute[dict[str, str]]):
    """A map of texts, whose entries are written and tested one by one."""

    attr_type = MAP

    def serialize(self, value: dict[str, str]) -> dict[str, Any]:
        return {key: {STRING: text} for key, text in value.items()}

    def deserialize(self, value: dict[str, Any]) -> dict[str, str]:
        return {key: value[key][STRING] for key in sorted(value)}

    def entry(self, key: str) -> Path:
        return Path([self.attr_name, key])

    def count(self) -> Any:
        return size(self)  # type: ignore[no-untyped-call]


def optional(attribute: Attribute[T]) -> Attribute[T | None]:
    """Let a row lack this attribute. Unlike pynamodb's `null=True`, it tells the type checker too."""
    attribute.null = True
    return cast("Attribute[T | None]", attribute)


def assign(attribute: Attribute[Any], value: object) -> Action:
    """Set an attribute, or remove it for None: a stored NULL would still count as existing."""
    return attribute.remove() if value is None else attribute.set(value)
