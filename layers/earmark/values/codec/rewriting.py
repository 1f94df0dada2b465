"""A copy of a core schema with some of its nodes replaced."""

from abc import ABCMeta
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from earmark.values.codec.core_nodes import Schema

_INNER = (
    *("schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "extras_keys_schema"),
    *("lax_schema", "strict_schema", "json_schema", "python_schema", "arguments_schema", "return_schema"),
    *("var_args_schema", "var_kwargs_schema", "choices", "steps", "fields", "computed_fields"),
    "serialization",
)

Inside = Callable[[Schema], Schema]
"""Rewrites the nodes within a node."""
Rule = Callable[[Schema, Any, Inside], Schema]
"""Given a node and the config that applies to it, returns what stands in its place."""


def rewritten(root: Schema, config: Any, definitions: Mapping[str, Schema], rule: Rule) -> Schema:
    """It comes with the definitions that it uses, and no others."""
    wanted: list[str] = []

    def rewrite(node: Schema, config: Any) -> Schema:
        config = node.get("config", config)

        def each(part: Any) -> Any:
            if isinstance(part, list | tuple):
                return type(part)(map(each, part))
            return rewrite(part, config) if isinstance(part, dict) else part

        def inside(node: Schema) -> Schema:
            copy = dict(node)
            for key in node.keys() & _INNER:
                by_name = key in ("choices", "fields") and isinstance(node[key], dict)
                copy[key] = {n: each(part) for n, part in node[key].items()} if by_name else each(node[key])
            return copy

        if node.get("type") == "definition-ref":
            wanted.append(node["schema_ref"])
        elif node.get("custom_init"):  # Its own __init__ validates it: see `initialised_with`.
            return rule(node, config, inside)
        elif node.get("type") in ("model", "dataclass") and "__pydantic_validator__" in vars(node["cls"]):
            return inside(node) | {"cls": _stand_in(node["cls"])}
        return rule(node, config, inside) if "type" in node else inside(node)

    schema = {key: part for key, part in rewrite(root, config).items() if key != "ref"}
    used: dict[str, Schema] = {}
    while wanted:
        if (ref := wanted.pop()) not in used:
            used[ref] = rewrite(definitions[ref], config) | {"ref": ref}
    return core_schema.definitions_schema(schema, list(used.values())) if used else schema


def initialised_with(cls: Any, validator: Callable[[], SchemaValidator]) -> type:
    """A stand-in for a model that defines `__init__`, in which `super().__init__` uses another validator."""
    if type(cls).__call__ is not type.__call__:
        return cls  # type: ignore[no-any-return]

    def initialise(_: type, /, **given: Any) -> Any:
        model = cls.__new__(cls, **given)
        vars(model)["__pydantic_validator__"] = validator()  # BaseModel looks for it on the instance.
        model.__init__(**given)
        vars(model).pop("__pydantic_validator__", None)
        return model

    return _stand_in.__wrapped__(cls, type("Initialising", (ABCMeta,), {"__call__": initialise}))


@lru_cache(1024)
def _stand_in(cls: Any, metaclass: type[ABCMeta] = ABCMeta) -> type:
    """A class whose instances are those of `cls`.

    Given `cls` itself, pydantic would use the validator that it has built for it, and not read the schema.
    """
    stand_in = metaclass(cls.__name__, (), {"__new__": lambda _: cls.__new__(cls)})
    stand_in.register(cls)
    return stand_in
