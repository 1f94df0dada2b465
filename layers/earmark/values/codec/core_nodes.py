"""Reads the nodes of pydantic's core schema."""

from collections.abc import Iterator
from typing import Any

Schema = Any
"""One node of a core schema."""


def is_pydantics(function: Any) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    return module.partition(".")[0] == "pydantic"


def alias_paths(alias: Any) -> list[list[str | int]]:
    return [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]


def nodes_of(tree: Any, *, within_records: bool = True) -> Iterator[Schema]:
    pending = [tree]
    while pending:
        if isinstance(node := pending.pop(), list | tuple):
            pending += node
        elif isinstance(node, dict) and (within_records or "ref" not in node):
            yield node
            pending += node.values()


def traits(node: Schema) -> Iterator[str]:
    if node.get("serialization_exclude") is True:
        yield "excluded"
    if isinstance(node.get("type"), str):
        yield node["type"]
        if "validation_alias" in node:
            yield "alias"
        if "serialization_alias" in node:
            yield "written-alias"
    if node.get("type") == "json-or-python":  # The schema of Secret[T] does not name its class.
        writer = node.get("serialization", {}).get("function")
        if is_pydantics(writer) and "secret" in getattr(writer, "__qualname__", "").lower():
            yield "secret"
    if node.get("extra_fields_behavior") == "allow":
        yield "extra"
