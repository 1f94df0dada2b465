"""A value as it is stored and passed on: its JSON, and marks for what JSON does not say."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from earmark.values.jsontext import Number


@dataclass(frozen=True)
class Encoded:
    """A value has those of these marks that it needs, and most results need none.

    | Mark        | Holds                                                                           |
    |-------------|---------------------------------------------------------------------------------|
    | `value`     | How to make the value from what its JSON decodes to. See `marks`.               |
    | `unmatched` | The keys in which the JSON differs from what its type writes. See `renames`.    |
    | `fields`    | The number and checksum of the type's fields, if JSON may leave one out.        |
    | `sent`      | The whole value by its own classes, for an event's receiver that has them too.  |
    | `untyped`   | An event's bytes and secrets, for any other receiver.                           |
    | `digits`    | The numbers of an event from outside, where a float does not keep their digits. |
    | `shown`     | Where people see other JSON: computed fields added, and secrets masked.         |
    """

    json: Any
    marks: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def received(cls, data: Any) -> "Encoded":
        """JSON from outside that must be stored before its type is known."""
        spelled = _spelled(data)
        return cls(data, {} if spelled == data else {"digits": _patch(data, spelled)})

    @property
    def with_digits(self) -> Any:
        return _patched(self.json, self.marks["digits"], Number) if "digits" in self.marks else self.json

    @property
    def shown(self) -> Any:
        return _patched(self.json, self.marks["shown"]) if "shown" in self.marks else self.json

    def showing(self, shown: Any) -> "Encoded":
        return (
            self
            if shown == self.json
            else Encoded(self.json, self.marks | {"shown": _patch(self.json, shown)})
        )

    def only_to_show(self) -> "Encoded":
        """Without the marks that only decoding needs, for a value that no workflow will be given."""
        return self._with_only("shown")

    def without_type(self) -> "Encoded":
        """An event's payload, for a receiver that declares no type."""
        return self._with_only("shown", "untyped")

    def _with_only(self, *names: str) -> "Encoded":
        return Encoded(self.json, {name: mark for name, mark in self.marks.items() if name in names})


def _spelled(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _spelled(part) for key, part in data.items()}
    if isinstance(data, list):
        return [_spelled(part) for part in data]
    return data.text if isinstance(data, Number) else data


def _patch(old: Any, new: Any) -> Any:
    """A list holds a replacement. A dict holds patches for the parts that differ, or are new."""
    if isinstance(old, dict) and isinstance(new, dict) and old.keys() <= new.keys():
        return {
            key: _patch(old.get(key), part) for key, part in new.items() if key not in old or old[key] != part
        }
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return {str(index): _patch(old[index], part) for index, part in enumerate(new) if old[index] != part}
    return [new]


def _patched(old: Any, patch: Any, read: Callable[[Any], Any] = lambda new: new) -> Any:
    if isinstance(patch, list):
        return read(patch[0])
    if isinstance(old, list):
        return [
            _patched(part, patch[str(n)], read) if str(n) in patch else part for n, part in enumerate(old)
        ]
    return old | {key: _patched(old.get(key), part, read) for key, part in patch.items()}
