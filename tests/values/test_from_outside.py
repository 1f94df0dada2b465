"""JSON from outside arrives as it was sent, or is refused before it is acknowledged."""

import dataclasses
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, field_validator

from earmark import App, Context, Event
from earmark.core.errors import Invalid
from tests.values.journeys import answered
from tests.values.models import PDF, Tree

app = App()


class Approved(BaseModel):
    by: str | None = None


class Rejected(BaseModel):
    by: str | None = None
    reason: str | None = None


@dataclasses.dataclass
class Yes:
    note: str = ""


@dataclasses.dataclass
class No:
    note: str = ""


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Review(BaseModel):
    votes: dict[str, list[Yes | No | None]]


class Chosen(BaseModel):
    vote: Yes | No

    @field_validator("vote", mode="before")
    @classmethod
    def choose(cls, vote):
        return Yes(**vote) if isinstance(vote, dict) else vote


class Contact(BaseModel):
    name: str
    phone: str | None = None


class Payment(BaseModel):
    amount: Decimal = Field(alias="Amount")
    rate: float = 0
    parts: list[Decimal | None] = []


@pytest.mark.parametrize(
    ("returns", "body", "named"),
    [
        (Approved | Rejected, "{}", "it fits Approved and Rejected equally"),
        (Yes | No | None, '{"note": "n"}', "it fits Yes and No equally"),
        (list[Yes] | list[No], "[{}]", "it fits Yes and No equally"),
        (Cat | Dog, "{}", "it fits Cat and Dog equally"),
        (Review, '{"votes": {"ann": [null, {}]}}', "at votes.ann.1, it fits Yes and No equally"),
    ],
)
def test_json_that_fits_two_members_equally_is_refused_with_both_names(system, returns, body, named):
    reply, seen = answered(system, returns, body)
    assert (reply.status, seen) == (422, [])
    assert named in reply.json["detail"]
    assert "discriminator" in reply.json["detail"]


@pytest.mark.parametrize(
    ("returns", "body", "expected"),
    [
        (Approved | Rejected, '{"reason": "late"}', Rejected(reason="late")),
        (Approved | Rejected, '{"by": "u1"}', Approved(by="u1")),
        (Cat | Dog, '{"kind": "dog"}', Dog(kind="dog")),
        (Annotated[Cat | Dog, Field(discriminator="kind")], '{"kind": "dog"}', Dog(kind="dog")),
        (Annotated[Yes | No, Field(union_mode="left_to_right")], "{}", Yes()),
        (Chosen, '{"vote": {}}', Chosen(vote=Yes())),
        (list[Yes] | list[No], "[]", []),
        (Decimal, "12345678901234567.89", Decimal("12345678901234567.89")),
        (Decimal, "1250.50", Decimal("1250.50")),
        (Decimal, "100.0", Decimal("100.0")),
        (dict[str, Decimal | int], '{"a": 0.10, "b": 1}', {"a": Decimal("0.10"), "b": 1}),
        (float, "1250.50", 1250.5),
        (Any, "[1250.50]", [1250.5]),
    ],
)
def test_json_that_fits_one_reading_best_arrives_as_that(system, returns, body, expected):
    reply, seen = answered(system, returns, body)
    assert (reply.status, repr(seen)) == (200, repr([expected]))


class Order(BaseModel):
    contacts: list[Contact]


@pytest.mark.parametrize(("returns", "body"), [(list[Contact], "[%s]"), (Order, '{"contacts": [%s]}')])
def test_a_large_body_is_refused_at_its_first_item_with_a_mistake(system, returns, body):
    reply, _ = answered(system, returns, body % ",".join(['{"name": "n"}', *["{}"] * 10_000]))
    assert [mistake["location"][-2:] for mistake in reply.json["errors"]] == [[1, "name"]]


class Basic(BaseModel):
    name: str


class Extended(Basic):
    phone: str | None = None


class Other(Basic):
    fax: str | None = None


class Twin(BaseModel):
    name: str


class Book(BaseModel, frozen=True):
    entries: dict[int, list[Extended | Basic]] = Field(alias="Entries")


@pytest.mark.parametrize(
    ("returns", "body", "expected"),
    [
        (Basic | Extended, '{"name": "n"}', Basic(name="n")),
        (Extended | Basic, '{"name": "n"}', Basic(name="n")),
        (Rejected | Approved, '{"by": "u1"}', Approved(by="u1")),
        (Extended | Basic | Other | None, '{"name": "n"}', Basic(name="n")),
        (Basic | Extended, '{"name": "n", "phone": null}', Extended(name="n", phone=None)),
        (list[Extended] | list[Basic], '[{"name": "n"}]', [Basic(name="n")]),
        (
            Book,
            '{"Entries": {"1": [{"name": "n"}, {"name": "m", "phone": "5"}]}}',
            Book(Entries={1: [Basic(name="n"), Extended(name="m", phone="5")]}),
        ),
    ],
)
def test_a_member_that_is_given_all_of_its_fields_is_chosen_in_any_order(system, returns, body, expected):
    reply, seen = answered(system, returns, body)
    assert (reply.status, repr(seen)) == (200, repr([expected]))


@pytest.mark.parametrize("returns", [Basic | Twin | Extended, Extended | Basic | Twin])
def test_two_members_that_are_both_given_all_of_their_fields_are_refused(system, returns):
    reply, _ = answered(system, returns, '{"name": "n"}')
    assert (reply.status, "it fits Basic and Twin equally" in reply.json["detail"]) == (422, True)


def test_digits_that_a_union_would_lose_are_refused(system):
    reply, _ = answered(system, Decimal | str, "12345678901234567.89")
    assert (reply.status, "more digits" in reply.json["detail"]) == (422, True)


@app.workflow(on_event="paid")
def pay(ctx: Context, payment: Payment) -> list[str]:
    later = ctx.event("later", returns=Payment).result()
    return [str(value) for each in (payment, later) for value in (each.amount, each.rate, *each.parts)]


@pytest.mark.parametrize("route", ["/workflow-definitions/pay/dispatch", "/events/paid/trigger"])
def test_a_decimals_digits_survive_an_input_a_kept_event_and_a_dead_letter(system, route):
    body = '{"input": {"Amount": 12345678901234567.89, "rate": 0.50, "parts": [1.10, null]}}'
    system.request("POST", "/events/later/trigger", body=body).checked()
    system.advance(days=2)
    system.request("POST", f"/dead-letters/{system.dead_letters()[0]['id']}/replay").checked()
    system.request("POST", route, body=body).checked()
    system.settle()
    (run,) = system.instances()
    assert run.output == ["12345678901234567.89", "0.5", "1.10", "None"] * 2
    assert run.input["Amount"] == "12345678901234567.89"


@app.step
def changes(contact: Contact) -> dict:
    return contact.model_dump(exclude_unset=True)


@app.workflow(on_event="contact")
def update(ctx: Context, contact: Contact) -> dict:
    ctx.event("go").result()
    return ctx.step(changes, contact)


@app.inbound("crm")
def crm(request):
    return Event("contact", Contact.model_validate_json(request.body))


@pytest.mark.parametrize("sent", [{"name": "n"}, {"name": "n", "phone": None}])
def test_a_field_that_was_not_sent_stays_unset(system, sent):
    system.start(update, sent)
    system.send_event("contact", sent)
    system.request("POST", "/hooks/acme/crm", json=sent).checked()
    system.settle()
    system.send_event("go")
    assert [(run.input, run.output) for run in system.instances()] == [
        ({"name": "n", "phone": None}, sent)
    ] * 3


def test_bytes_that_json_cannot_carry_are_refused_with_the_remedy(system):
    with pytest.raises(Invalid, match=r"children\.0\.data, bytes that are not UTF-8.*base64"):
        system.complete("any", Tree(data=b"", children=[Tree(data=PDF)]))
