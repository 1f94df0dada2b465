"""Chooses a union's member, where pydantic would choose by their order or by dropping what was given."""

from collections.abc import Callable, Iterator
from functools import cache, cached_property
from typing import Any, NamedTuple, NoReturn

from pydantic import ValidationError
from pydantic_core import (
    ErrorDetails,
    InitErrorDetails,
    PydanticCustomError,
    SchemaValidator,
    core_schema,
    to_json,
)

from earmark.values.codec import mistakes, parts
from earmark.values.codec.core_nodes import Schema
from earmark.values.codec.shapes import Shape

Path = tuple[Any, ...]
Read = Callable[[SchemaValidator], Any]


def reader(value: Any, mode: str) -> Read:
    """How to validate what a function in a schema is given. A strict type takes JSON only as JSON."""
    if mode == "json" and _is_json(value):
        text = to_json(value, inf_nan_mode="constants")
        return lambda validator: validator.validate_json(text)
    return lambda validator: validator.validate_python(parts.copied(value))


class _Keys(NamedTuple):
    """What one member does with the keys of a value, at any depth."""

    declared: set[Path]
    dropped: set[Path]


class Chooser:
    """Validates a value as each member of one union, and takes the reading that was meant.

    1. A member that drops a key which another declares is out, unless a tag rules that other out.
    2. A Python value that already is of a member stays as it is, unless a validator of the app's takes it.
    3. pydantic ranks the rest. Of records that it ranks alike, the one that is given all of its fields wins.
    """

    def __init__(
        self,
        union: Schema,
        shape: Shape,
        build: Callable[[Schema], SchemaValidator],
        build_plain: Callable[[Schema], SchemaValidator],
    ) -> None:
        """`build` gives a validator with choosers for the unions within, and `build_plain` one without."""
        self._choices = [choice if isinstance(choice, dict) else choice[0] for choice in union["choices"]]
        self._union, self._build_plain = union, build_plain
        self._validator = cache(lambda member: build(self._choices[member]))
        self._shapes = [shape.only(choice) for choice in self._choices]
        self._is_smart = union.get("mode", "smart") == "smart"
        self._rankers: dict[tuple[int, ...], SchemaValidator] = {}

    def __call__(self, value: Any, info: core_schema.ValidationInfo) -> Any:
        read = reader(value, info.mode)
        readings: dict[int, Any] = {}
        failed: dict[int, list[ErrorDetails]] = {}
        for member, shape in enumerate(self._shapes):
            if type(value) is dict and (wrong := _wrong_tag(value, shape)):
                failed[member] = [wrong]
                continue
            try:
                readings[member] = read(self._validator(member))
            except ValidationError as error:
                failed[member] = mistakes.first_of(error)
        if not readings:
            self._refuse(failed)
        rivals = self._rivals(value, readings, failed)
        fair = [member for member in readings if not rivals.get(member)]
        if self._is_smart and info.mode == "python" and not any(self._shapes[m].has_validator for m in fair):
            for member in fair or readings:
                if parts.same(value, readings[member]):
                    return readings[member]
        if not fair:
            self._refuse_dropping(rivals, failed)
        return readings[self._best(value, read, fair, readings) if self._is_smart else fair[0]]

    @cached_property
    def _labels(self) -> list[str]:
        """As pydantic names the members in a mistake's location."""
        choices = self._union["choices"]
        return [
            self._build_plain(choice).title if isinstance(choice, dict) else choice[1] for choice in choices
        ]

    def _rivals(
        self, value: Any, readings: dict[int, Any], failed: dict[int, list[ErrorDetails]]
    ) -> dict[int, list[int]]:
        """For each member that fits, the others that declare a key which it drops."""
        if not isinstance(value, (dict, *parts.SEQUENCES)):
            return {}
        fitting = {member: _keys([value], self._shapes[member]) for member in readings}
        if not any(keys.dropped for keys in fitting.values()):
            return {}
        every = fitting | {member: _keys([value], self._shapes[member]) for member in failed}
        return {
            member: [
                other
                for other in every
                if keys.dropped & every[other].declared and not _has_other_tag(keys, failed.get(other, []))
            ]
            for member, keys in fitting.items()
        }

    def _best(self, value: Any, read: Read, members: list[int], readings: dict[int, Any]) -> int:
        if len(members) == 1:
            return members[0]
        first = read(self._ranker(members))
        if next(_records(readings[first]), None) is None:
            return first  # type: ignore[no-any-return]
        # pydantic breaks a tie by the members' order, so the tied ones are those that win in other orders.
        winners = {read(self._ranker(members[n:] + members[:n])) for n in range(1, len(members))}
        tied = [first, *(m for m in sorted(winners) if _differing(readings[first], readings[m]))]
        best = [m for m in tied if len(tied) > 1 and _is_complete(value, self._shapes[m])] or tied
        for other in best[1:]:
            if names := _differing(readings[best[0]], readings[other]):
                _ambiguous(f"it fits {names[0]} and {names[1]} equally")
        return best[0]  # type: ignore[no-any-return]

    def _ranker(self, members: list[int]) -> SchemaValidator:
        """It returns the number of the member that pydantic prefers."""
        if (key := tuple(members)) not in self._rankers:
            numbered: Any = [
                core_schema.no_info_after_validator_function(lambda _, n=n: n, self._choices[n])  # type: ignore[misc]
                for n in members
            ]
            self._rankers[key] = self._build_plain(core_schema.union_schema(numbered))
        return self._rankers[key]

    def _refuse_dropping(
        self, rivals: dict[int, list[int]], failed: dict[int, list[ErrorDetails]]
    ) -> NoReturn:
        meant = {other: failed[other] for others in rivals.values() for other in others if other in failed}
        if meant:
            self._refuse(meant)
        member, others = next(iter(rivals.items()))
        _ambiguous(f"it has fields of both {self._labels[member]} and {self._labels[others[0]]}")

    def _refuse(self, failed: dict[int, list[ErrorDetails]]) -> NoReturn:
        found = [
            InitErrorDetails(
                type=PydanticCustomError(mistake["type"], mistake["msg"]),
                loc=(self._labels[member], *mistake["loc"]),
                input=None,
            )
            for member in failed
            for mistake in failed[member]
        ]
        raise ValidationError.from_exception_data("union", found)


def _ambiguous(problem: str) -> NoReturn:
    remedy = "Send the fields of one, with one that only it has, or give the union a discriminator."
    raise PydanticCustomError(mistakes.AMBIGUOUS, f"{problem}. {remedy}")


def _keys(values: list[Any], shape: Shape, path: Path = ()) -> _Keys:
    found, shape = _Keys(set(), set()), shape.in_json
    if shape.is_any:
        return found
    inner: dict[tuple[Shape, Path], list[Any]] = {}
    for value in values:
        if isinstance(value, parts.SEQUENCES) and shape.takes_items:
            for index, item in enumerate(value):
                inner.setdefault((shape.item(index), path), []).append(item)
    for key, column in parts.columns(value for value in values if isinstance(value, dict)).items():
        if key in shape.keys_read:
            found.declared.add((*path, key))
        elif not shape.takes_any_key:
            found.dropped.add((*path, key))
            continue
        inner[shape.at_key(key), (*path, key)] = column
    for (inner_shape, inner_path), column in inner.items():
        if nested := [part for part in column if type(part) not in parts.SCALARS]:
            deeper = _keys(nested, inner_shape, inner_path)
            found.declared.update(deeper.declared)
            found.dropped.update(deeper.dropped)
    return found


def _wrong_tag(value: dict[Any, Any], shape: Shape) -> ErrorDetails | None:
    """The mistake that validation would find, which in a union of many is most often the only one."""
    for key, expected in shape.tags.items():
        if type(tag := value.get(key)) is str and tag not in expected:
            message = f"Input should be {' or '.join(map(repr, expected))}"
            return ErrorDetails(type="literal_error", loc=(key,), msg=message, input=None)
    return None


def _has_other_tag(keys: _Keys, found: list[ErrorDetails]) -> bool:
    """Whether a member failed on a Literal, at a key that the member with `keys` reads too."""
    tags = {m["loc"][-1] for m in found if m["loc"] and m["type"] in ("literal_error", "enum")}
    return any(path[-1] in tags for path in keys.declared)


def _records(value: Any) -> Iterator[Any]:
    """The outermost records in a value."""
    if parts.is_record(value):
        yield value
    else:
        for _, part in parts.parts_of(value):
            yield from _records(part)


def _differing(reading: Any, other: Any) -> tuple[str, str] | None:
    """The names of the first two records in which two readings differ."""
    pairs = zip(map(type, _records(reading)), map(type, _records(other)), strict=False)
    return next(((a.__name__, b.__name__) for a, b in pairs if a is not b), None)


def _is_complete(value: Any, shape: Shape) -> bool:
    """Whether the outermost records are given every field. That fits better than needing defaults."""
    shape = shape.in_json
    if isinstance(value, dict) and shape.records:
        return any(
            all(any(path[0] in value for path in field.read_from) for field in shape.fields(record).values())
            for record in shape.records.values()
        )
    inner = shape.at_key if isinstance(value, dict) else shape.item
    return all(_is_complete(part, inner(name)) for name, part in parts.parts_of(value))


def _is_json(value: Any) -> bool:
    """A validator before this one may have made anything of the JSON."""
    pending = [value]
    while pending:
        if type(value := pending.pop()) is dict:
            pending += value.values()
        elif type(value) is list:
            pending += value
        elif type(value) not in parts.SCALARS:
            return False
    return True
