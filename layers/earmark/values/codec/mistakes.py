"""Why a value is refused, in words that never quote it: it may be secret."""

import json
import sys
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails, PydanticSerializationError

from earmark.core import bounds
from earmark.core.errors import Invalid
from earmark.values import failures

AMBIGUOUS = "ambiguous"
"""The code of the mistake for JSON that does not say which value was meant."""

_LISTED = 50
_EXPLAINED = 5
_DATE, _MOMENT = "2030-01-31", "2030-01-31T09:30:00Z"
_FORMS = {
    **dict.fromkeys(["date_type", "date_parsing", "date_from_datetime_parsing"], _DATE),
    "date_from_datetime_inexact": _DATE,
    **dict.fromkeys(["datetime_type", "datetime_parsing", "datetime_from_date_parsing"], _MOMENT),
    "timezone_aware": _MOMENT,
    "timezone_naive": _MOMENT.removesuffix("Z"),
    **dict.fromkeys(["time_type", "time_parsing"], "09:30:00"),
    **dict.fromkeys(["time_delta_type", "time_delta_parsing"], "P1DT2H30M"),
}


class Unfit(Exception):
    """The codec's own reason to refuse a value. Its text may be shown."""


class Unstorable(Unfit):
    """A part of a value that no mark can bring back."""

    def __init__(self, problem: str) -> None:
        self.problem = problem
        self.path: list[str] = []

    def inside(self, name: object) -> "Unstorable":
        self.path.insert(0, str(name))
        return self

    def __str__(self) -> str:
        return f"{at(self.path)}{self.problem}. Give it another value or type."


def refusal(problem: str, error: BaseException) -> Invalid:
    """`problem` begins the message, as in "The input of 'expense' does not fit its type"."""
    if not isinstance(error, ValidationError):
        return Invalid(f"{problem}: {_cause(error)}")
    found = first_of(error)
    if found[0]["type"] == AMBIGUOUS:
        return Invalid(f"{problem}: {bounds.printable(at(found[0]['loc']) + found[0]['msg'])}")
    refused = Invalid(f"{problem}: {_in_words(found)}")
    refused.errors = [
        {
            "location": [bounds.printable(key) if isinstance(key, str) else key for key in mistake["loc"]],
            "code": mistake["type"],
            "message": bounds.printable(_message(mistake)),
        }
        for mistake in found
    ]
    return refused


def explain(error: ValidationError) -> str:
    """Where and why validation failed."""
    return _in_words(first_of(error))


def first_of(error: ValidationError) -> list[ErrorDetails]:
    without = {"include_input": False, "include_url": False, "include_context": False}
    if error.error_count() <= _LISTED:
        return error.errors(**without)
    # As text, thousands of them take a fraction of the memory.
    text, end, found = error.json(indent=None, **without), 0, []
    for _ in range(_LISTED):
        mistake, end = json.JSONDecoder().raw_decode(text, end + 1)
        found.append(mistake)
    return found


def _in_words(found: list[ErrorDetails]) -> str:
    lines = [f"{'.'.join(map(str, m['loc']))}: {_message(m)}".removeprefix(": ") for m in found[:_EXPLAINED]]
    return bounds.printable("; ".join(lines))


def _message(mistake: ErrorDetails) -> str:
    if mistake["type"] == "iteration_error":  # pydantic quotes what the app's iterator raised.
        return "Error iterating over object"
    form = _FORMS.get(mistake["type"])
    return f"{mistake['msg']}. Write it as {form}" if form else mistake["msg"]


def at(path: Any) -> str:
    return f"at {'.'.join(map(str, path))}, " if path else ""


def _cause(error: BaseException) -> str:
    """The text of what the app's own code raised may quote a secret, so only its class is given."""
    text = failures.text(error)
    if isinstance(error, RecursionError) or "Circular reference" in text:
        return "it contains itself, or is nested too deeply."
    if isinstance(error, PydanticSerializationError) and "Error calling function" in text:
        return bounds.printable(": ".join(text[text.index("Error calling function") :].split(": ")[:2]))
    if isinstance(error, Unfit | PydanticSerializationError | UnicodeError):
        return bounds.printable(text)
    if isinstance(error, ValueError) and "integer string conversion" in text:
        return f"an integer has more than {sys.get_int_max_str_digits()} digits. Give it as text."
    return type(error).__name__
