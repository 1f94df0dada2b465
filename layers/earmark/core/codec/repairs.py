"""Applies a mark to what a value's JSON decodes to, which gives the value. `marks` has the format.

A mark names classes, and only those that the declared type has at that position are ever built.
"""

import copy
import dataclasses
import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from pydantic import BaseModel

from earmark.core.codec import marks, shapes
from earmark.core.codec.marks import COLLECTIONS, MISSING, SEQUENCES, Mark
from earmark.core.codec.shapes import Shape


class Outdated(Exception):
    """The mark does not fit the type as it is declared now."""


def replaces(mark: Mark) -> bool:
    """Whether the mark gives the whole value, so that its JSON need not be decoded."""
    return not isinstance(mark, dict) or "is" in mark or "json" in mark


class Repairer:
    def __init__(self, allows_moved: bool) -> None:
        self.allows_moved = allows_moved
        """Whether a class is still found by its bare name once it has moved to another module."""

    def apply(self, mark: Mark, decoded: Any, shape: Shape) -> Any:
        if not isinstance(mark, dict):
            return mark
        if "is" in mark:
            decoded = self._build(mark, shape)
        elif "json" in mark:
            return mark["json"]
        elif "member" in mark and marks.is_record(decoded):
            decoded = self._as_member(mark["member"], decoded, shape)
        if marks.is_record(decoded):
            return self._with_fields(mark, decoded, shape)
        return self._with_items(mark["parts"], decoded, shape) if "parts" in mark else decoded

    def _build(self, mark: Mark, shape: Shape) -> Any:
        if "items" in mark:
            return self._collection(
                self._class(mark, [*shape.named_tuples, *COLLECTIONS]), mark["items"], shape
            )
        if "fields" in mark:
            cls = self._class(mark, shape.records)
            parts = mark["fields"].items()
            fields = {name: self.apply(part, MISSING, shape.field(cls, name)) for name, part in parts}
            if absent := [
                n for n, f in shape.fields(shape.records[cls]).items() if f.required and n not in fields
            ]:
                raise Outdated(f"{absent[0]}: Field required")
            return _construct(cls, fields)
        if record := self._find(mark["is"], shape.records):
            return shapes.adapter_of(record).validate_json(json.dumps(mark["json"]))
        # The last of a class is the one that no validator has changed again.
        leaves = {type(leaf): leaf for leaf in marks.leaves(mark["json"], shape)}
        return leaves[self._class(mark, leaves)]

    def _collection(self, cls: Any, items: list[Mark], shape: Shape) -> Any:
        if issubclass(cls, dict):
            keys = [self.apply(key, MISSING, shape.keys) for key in items[::2]]
            pairs = zip(keys, items[1::2], strict=True)
            entries = {key: self.apply(part, MISSING, shape.entry(key)) for key, part in pairs}
            return shape.converted(entries) if cls is defaultdict else cls(entries)
        return marks.sequence(cls, [self.apply(item, MISSING, shape.item(n)) for n, item in enumerate(items)])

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
        found = marks.fields_of(record, cls)
        extra = record.model_extra if isinstance(record, BaseModel) else None
        for name, part in mark.get("parts", {}).items():
            if name in found or extra is not None:
                value = self.apply(part, found.get(name, MISSING), shape.field(cls, name))
                if extra is not None and name not in vars(record):
                    extra[name] = value
                else:
                    object.__setattr__(record, name, value)
        if isinstance(record, BaseModel):
            record.model_fields_set.update(mark.get("set", ()))
            record.model_fields_set.difference_update(mark.get("unset", ()))
        return record

    def _with_items(self, parts: dict[str, Mark], decoded: Any, shape: Shape) -> Any:
        if isinstance(decoded, dict):
            by_key, entries = all(type(key) is str for key in decoded), copy.copy(decoded)
            for index, (key, part) in enumerate(decoded.items()):
                entries[key] = self.apply(
                    parts.get(key if by_key else str(index), {}), part, shape.entry(key)
                )
            return entries
        if not isinstance(decoded, SEQUENCES):
            return decoded
        items = [self.apply(parts.get(str(n), {}), item, shape.item(n)) for n, item in enumerate(decoded)]
        return marks.sequence(type(decoded), items)

    def _class(self, mark: Mark, classes: Iterable[type]) -> type:
        if cls := self._find(mark["is"], classes):
            return cls
        raise Outdated(f"it is a {_bare(mark['is'])}, which the type no longer allows")

    def _find(self, label: str, classes: Iterable[type]) -> type | None:
        by_label = {marks.label(cls): cls for cls in classes}
        moved = [cls for other, cls in by_label.items() if self.allows_moved and _bare(other) == _bare(label)]
        return by_label.get(label) or (moved[0] if len(moved) == 1 else None)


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
