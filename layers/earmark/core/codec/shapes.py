"""What a declared type allows at each position in a value, read from pydantic's core schema."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import CoreConfig, SchemaSerializer, SchemaValidator, core_schema, to_json

Schema = Any
"""One node of a core schema."""

_ANY: Schema = {"type": "any"}
_RESHAPING = ("function-before", "function-wrap")
_WRAPPERS = (*_RESHAPING, "function-after", "default", "custom-error", "json", "definitions")
_RECORDS = ("model", "dataclass")
_NAMED_TUPLES = ("named-tuple", "call")
_EXACT = CoreConfig(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="strings")


class Field(NamedTuple):
    """A field of a model, dataclass, TypedDict or named tuple."""

    name: str
    schema: Schema
    read_from: list[list[str | int]]
    """The paths in JSON at which validation looks for it."""
    written_as: str

    @property
    def found_at(self) -> list[list[str | int]]:
        """Every path at which JSON may have it."""
        return [*self.read_from, [self.written_as], [self.name]]

    @property
    def required(self) -> bool:
        return bool(self.schema["type"] != "default")


class Shape:
    """The types that may stand at one position. A union is taken apart into its members."""

    def __init__(self, schemas: Iterable[Schema], definitions: Mapping[str, Schema]) -> None:
        self._schemas, self._definitions = list(schemas) or [_ANY], definitions
        self._cache: dict[object, Any] = {}

    @classmethod
    def of(cls, adapter: TypeAdapter[Any]) -> "Shape":
        schema: Schema = adapter.core_schema
        definitions = schema["definitions"] if schema["type"] == "definitions" else []
        return cls([schema["schema"] if definitions else schema], {node["ref"]: node for node in definitions})

    @cached_property
    def layers(self) -> list[Schema]:
        """Every node on the way to the members, outermost first: unions, validators and defaults too."""
        found: dict[int, Schema] = {}
        pending = self._schemas[::-1]
        while pending:
            if id(node := pending.pop()) not in found:
                found[id(node)] = node
                pending += self._inner(node)[::-1]
        return list(found.values())

    @cached_property
    def members(self) -> list[Schema]:
        return [node for node in self.layers if not self._inner(node)]

    @cached_property
    def loose(self) -> bool:
        """Whether it takes anything, as Any does and the items of a bare list."""
        return any(member["type"] == "any" for member in self.members)

    @cached_property
    def has_validator(self) -> bool:
        return any(node["type"].startswith("function-") for node in self.layers)

    @cached_property
    def records(self) -> dict[type, Schema]:
        """The models and dataclasses among the members."""
        return {member["cls"]: member for member in self.members if member["type"] in _RECORDS}

    @cached_property
    def named_tuples(self) -> list[type]:
        return [m.get("cls") or m["function"] for m in self.members if m["type"] in _NAMED_TUPLES]

    @cached_property
    def smart_unions(self) -> list[Schema]:
        """The unions whose member pydantic guesses, where no validator of the app's has a say before it."""
        unions = []
        for node in self.layers:
            if node["type"] in _RESHAPING:
                break
            if node["type"] == "union" and node.get("mode", "smart") == "smart":
                unions.append(node)
        return unions

    @cached_property
    def node_types(self) -> set[str]:
        """The types of all nodes at any depth, so that a walk with nothing to find can be skipped."""
        return {
            name for node in _nodes([self._schemas, list(self._definitions.values())]) for name in _tags(node)
        }

    def reshapes(self, member: Schema | None) -> bool:
        """Whether a validator sees the JSON first, so that the value's parts need not match the JSON's."""
        inner = self._shape([member["schema"]]).layers if member else []
        return any(node["type"] in _RESHAPING for node in self.layers + inner)

    def fields(self, member: Schema) -> dict[str, Field]:
        key = ("fields", id(member))
        if key not in self._cache:
            by_name = member.get("config", {}).get("validate_by_name", False)
            self._cache[key] = {name: _field(name, node, by_name) for name, node in self._field_nodes(member)}
        return self._cache[key]  # type: ignore[no-any-return]

    def field(self, cls: type, name: str) -> "Shape":
        """The shape of a record's field, or of an extra one."""
        if cls not in self.records:
            return of_class(cls).field(cls, name)
        field = self.fields(self.records[cls]).get(name)
        return self._shape([field.schema] if field else self._extras(self.records[cls]))

    def item(self, index: int) -> "Shape":
        """The shape of an item of a list, tuple or set."""
        return self._shape(schema for member in self.members for schema in self._item_schemas(member, index))

    @cached_property
    def keys(self) -> "Shape":
        schemas = [member.get("keys_schema") for member in self.members]
        return self._shape(schema for schema in schemas if schema)

    def entry(self, key: object) -> "Shape":
        """The shape of a mapping's value."""
        schemas = []
        for member in self.members:
            if member["type"] == "typed-dict":
                field = self.fields(member).get(key) if isinstance(key, str) else None
                schemas += [field.schema] if field else self._extras(member)
            elif "values_schema" in member:
                schemas.append(member["values_schema"])
        return self._shape(schemas)

    @cached_property
    def in_json(self) -> "Shape":
        """The same with each RootModel replaced by its content, which is all that JSON shows of it."""
        roots = [member["schema"] for member in self.members if member.get("root_model")]
        others = [member for member in self.members if not member.get("root_model")]
        return self._shape(others + roots).in_json if roots else self

    def at_key(self, key: str) -> "Shape":
        """The shape of what a JSON object holds under `key`, whichever member the object turns out to be."""
        schemas = [member["values_schema"] for member in self.members if "values_schema" in member]
        for member in self.members:
            declared = [
                self._nested(field.schema, path[1:])
                for field in self.fields(member).values()
                for path in field.found_at
                if path[0] == key
            ]
            schemas += declared or self._extras(member)
        return self._shape(schemas)

    @cached_property
    def excluded_keys(self) -> set[str | int]:
        """The keys of a JSON object that may hold a field which its record excludes."""
        return {
            path[0]
            for member in self.members
            for name, node in self._field_nodes(member)
            if node.get("serialization_exclude")
            for path in self.fields(member)[name].found_at
        }

    def only(self, member: Schema) -> "Shape":
        return self._shape([member])

    def validator(self, node: Schema) -> SchemaValidator:
        """For one node alone. It takes bytes in base64."""
        return self._built(SchemaValidator, node)  # type: ignore[no-any-return]

    def serializer(self, node: Schema) -> SchemaSerializer:
        return self._built(SchemaSerializer, node)  # type: ignore[no-any-return]

    def rotated(self, union: Schema, first: int) -> Schema:
        """The union with another of its members first."""
        choices = union["choices"][first:] + union["choices"][:first]
        return self._cache.setdefault(("rotated", id(union), first), union | {"choices": choices})

    def converted(self, value: Any) -> Any:
        """What validation here makes of a Python value, if that is of another class. Else the value.

        A dataclass checks nothing, so a field may hold what only fits as JSON, such as a UUID for a `str`.
        """
        results = []
        for schema in self._schemas + (self.members if self.smart_unions and not self.has_validator else []):
            with suppress(Exception):
                results.append(self.validator(schema).validate_python(value))
        if not results and not self.has_validator:
            with suppress(Exception):
                text = to_json(value, by_alias=True, round_trip=True)
                results.append(self.validator(self._schemas[0]).validate_json(text))
        usable = [result for result in results if not isinstance(result, Iterator)]
        return value if not usable or type(value) in map(type, usable) else usable[0]

    def unstorable(self, seen: frozenset[int] = frozenset()) -> str | None:
        """A class that every value here must contain, and that has no JSON form."""
        causes = []
        for member in self.members:
            if member["type"] in ("is-instance", "is-subclass", "callable"):
                causes.append(getattr(member.get("cls"), "__name__", "Callable"))
            elif id(member) in seen:
                return None
            else:
                required = [field.schema for field in self.fields(member).values() if field.required]
                inside = (self._shape([schema]).unstorable(seen | {id(member)}) for schema in required)
                causes.append(next(filter(None, inside), None))
        handled = any(node["type"] in _RESHAPING or "serialization" in node for node in self.layers)
        return None if handled or not all(causes) else causes[0]

    def _shape(self, schemas: Iterable[Schema]) -> "Shape":
        distinct = {id(schema): schema for schema in schemas}
        if (key := tuple(distinct)) not in self._cache:
            self._cache[key] = Shape(distinct.values(), self._definitions)
        return self._cache[key]  # type: ignore[no-any-return]

    def _inner(self, node: Schema) -> list[Schema]:
        match node["type"]:
            case "definition-ref":
                return [self._definitions[node["schema_ref"]]]
            case "union":
                return [choice if isinstance(choice, dict) else choice[0] for choice in node["choices"]]
            case "tagged-union":
                return list(node["choices"].values())
            case "nullable":
                return [node["schema"], {"type": "none"}]
            case "lax-or-strict":
                return [node["lax_schema"]]
            case "json-or-python":
                return [node["json_schema"]]
            case "chain":
                return list(node["steps"])
        return [node.get("schema") or _ANY] if node["type"] in _WRAPPERS else []

    def _body(self, member: Schema) -> Schema:
        """The node that lists a member's fields."""
        if member["type"] == "call":  # A named tuple, before pydantic had a node for it.
            return {"fields": member["arguments_schema"].get("arguments_schema", [])}
        return self._shape([member["schema"]]).members[0] if member["type"] in _RECORDS else member

    def _field_nodes(self, member: Schema) -> Iterable[tuple[str, Schema]]:
        if member.get("root_model"):
            return [("root", member)]
        fields = self._body(member).get("fields", {})
        if isinstance(fields, dict):
            return fields.items()
        return [(field["name"], field) for field in fields if not field.get("init_only")]

    def _extras(self, member: Schema) -> list[Schema]:
        return [schema] if (schema := self._body(member).get("extras_schema")) else []

    def _item_schemas(self, member: Schema, index: int) -> list[Schema]:
        if member["type"] in _NAMED_TUPLES:
            return [field.schema for field in self.fields(member).values()][index : index + 1]
        items = member.get("items_schema")
        if not isinstance(items, list):
            return [items] if items else []
        repeated = member.get("variadic_item_index")
        return items[index : index + 1] if repeated is None or index < repeated else items[repeated:]

    def _nested(self, schema: Schema, path: list[str | int]) -> Schema:
        """A schema for JSON that holds `schema` at the end of `path`."""
        nested = schema
        for step in reversed(path):
            as_object = {"type": "typed-dict", "fields": {step: {"schema": nested}}}
            nested = as_object if isinstance(step, str) else {"type": "list", "items_schema": nested}
        return self._cache.setdefault(("nested", id(schema), *path), nested)

    def _built(self, build: Any, node: Schema) -> Any:
        if (build, id(node)) not in self._cache:
            alone = {key: value for key, value in node.items() if key != "ref"}
            schema = core_schema.definitions_schema(alone, list(self._definitions.values()))
            self._cache[build, id(node)] = build(schema, _EXACT)
        return self._cache[build, id(node)]


adapter_of: Callable[[Any], TypeAdapter[Any]] = lru_cache(256)(TypeAdapter)


@lru_cache(256)
def of_class(cls: type) -> Shape:
    return Shape.of(adapter_of(cls))


def _field(name: str, node: Schema, by_name: bool) -> Field:
    alias = node.get("validation_alias") or name
    paths: Any = [[alias]] if isinstance(alias, str) else alias if isinstance(alias[0], list) else [alias]
    return Field(
        name, node["schema"], [[name], *paths] if by_name else paths, node.get("serialization_alias") or name
    )


def _nodes(tree: Any) -> Iterator[Schema]:
    if isinstance(tree, dict):
        yield tree
    if isinstance(tree, dict | list | tuple):
        for branch in tree.values() if isinstance(tree, dict) else tree:
            yield from _nodes(branch)


def _tags(node: Schema) -> Iterator[str]:
    if node.get("serialization_exclude") is True:
        yield "excluded"
    if isinstance(node.get("type"), str):
        yield node["type"]
    if "validation_alias" in node or "serialization_alias" in node:
        yield "alias"
