"""A union's member never wins by dropping a key, or by its place in the union."""

import json
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    WrapValidator,
    model_validator,
)
from typing_extensions import TypedDict

from earmark import App
from tests.values.journeys import answered, carried

app = App()


class Approved(BaseModel):
    note: str | None = None


class Rejected(BaseModel):
    reason: str = Field(min_length=10)


class Lenient(Approved, extra="allow"): ...


class Yes(TypedDict, total=False):
    note: str


class No(TypedDict):
    reason: Annotated[str, Field(min_length=10)]


class Ruling(BaseModel):
    decision: Approved | Rejected

    @model_validator(mode="before")
    @classmethod
    def look(cls, data):
        return data


class First(BaseModel):
    detail: Approved


class Second(BaseModel):
    detail: Rejected


SHORT = {"reason": "too dear"}


@pytest.mark.parametrize(
    ("returns", "sent", "location"),
    [
        (Approved | Rejected, SHORT, ["Rejected", "reason"]),
        (Rejected | Approved | None, SHORT, ["Rejected", "reason"]),
        (Lenient | Rejected, SHORT, ["Rejected", "reason"]),
        (Yes | No, SHORT, ["No", "reason"]),
        (Annotated[Approved | Rejected, Field(union_mode="left_to_right")], SHORT, ["Rejected", "reason"]),
        (list[Approved | Rejected], [{}, SHORT], [1, "Rejected", "reason"]),
        (list[Approved] | list[Rejected], [SHORT], ["list[Rejected]", 0, "reason"]),
        (Ruling, {"decision": SHORT}, ["decision", "Rejected", "reason"]),
        (First | Second, {"detail": SHORT}, ["Second", "detail", "reason"]),
    ],
)
def test_a_mistake_in_one_member_does_not_make_the_answer_another(system, returns, sent, location):
    reply, seen = answered(system, returns, json.dumps(sent))
    assert (reply.status, seen) == (422, [])
    assert [(m["location"], m["code"]) for m in reply.json["errors"]] == [(location, "string_too_short")]


def test_an_answer_with_the_fields_of_two_members_is_refused(system):
    reply, _ = answered(system, Approved | Rejected, '{"note": "fine", "reason": "far too dear"}')
    assert (reply.status, "fields of both Approved and Rejected" in reply.json["detail"]) == (422, True)


class Opened(BaseModel):
    action: Literal["opened"]


class Closed(BaseModel):
    action: Literal["closed"]
    merged: bool


class Due(BaseModel, strict=True):
    on: date | Rejected


class Range(BaseModel):
    low: int
    high: Annotated[int, AfterValidator(lambda high, info: max(high, info.data["low"]))] | str


@pytest.mark.parametrize(
    ("returns", "sent", "expected"),
    [
        (Approved | Rejected, {"note": "fine", "unknown": 1}, Approved(note="fine")),
        (Opened | Closed, {"action": "opened", "merged": False}, Opened(action="opened")),
        (Approved | Rejected | dict, SHORT, SHORT),
        (Due, {"on": "2030-01-31"}, Due(on=date(2030, 1, 31))),
        (Range, {"low": 5, "high": 1}, Range(low=5, high=5)),
    ],
)
def test_an_answer_that_says_which_member_it_is_arrives_as_that(system, returns, sent, expected):
    assert answered(system, returns, json.dumps(sent))[1] == [expected]


class Refund(BaseModel):
    cents: int


class Charge(BaseModel):
    cents: int


class Checked(Refund):
    @model_validator(mode="before")
    @classmethod
    def look(cls, data):
        return data


class Entry(BaseModel):
    move: Refund | Charge

    @model_validator(mode="wrap")
    @classmethod
    def look(cls, data, validate):
        return validate(data.get("data", data) if isinstance(data, dict) else data)


BEFORE = Annotated[Refund | Charge, BeforeValidator(lambda given: given)]
WRAPPED = Annotated[Refund | Charge, WrapValidator(lambda given, validate: validate(given))]


@pytest.mark.parametrize(
    ("returns", "sent"),
    [
        (BEFORE, {"cents": 5}),
        (WRAPPED, {"cents": 5}),
        (Annotated[list[Refund | Charge], BeforeValidator(lambda given: [given])], {"cents": 5}),
        (Entry, {"data": {"move": {"cents": 5}}}),
        (Checked | Charge, {"cents": 5}),
    ],
)
def test_a_tie_is_refused_under_a_validator_too(system, returns, sent):
    reply, seen = answered(system, returns, json.dumps(sent))
    assert (reply.status, seen, "and Charge equally" in reply.json["detail"]) == (422, [], True)


@pytest.mark.parametrize("annotation", [BEFORE, WRAPPED])
def test_an_instance_keeps_its_member_under_a_validator(system, annotation):
    assert carried(system, annotation, Charge(cents=5))[0] == Charge(cents=5)


@pytest.mark.parametrize(
    ("annotation", "value", "named"),
    [(Approved | Rejected, SHORT, "Rejected.reason"), (Refund | Charge, {"cents": 5}, "equally")],
)
def test_a_dict_from_a_step_is_held_to_the_same_rules(system, annotation, value, named):
    assert named in carried(system, annotation, value)[0].message


class Price(BaseModel):
    cents: int
    on: date | str

    @model_validator(mode="before")
    @classmethod
    def stress(cls, data):
        data["on"] += "!"
        return data


def test_a_validator_that_changes_its_dict_in_place_has_its_effect_once(system):
    got, _ = carried(system, Price | Refund, {"cents": 5, "on": "today"})
    assert got.on == "today!"


class Case(BaseModel):
    decision: Approved | Rejected
    on: date | None = None
    earlier: list["Case"] = []

    def __init__(self, verdict=None, **fields):
        super().__init__(**fields | ({"decision": verdict} if verdict else {}))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"decision": {"reason": "no"}}, "decision.Rejected.reason"),
        ({"verdict": {"reason": "no"}}, "decision.Rejected.reason"),
        ({"decision": {}, "earlier": [{"verdict": {"reason": "no"}}]}, "earlier.0.decision.Rejected.reason"),
        ({"decision": {}, "on": "20304000"}, "on: Input should be a date"),
    ],
)
def test_a_model_with_its_own_init_is_read_as_carefully_as_any(system, body, named):
    assert named in answered(system, Case, json.dumps(body))[0].json["detail"]
    assert named in carried(system, Case, body)[0].message


def test_a_models_own_init_still_shapes_what_it_is_given(system):
    _, seen = answered(system, Case, '{"verdict": {"reason": "far too dear"}}')
    assert seen == [Case(Rejected(reason="far too dear"))]
    assert vars(seen[0]).keys() == Case.model_fields.keys()
