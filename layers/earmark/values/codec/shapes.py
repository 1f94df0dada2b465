"""What a declared type allows at each position in a value, read from pydantic's core schema."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import CoreConfig, SchemaSerializer, SchemaValidator, core_schema, to_json

from earmark.values.codec.core_nodes import Schema, alias_paths, is_pydantics, nodes_of, traits

_ANY: Schema = {"type": "any"}
_RESHAPING = ("function-before", "function-wrap")
_WRAPPERS = (*_RESHAPING, "function-after", "default", "custom-error", "json", "definitions")
_RECORDS = ("model", "dataclass")
_NAMED_TUPLES = ("named-tuple", "call")
_ITEMS = ("list", "tuple", "set", "frozenset", "deque", "generator")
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
        self._schemas, self.definitions = list(schemas) or [_ANY], definitions
        self._cache: dict[object, Any] = {}

    @classmethod
    def of(cls, adapter: TypeAdapter[Any]) -> "Shape":
        schema: Schema = adapter.core_schema
        definitions = schema["definitions"] if schema["type"] == "definitions" else []
        return cls([schema["schema"] if definitions else schema], {node["ref"]: node for node in definitions})

    @property
    def schema(self) -> Schema:
        """Of the shape of a whole type."""
        return self._schemas[0]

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
    def is_any(self) -> bool:
        """Whether it is loose, and has no other member."""
        return all(member["type"] == "any" for member in self.members)

    @cached_property
    def has_validator(self) -> bool:
        """Of the app's, and other than a record's own, which is the one with a `ref`."""
        nodes = [node for node in self.layers if node["type"].startswith("function-") and "ref" not in node]
        return not all(is_pydantics(node["function"]["function"]) for node in nodes)

    @cached_property
    def takes_items(self) -> bool:
        return any(member["type"] in _ITEMS + _NAMED_TUPLES for member in self.members)

    @cached_property
    def is_sequence(self) -> bool:
        """Whether a member takes more than lists, though it is one in the schema: a Sequence, say."""
        wrapped = any(node["type"] in ("json-or-python", "lax-or-strict") for node in self.layers)
        return wrapped and any(member["type"] == "list" for member in self.members)

    @cached_property
    def takes_objects(self) -> bool:
        """Whether it may take an instance of a class that the schema does not describe."""
        opaque = ("is-instance", "function-plain", "json-or-python", *_RESHAPING)
        return any(node["type"] in opaque for node in self.layers)

    @cached_property
    def takes_any_key(self) -> bool:
        return self.loose or any("values_schema" in m or m["type"] == "dict" for m in self.members)

    @cached_property
    def keys_read(self) -> set[str | int]:
        """The keys of a JSON object at which some member looks for a field."""
        return {
            path[0] for m in self.members for field in self.fields(m).values() for path in field.read_from
        }

    @cached_property
    def tags(self) -> dict[str | int, list[str]]:
        """The texts that a lone record or TypedDict allows at each key where it has a Literal."""
        (member, *others), found = self.members, {}
        inner = self._shape([member["schema"]]).layers if member["type"] in _RECORDS else []
        if (
            others
            or member.get("custom_init")
            or any(node["type"] in _RESHAPING for node in self.layers + inner)
        ):
            return {}
        for field in self.fields(member).values():
            node = field.schema["schema"] if field.schema["type"] == "default" else field.schema
            plain = len(field.read_from) == len(field.read_from[0]) == 1 and "on_error" not in field.schema
            if plain and node["type"] == "literal" and all(type(text) is str for text in node["expected"]):
                found[field.read_from[0][0]] = node["expected"]
        return found

    @cached_property
    def misnamed(self) -> list[Field]:
        """The fields that are written under a key at which no member looks."""
        fields = [field for member in self.members for field in self.fields(member).values()]
        return [field for field in fields if field.written_as not in self.keys_read]

    @cached_property
    def looks_at_other_fields(self) -> bool:
        """Whether a validator in it may ask for the other fields of the record that this position is in."""
        nodes = nodes_of(self._schemas, within_records=False)
        return any(node.get("type") == "with-info" for node in nodes)

    @cached_property
    def records(self) -> dict[type, Schema]:
        """The models and dataclasses among the members."""
        return {member["cls"]: member for member in self.members if member["type"] in _RECORDS}

    @cached_property
    def named_tuples(self) -> list[type]:
        return [m.get("cls") or m["function"] for m in self.members if m["type"] in _NAMED_TUPLES]

    @cached_property
    def has_union(self) -> bool:
        """Whether pydantic guesses the member. It does not where there is a discriminator."""
        return any(node["type"] == "union" for node in self.layers)

    @cached_property
    def has_rival_records(self) -> bool:
        """Whether pydantic guesses between records here, so that a mark names the member."""
        return len(self.records) > 1 and self.has_union

    @cached_property
    def holds_rival_records(self) -> bool:
        """The same at any depth."""
        unions = (node for node in self._every_node if node.get("type") == "union")
        return any(self.only(union).has_rival_records for union in unions)

    @cached_property
    def takes_secret(self) -> bool:
        return any("secret" in traits(node) for node in self.layers)

    @cached_property
    def node_types(self) -> set[str]:
        """The types of all nodes at any depth, so that a walk with nothing to find can be skipped."""
        return {name for node in self._every_node for name in traits(node)}

    @cached_property
    def former_names(self) -> set[str | int]:
        """Every key, at any depth, that a field is read from by an alias."""
        aliases = (node["validation_alias"] for node in self._every_node if "alias" in traits(node))
        return {key for alias in aliases for path in alias_paths(alias) for key in path[:1]}

    @cached_property
    def field_names(self) -> list[str]:
        """Of all records and TypedDicts, at any depth. A name is there once for each that has it."""
        owners = {
            node.get("ref") or node.get("model_name") or node.get("dataclass_name"): node["fields"]
            for node in self._every_node
            if node.get("type") in ("model-fields", "dataclass-args", "typed-dict")
        }
        return sorted(
            each if isinstance(each, str) else each["name"] for fields in owners.values() for each in fields
        )

    @cached_property
    def excluded_names(self) -> set[str]:
        """Of the fields, at any depth, that are read and not written."""
        owners = (node for node in self._every_node if node.get("type") in ("model-fields", "dataclass-args"))
        named = (
            pair
            for fields in (owner["fields"] for owner in owners)
            for pair in (fields.items() if isinstance(fields, dict) else [(f["name"], f) for f in fields])
        )
        return {name for name, node in named if "excluded" in traits(node)}

    @cached_property
    def _every_node(self) -> list[Schema]:
        return list(nodes_of([self._schemas, list(self.definitions.values())]))

    def fields(self, member: Schema) -> dict[str, Field]:
        key = ("fields", id(member))
        if key not in self._cache:
            by_name = member.get("config", {}).get("validate_by_name", False)
            self._cache[key] = {name: _field(name, node, by_name) for name, node in self._field_nodes(member)}
        return self._cache[key]  # type: ignore[no-any-return]

    def field(self, cls: type, name: str) -> "Shape":
        """The shape of a record's field, or of an extra one."""
        if (cls, name) in self._cache:
            return self._cache[cls, name]  # type: ignore[no-any-return]
        if cls not in self.records:
            return of_class(cls).field(cls, name)
        if field := self.fields(self.records[cls]).get(name):
            return self._cache.setdefault((cls, name), self._shape([field.schema]))  # type: ignore[no-any-return]
        return self._shape(self._extras(self.records[cls]))

    def declared_field(self, cls: type, name: str) -> "Shape":
        """The same by the nearest base of `cls` that is a member. It builds no schema for another class."""
        base = cls if cls in self.records else next((c for c in cls.__mro__ if c in self.records), None)
        return self.field(base, name) if base else self._shape([])

    def item(self, index: int) -> "Shape":
        """The shape of an item of a list, tuple or set."""
        return self._items[index if index < len(self._items) else -1]

    @cached_property
    def _items(self) -> list["Shape"]:
        """By position. The last is for all later positions too."""
        tuples = [m.get("items_schema", ()) for m in self.members if m["type"] == "tuple"]
        named = [self.fields(m) for m in self.members if m["type"] in _NAMED_TUPLES]
        return [
            self._within(schema for member in self.members for schema in self._item_schemas(member, index))
            for index in range(1 + max(map(len, tuples + named), default=0))
        ]

    @cached_property
    def keys(self) -> "Shape":
        schemas = [member.get("keys_schema") for member in self.members]
        return self._within(schema for schema in schemas if schema)

    def entry(self, key: object) -> "Shape":
        """The shape of a mapping's value."""
        return self._entries.get(key) or self._entries[None]

    @cached_property
    def _entries(self) -> dict[object, "Shape"]:
        """By the keys that TypedDicts declare. None stands for any other."""
        typed_dicts = [member for member in self.members if member["type"] == "typed-dict"]
        values = [member["values_schema"] for member in self.members if "values_schema" in member]

        def schemas(member: Schema, key: Any) -> list[Schema]:
            field = self.fields(member).get(key)
            return [field.schema] if field else self._extras(member) or [_ANY]

        return {
            key: self._within([*values, *(each for member in typed_dicts for each in schemas(member, key))])
            for key in [None, *(key for member in typed_dicts for key in self.fields(member))]
        }

    @cached_property
    def in_json(self) -> "Shape":
        """The same with each RootModel replaced by its content, which is all that JSON shows of it."""
        roots = [member["schema"] for member in self.members if member.get("root_model")]
        others = [member for member in self.members if not member.get("root_model")]
        return self._shape(others + roots).in_json if roots else self

    def at_key(self, key: str) -> "Shape":
        """The shape of what a JSON object holds under `key`, whichever member the object turns out to be."""
        known = key if key in self._keys_found else None
        if ("at", known) not in self._cache:
            self._cache["at", known] = self._at_key(known)
        return self._cache["at", known]  # type: ignore[no-any-return]

    @cached_property
    def _keys_found(self) -> set[str | int]:
        return {path[0] for m in self.members for field in self.fields(m).values() for path in field.found_at}

    def _at_key(self, key: str | None) -> "Shape":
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

    def converted(self, value: Any) -> Any:
        """What validation here makes of a Python value, if that is of another class. Else the value.

        A dataclass checks nothing, so a field may hold what only fits as JSON, such as a UUID for a `str`.
        """
        results = []
        for schema in self._schemas + (self.members if self.has_union and not self.has_validator else []):
            with suppress(Exception):
                results.append(self.validator(schema).validate_python(value))
        if not results and not self.has_validator:
            with suppress(Exception):
                text = to_json(value, by_alias=True, round_trip=True)
                results.append(self.validator(self._schemas[0]).validate_json(text))
        fits = any(type(result) is type(value) or isinstance(result, Iterator) for result in results)
        return value if fits or not results else results[0]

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

    def _within(self, schemas: Iterable[Schema]) -> "Shape":
        """The shape of a collection's parts, which are loose if it is."""
        return self._shape([*schemas, _ANY] if self.loose else schemas)

    def _shape(self, schemas: Iterable[Schema]) -> "Shape":
        distinct = {id(schema): schema for schema in schemas}
        if (key := tuple(distinct)) not in self._cache:
            self._cache[key] = Shape(distinct.values(), self.definitions)
        return self._cache[key]  # type: ignore[no-any-return]

    def _inner(self, node: Schema) -> list[Schema]:
        match node["type"]:
            case "definition-ref":
                return [self.definitions[node["schema_ref"]]]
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
            schema = core_schema.definitions_schema(alone, list(self.definitions.values()))
            self._cache[build, id(node)] = build(schema, _EXACT)
        return self._cache[build, id(node)]


adapter_of: Callable[[Any], TypeAdapter[Any]] = lru_cache(256)(TypeAdapter)


@lru_cache(256)
def of_class(cls: Any) -> Shape:
    return Shape.of(adapter_of(cls))


def _field(name: str, node: Schema, by_name: bool) -> Field:
    paths = alias_paths(node.get("validation_alias") or name)
    return Field(
        name, node["schema"], [[name], *paths] if by_name else paths, node.get("serialization_alias") or name
    )
