"""Typed values to JSON and back, under one rule: a value comes back equal and of its class, or is refused.

A value is written as pydantic writes it, and read back at once. Whatever that would change is stored
beside the JSON as a mark, and the result is checked again. `marks` also has the few conversions that
are meant.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import Any, Generic, NamedTuple, TypeVar, Union

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from earmark.core import bounds, failures, jsontext
from earmark.core.codec import admission, fingerprints, marks, members, repairs, shapes
from earmark.core.codec.encoded import Encoded
from earmark.core.codec.marks import MISSING, Marker
from earmark.core.codec.repairs import Repairer
from earmark.core.codec.shapes import Shape
from earmark.core.errors import Abort, ConfigurationError, Invalid, TooLarge

T = TypeVar("T")

_ANYTHING: TypeAdapter[Any] = TypeAdapter(Any, config={"ser_json_inf_nan": "constants"})
_MARKS_BYTES = 8 * bounds.PAYLOAD_BYTES
_MISTAKES_LISTED = 50
_REMEDY = "Declare it as a model, a dataclass or another type that JSON can hold."


class Codec(Generic[T]):
    """One declared type. `what` starts its error messages, as in "The input of 'expense'".

    A secret that it encodes comes back masked, unless it `keeps_secrets`.
    """

    def __init__(self, annotation: Any, what: str, *, keeps_secrets: bool = False) -> None:
        self.annotation = annotation
        self.what = what
        self._keeps_secrets = keeps_secrets

    @cached_property
    def adapter(self) -> TypeAdapter[T]:
        try:
            adapter: TypeAdapter[T] = _ANYTHING if self.annotation is Any else TypeAdapter(self.annotation)
            adapter.rebuild(raise_errors=True)
        except (PydanticUserError, NameError, TypeError) as error:
            cause = str(error).partition(". ")[0].partition("\n")[0]
            raise ConfigurationError(
                f"{self.what} is declared as {self.annotation!r}, which pydantic cannot turn into JSON "
                f"({cause}). {_REMEDY}"
            ) from None
        return adapter

    @cached_property
    def _shape(self) -> Shape:
        return Shape.of(self.adapter)

    def check_known(self) -> None:
        """Refuse a type that pydantic cannot validate."""
        _ = self.adapter

    def check_storable(self) -> None:
        """Refuse a type of which no value can be stored."""
        if cause := self._shape.unstorable():
            raise ConfigurationError(f"{self.what} must hold a {cause}, which has no JSON form. {_REMEDY}")

    def validate(self, value: object) -> T:
        return self.validated(value).value

    def validated(self, value: object) -> "Validated[T]":
        """A Python value as the declared type. An iterator becomes a list, which can be read twice."""
        adapter, shape = self.adapter, self._shape
        with self._refusing("does not fit its type"):
            plain: Any = adapter.validate_python(value)
            plain = list(plain) if isinstance(plain, Iterator) else plain
            return Validated(self, members.kept(value, plain, shape), plain)

    def encode(self, value: object) -> Encoded:
        return self.encode_valid(self.validate(value))

    def encode_valid(self, value: T) -> Encoded:
        """Encode what `validate` returned."""
        data = self._dump(value)
        with self._refusing("cannot be stored"):
            jsontext.check_payload(self.what, data)
            stored = self._marked(value, data, Marker(self._keeps_secrets))
        if not isinstance(value, str | int | float | None):
            with suppress(Invalid):  # A computed field that raises, or is no JSON, is not shown.
                shown = _overlay(self._dump(value, round_trip=False), data)
                jsontext.check_payload(f"{self.what}, with its computed fields,", shown)
                stored = stored.showing(shown)
        return stored

    def decode(self, stored: Encoded) -> T:
        mark = stored.marks.get("value", {})
        decoded = MISSING if repairs.replaces(mark) else self._read(stored.json)
        if mark == {}:
            return decoded
        with self._refusing("does not fit its type"):
            value: T = Repairer(allows_moved=True).apply(mark, decoded, self._shape)
        if not isinstance(mark, dict) or mark.keys() & {"items", "json"}:
            self._check_still_allowed(value)
        return value

    def admit(self, sent: Encoded) -> Encoded:
        """Check JSON from outside, or an event from a workflow, and return what to store for it.

        That is what was sent, plus the defaults that validation filled in: a default such as a
        fresh UUID must not change from one replay to the next.
        """
        jsontext.check_payload(self.what, sent.json)
        if self.annotation is Any:
            return Encoded(sent.json)
        if (value := self._as_sent_from_python(sent)) is not MISSING:
            return self._admitted(value, sent.json)
        if sent.marks.keys() >= {"sent", "misread"}:
            raise Invalid(
                f"{self.what} has bytes that are not UTF-8. Declare the type that they were sent as."
            )
        data = admission.prepared(sent.with_digits, self._shape)
        value = self._read(data)
        with self._refusing("is ambiguous"):
            value = admission.best_fit(value, data, self._shape)
        with suppress(Invalid):
            filled = _overlay(self._dump(value), data)
            data = filled if self._reads_as(filled, value) else data
        jsontext.check_payload(f"{self.what}, with its defaults filled in,", data)
        try:
            return self._admitted(value, data)
        except Invalid:  # Its validators make something that has no JSON form. They will again on a replay.
            return Encoded(data).showing(admission.masked(data, self._shape, value))

    def masked(self, data: Any) -> Any:
        """JSON as people may see it, without the secrets that this type has in it."""
        return data if self.annotation is Any else admission.masked(data, self._shape)

    def fingerprint(self, value: T) -> Any:
        """JSON for an operation's digest, which format 1 defines: all but the fields at their default."""
        options = {"by_alias": True, "round_trip": True, "warnings": False}
        with self._refusing("cannot be written as JSON"):
            data = self.adapter.dump_python(value, mode="json", exclude_defaults=True, **options)  # type: ignore[arg-type]
            jsontext.digest(data)
        with suppress(Exception):
            value = self.adapter.dump_python(value, **options)  # type: ignore[arg-type]
        return fingerprints.sort_sets(data, value)

    def given(self, value: T) -> list[Any]:
        """The value as its caller gave it, whatever its defaults are. A dataclass may give two readings."""
        try:
            data = self._dump(value, by_alias=False)
        except Invalid:  # A default may be something that has no JSON form, such as a client.
            data = self._dump(value, by_alias=False, exclude_defaults=True)
        with self._refusing("cannot be stored"):
            readings = [fingerprints.given(value, data, with_fixed_defaults=kept) for kept in (False, True)]
            jsontext.digest(readings)
        return readings

    def schema(self) -> dict[str, Any]:
        from earmark.core.codec.schemas import FormSchema

        try:
            return self.adapter.json_schema(schema_generator=FormSchema)
        except PydanticUserError:
            return {}

    def _marked(self, value: T, data: Any, marker: Marker) -> Encoded:
        try:
            plain = self._read(data)
        except Invalid:
            if not self._is_valid(value):
                raise
            plain = MISSING
        if (mark := marker.difference(value, plain, self._shape)) == {}:
            return Encoded(data)
        if (size := len(jsontext.dump(mark))) > _MARKS_BYTES:
            raise TooLarge(f"{self.what} needs {size:,} bytes beside its JSON; the limit is 8 MiB.")
        restored = self.decode(Encoded(data, {"value": mark}))
        if marks.changes_value(rest := marker.difference(value, restored, self._shape), or_set_fields=True):
            raise marks.unstorable_at(rest)
        misread = plain is MISSING or (marks.changes_value(mark) and not marks.equal(restored, plain))
        return Encoded(data, {"value": mark} | ({"misread": True} if misread else {}))

    def _admitted(self, value: T, data: Any) -> Encoded:
        with self._refusing("cannot be stored"):
            stored = self._marked(value, data, Marker(keeps_secrets=True))
            return stored.showing(admission.masked(data, self._shape, value))

    def _as_sent_from_python(self, sent: Encoded) -> Any:
        """The value that a workflow sent, if this type has its classes."""
        with suppress(Invalid):
            if "value" in sent.marks:
                return self.decode(sent)
            if "sent" in sent.marks:
                with self._refusing("does not fit its type"):
                    value = Repairer(allows_moved=False).apply(sent.marks["sent"], MISSING, self._shape)
                return self.validate(value)
        return MISSING

    def _read(self, data: Any) -> T:
        read: Callable[[bytes], T] = json.loads if self.annotation is Any else self.adapter.validate_json
        with self._refusing("does not fit its type"):
            return read(jsontext.dump(data))

    def _reads_as(self, data: Any, value: T) -> bool:
        return marks.equal(self._read(data), value)

    def _is_valid(self, value: T) -> bool:
        """Whether a value passes validation part by part. An instance as a whole is taken on trust."""
        try:
            with self._refusing("does not fit its type"):
                parts = self.adapter.dump_python(value, by_alias=False, round_trip=True, warnings=False)
                self.adapter.validate_python(parts, strict=False, by_name=True, by_alias=False)
        except Invalid:
            return False
        return True

    def _check_still_allowed(self, value: T) -> None:
        if type(self.validate(value)) is not type(value):
            raise Invalid(f"{self.what} does not fit its type: it is a {type(value).__name__}.")

    def _dump(self, value: T, **options: Any) -> Any:
        options = {"by_alias": True, "round_trip": True, "warnings": False} | options
        dump = partial(self.adapter.dump_python, value, **options)
        with self._refusing("cannot be written as JSON"):
            try:
                return dump(mode="json")
            except (UnicodeDecodeError, PydanticSerializationError):
                # Bytes that are not UTF-8. Anything else fails again.
                return to_jsonable_python(dump(), bytes_mode="base64")

    @contextmanager
    def _refusing(self, problem: str) -> Iterator[None]:
        """Whatever pydantic or the app's validators and serializers raise is a refusal of the value."""
        try:
            yield
        except BaseException as raised:
            if isinstance(error := failures.readable(raised), Abort | Invalid | TooLarge):
                raise
            refusal = Invalid(f"{self.what} {problem}: {_cause(error)}")
            refusal.errors = _mistakes(error) if isinstance(error, ValidationError) else ()
            raise refusal from None


class Validated(NamedTuple, Generic[T]):
    codec: Codec[T]
    value: T
    plain: T
    """As pydantic alone validates it, which is what format 1's digests are of."""


class EventCodec(Codec[Any]):
    """For an event's payload, whose type only its receiver declares."""

    def encode_valid(self, value: Any) -> Encoded:
        try:
            stored = super().encode_valid(value)
        except Invalid:
            if not (sent := _as_sent(value)) or not marks.holds_binary(value):
                raise
            jsontext.check_payload(self.what, data := self._dump(value))
            return Encoded(data, sent | {"misread": True})
        if marks.equal(value, stored.json) and isinstance(value, list | dict | None):
            return stored
        return Encoded(stored.json, stored.marks | _as_sent(value))


ANY_PAYLOAD = EventCodec(Any, "The payload")


def explain(error: ValidationError) -> str:
    """Where and why validation failed, without the values, which may be secret."""
    problems = [
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
        for problem in error.errors(include_input=False, include_url=False)[:5]
    ]
    return bounds.printable("; ".join(problems))


def _mistakes(error: ValidationError) -> list[dict[str, Any]]:
    return [
        {
            "location": [
                bounds.printable(part) if isinstance(part, str) else part for part in problem["loc"]
            ],
            "code": problem["type"],
            "message": bounds.printable(problem["msg"]),
        }
        for problem in error.errors(include_input=False, include_url=False)[:_MISTAKES_LISTED]
    ]


def _cause(error: BaseException) -> str:
    """In words. The text of what the app's own code raised may quote a secret, so only its class is given."""
    if isinstance(error, ValidationError):
        return explain(error)
    if isinstance(error, marks.Unstorable):
        where = f"at {'.'.join(error.path)}, " if error.path else ""
        return bounds.printable(f"{where}{error.problem}. Give it another value or type.")
    if isinstance(error, admission.Ambiguous | repairs.Outdated | PydanticSerializationError | UnicodeError):
        return bounds.printable(failures.text(error))
    if isinstance(error, RecursionError) or "Circular reference" in failures.text(error):
        return "it contains itself, or is nested too deeply."
    if isinstance(error, ValueError) and "integer string conversion" in failures.text(error):
        return f"an integer has more than {sys.get_int_max_str_digits()} digits. Give it as text."
    return type(error).__name__


def _as_sent(value: Any) -> dict[str, Any]:
    """The mark `sent`, if there can be one. Without it, a receiver reads the JSON, as it does any other."""
    with suppress(Exception):
        shape = Shape.of(shapes.adapter_of(_own_type(value)))
        mark = Marker(keeps_secrets=True).difference(value, MISSING, shape)
        if isinstance(mark, dict) and len(jsontext.dump(mark)) <= _MARKS_BYTES:
            return {"sent": mark}
    return {}


def _own_type(value: Any) -> Any:
    """An annotation that fits the value exactly."""

    def either(parts: Any) -> Any:
        return Union[tuple(dict.fromkeys(map(_own_type, parts))) or (Any,)]  # noqa: UP007

    if isinstance(value, dict):
        return dict[either(value), either(value.values())]  # type: ignore[misc]
    if type(value) is tuple:
        return tuple[either(value), ...]  # type: ignore[misc]
    return type(value)[either(value)] if type(value) in marks.COLLECTIONS else type(value)


def _overlay(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _overlay(under.get(key), value) for key, value in over.items()}
    if isinstance(under, list) and isinstance(over, list) and len(under) == len(over):
        return [_overlay(*pair) for pair in zip(under, over, strict=True)]
    return over
