"""Taking a Python value apart, and comparing two."""

import dataclasses
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

SCALARS: frozenset[type] = frozenset({str, int, bool, float, type(None)})
SECRETS = (SecretStr, SecretBytes, Secret)
SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)
COLLECTIONS: tuple[type, ...] = (*SEQUENCES, *SETS, dict, OrderedDict, Counter, defaultdict)


def is_record(value: object) -> bool:
    """Whether it is an instance of a model or a dataclass."""
    return hasattr(type(value), "__dataclass_fields__") or is_model(value)


def is_model(value: object) -> bool:
    """A model's metaclass makes `isinstance` several times slower than this."""
    return BaseModel in type(value).__mro__


def is_root_model(value: Any) -> bool:
    """Importing `RootModel` to ask this would build its validator in every cold start."""
    return is_model(value) and value.__pydantic_root_model__


def fields_of(record: Any, cls: Any) -> dict[str, Any]:
    """A record's values, for the fields that `cls` declares and the extra ones that it allows."""
    if BaseModel not in cls.__mro__:
        return {f.name: getattr(record, f.name) for f in dataclasses.fields(cls) if hasattr(record, f.name)}
    extra = record.model_extra if cls.model_config.get("extra") == "allow" else None
    declared = getattr(cls, "__pydantic_fields__", ())  # BaseModel itself has none.
    return {name: part for name, part in vars(record).items() if name in declared} | (extra or {})


def set_field(record: Any, name: str, value: Any) -> None:
    """Without validation, and in a frozen record too."""
    if is_model(record) and record.model_extra is not None and name not in vars(record):
        record.model_extra[name] = value
    else:
        object.__setattr__(record, name, value)


def is_excluded(cls: type, name: str) -> bool:
    return bool(getattr(getattr(cls, "__pydantic_fields__", {}).get(name), "exclude", False))


def parts_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """The fields, entries or items of a value, each with its name."""
    if type(value) in SCALARS:
        return ()
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, SEQUENCES + SETS):
        return enumerate(value)
    if is_record(value):
        return fields_of(value, type(value)).items()
    return value.items() if isinstance(value, Mapping) else ()


def within(value: Any) -> Iterator[Any]:
    """The value, and its parts at every depth."""
    yield value
    for _, part in parts_of(value):
        yield from within(part)


def columns(values: Iterable[Any]) -> dict[Any, list[Any]]:
    """What the objects among some JSON values hold under each key. The items of lists count as values."""
    found = defaultdict(list)
    pending = list(values)
    while pending:
        if isinstance(value := pending.pop(), dict):
            for key, part in value.items():
                found[key].append(part)
        elif isinstance(value, SEQUENCES):
            pending += value
    return dict(found)


def copied(value: Any) -> Any:
    """With its own dicts and lists, since a validator may change those that it is given."""
    if type(value) is dict:
        return {key: copied(part) for key, part in value.items()}
    return [copied(item) for item in value] if type(value) is list else value


def sequence(cls: Any, items: list[Any]) -> Any:
    return cls(*items) if hasattr(cls, "_fields") else cls(items)


def equal(value: Any, other: Any) -> bool:
    try:
        return bool(value == other)
    except Exception:
        return False


def same(value: Any, other: Any) -> bool:
    """Whether they are equal, and of the same classes throughout."""
    if value is other or type(value) is not type(other):
        return value is other
    if isinstance(value, dict):
        return _same_items(value, other) and all(same(part, other[key]) for key, part in value.items())
    if isinstance(value, SEQUENCES):
        return len(value) == len(other) and all(map(same, value, other))
    return _same_items(value, other) if isinstance(value, SETS) else equal(value, other)


def _same_items(value: Any, other: Any) -> bool:
    return {(type(item), item) for item in value} == {(type(item), item) for item in other}
