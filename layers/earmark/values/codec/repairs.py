"""Applies a mark to what a value's JSON decodes to, which gives the value. `marks` has the format.

A mark names classes. Only those that the declared type has at that position are ever built, and those of
their subclasses that the app has already defined: a mark imports nothing.
"""

import copy
import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime, time
from functools import partial
from typing import Any

from pydantic import BaseModel

from earmark.values.codec import dates, marks, parts, renames, shapes
from earmark.values.codec.marks import MISSING, Mark
from earmark.values.codec.mistakes import Unfit
from earmark.values.codec.parts import COLLECTIONS, SEQUENCES
from earmark.values.codec.shapes import Shape


def replaces(mark: Mark) -> bool:
    """Whether the mark gives the whole value, so that its JSON need not be decoded."""
    return not isinstance(mark, dict) or "is" in mark or "json" in mark


class Repairer:
    def __init__(self, allows_moved: bool) -> None:
        self.allows_moved = allows_moved
        """Whether a class is still found by its bare name once it has moved to another module."""
        self.passed_over: set[str] = set()
        """The fields that a mark has, and their class has lost since."""
        self._subclasses: dict[tuple[str, Shape], type | None] = {}

    def apply(self, mark: Mark, decoded: Any, shape: Shape) -> Any:
        if not isinstance(mark, dict):
            return mark
        if not mark:
            return decoded
        if "is" in mark:
            decoded = self._build(mark, shape)
        elif "json" in mark:
            return mark["json"]
        elif "member" in mark and parts.is_record(decoded):
            decoded = self._as_member(mark["member"], decoded, shape)
        if parts.is_record(decoded):
            record = self._with_fields(mark, decoded, shape)
            if "json" in mark and type(record) not in shape.records:
                _check_subclass(record, mark["json"])
            return record
        if "zone" in mark and isinstance(decoded, datetime | time):
            return dates.in_zone(decoded, mark["zone"])
        return self._with_items(mark["parts"], decoded, shape) if "parts" in mark else decoded

    def _build(self, mark: Mark, shape: Shape) -> Any:
        if "items" in mark:
            return self._collection(
                self._class(mark, [*shape.named_tuples, *COLLECTIONS]), mark["items"], shape
            )
        record = self._find(mark["is"], shape.records) or self._subclass(mark["is"], shape)
        if "fields" in mark:
            return self._from_fields(record or self._class(mark, ()), mark["fields"], shape)
        if record:
            return shapes.adapter_of(record).validate_json(json.dumps(mark["json"]))
        # The last of a class is the one that no validator has changed again.
        allowed = [marks.self_described(), shape] if shape.loose else [shape]
        leaves = {type(leaf): leaf for each in allowed for leaf in marks.leaves(mark["json"], each)}
        return leaves[self._class(mark, leaves)]

    def _from_fields(self, cls: type, stored: dict[str, Mark], shape: Shape) -> Any:
        shape = shape if cls in shape.records else shapes.of_class(cls)
        declared = shape.fields(shape.records[cls])
        named = {_present_name(name, declared): mark for name, mark in stored.items()}
        fields = {name: self.apply(mark, MISSING, shape.field(cls, name)) for name, mark in named.items()}
        if absent := [name for name, field in declared.items() if field.required and name not in fields]:
            raise Unfit(f"{absent[0]}: Field required")
        self.passed_over |= fields.keys() - declared.keys()
        return _construct(cls, fields)

    def _subclass(self, label: str, shape: Shape) -> type | None:
        if (label, shape) not in self._subclasses:
            defined = (cls for base in shape.records for cls in _subclasses(base))
            self._subclasses[label, shape] = self._find(label, defined)
        return self._subclasses[label, shape]

    def _collection(self, cls: Any, items: list[Mark], shape: Shape) -> Any:
        if issubclass(cls, dict):
            keys = [self.apply(key, MISSING, shape.keys) for key in items[::2]]
            pairs = zip(keys, items[1::2], strict=True)
            entries = {key: self.apply(part, MISSING, shape.entry(key)) for key, part in pairs}
            return shape.converted(entries) if cls is defaultdict else cls(entries)
        return parts.sequence(cls, [self.apply(item, MISSING, shape.item(n)) for n, item in enumerate(items)])

    def _as_member(self, label: str, decoded: Any, shape: Shape) -> Any:
        """If the union has changed so that the JSON now decodes to another member, read it as the old one."""
        cls = self._find(label, shape.records)
        if cls is None or cls is type(decoded):
            return decoded
        text = shapes.adapter_of(type(decoded)).dump_json(
            decoded, by_alias=True, round_trip=True, exclude_unset=True
        )
        return shapes.adapter_of(cls).validate_json(text)

    def _with_fields(self, mark: Mark, decoded: Any, shape: Shape) -> Any:
        """A field that the class has lost since is passed over. It copies, as a default may be shared."""
        record, cls = copy.copy(decoded), type(decoded)
        found = parts.fields_of(record, cls)
        takes_any = parts.is_model(record) and record.model_extra is not None
        for name, part in mark.get("parts", {}).items():
            if name not in found and cls in shape.records:
                name = _present_name(name, shape.fields(shape.records[cls]))
            if name in found or takes_any:
                value = self.apply(part, found.get(name, MISSING), shape.field(cls, name))
                parts.set_field(record, name, value)
            else:
                self.passed_over.add(name)
        if parts.is_model(record):
            record.model_fields_set.update(mark.get("set", ()))
            record.model_fields_set.difference_update(mark.get("unset", ()))
        return record

    def _with_items(self, inner: dict[str, Mark], decoded: Any, shape: Shape) -> Any:
        if isinstance(decoded, dict):
            by_key, entries = all(type(key) is str for key in decoded), copy.copy(decoded)
            for index, (key, part) in enumerate(decoded.items()):
                entries[key] = self.apply(
                    inner.get(key if by_key else str(index), {}), part, shape.entry(key)
                )
            return entries
        if not isinstance(decoded, SEQUENCES):
            return decoded
        items = [self.apply(inner.get(str(n), {}), item, shape.item(n)) for n, item in enumerate(decoded)]
        return parts.sequence(type(decoded), items)

    def _class(self, mark: Mark, classes: Iterable[type]) -> type:
        if cls := self._find(mark["is"], classes):
            return cls
        raise Unfit(
            f"it is a {_bare(mark['is'])}, which the type no longer allows. "
            "If that is a subclass of the declared type, import its module with the app."
        )

    def _find(self, label: str, classes: Iterable[type]) -> type | None:
        by_label = {marks.label(cls): cls for cls in classes}
        moved = [cls for other, cls in by_label.items() if self.allows_moved and _bare(other) == _bare(label)]
        return by_label.get(label) or (moved[0] if len(moved) == 1 else None)


def _subclasses(cls: type) -> Iterator[type]:
    """Older ones first, so that of two with one name the later is found."""
    direct: list[type] = type.__subclasses__(cls)
    for subclass in direct:
        yield subclass
        yield from _subclasses(subclass)


def _check_subclass(record: Any, data: Any) -> None:
    """Its own fields are only in the mark, where the check of the whole value does not see them."""
    options: dict[str, Any] = {"mode": "json", "by_alias": True, "round_trip": True, "warnings": False}
    cls: Any = type(record)
    dump = partial(shapes.adapter_of(cls).dump_python, record, **options)
    renames.check(data, record, shapes.of_class(cls), dump, {})


def _present_name(name: str, fields: dict[str, shapes.Field]) -> str:
    """A renamed field is found by its alias."""
    renamed = (field.name for field in fields.values() if [name] in field.read_from)
    return name if name in fields else next(renamed, name)


def _bare(label: str) -> str:
    return label.rpartition(":")[2].rpartition("<locals>.")[2]


def _construct(cls: Any, fields: dict[str, Any]) -> Any:
    """A record from values that were validated when it was first made."""
    if issubclass(cls, BaseModel):
        return cls.model_construct(**fields)
    record = object.__new__(cls)
    for field in dataclasses.fields(cls):
        default = field.default_factory if callable(field.default_factory) else lambda f=field: f.default
        object.__setattr__(record, field.name, fields[field.name] if field.name in fields else default())
    return record
