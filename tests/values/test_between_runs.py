"""Values as inputs, outputs, events and signals, and what people are shown of them."""

from datetime import date
from typing import Any

import pytest
from pydantic import (
    BaseModel,
    Json,
    SecretStr,
    model_validator,
)

from earmark import App, Context
from tests.values.models import PDF, Approved, Basket, Invoice, Login, Rejected, Tree

app = App()


@app.workflow
def checkout(ctx: Context, basket: Basket) -> list[Any]:
    return [basket.discount, basket.coupon]


@app.workflow
def decide(ctx: Context) -> Approved | Rejected:
    return Rejected(by="u1")


@app.workflow(on_event="decided")
def react(ctx: Context, decision: Approved | Rejected) -> str:
    return type(decision).__name__


@app.workflow
def relay(ctx: Context) -> list[Any]:
    decision = ctx.child(decide).result()
    ctx.publish("decided", decision)
    ctx.signal(ctx.instance_id, "batch", {"all": [decision, Approved()], "on": date(2026, 1, 2)})
    batch = ctx.event("batch", returns=dict[str, list[Approved | Rejected] | str | date]).result()
    ctx.signal(ctx.instance_id, "other", Basket(discount=7))
    other = ctx.event("other", returns=dict[str, Any]).result()
    return [repr(batch), other, ctx.child(checkout, Basket(discount=500, couponCode="X")).result()]


def test_a_value_keeps_its_class_through_children_events_and_signals(system):
    batch, other, basket = system.output(system.start(relay))
    assert batch == repr({"all": [Rejected(by="u1"), Approved()], "on": date(2026, 1, 2)})
    assert other == {"discountCents": 7, "coupon": ""}
    assert basket == [500, "X"]
    assert [run.output for run in system.instances(react)] == ["Rejected"]


def test_what_the_api_shows_of_a_model_can_be_sent_back(system):
    assert system.output(system.start(checkout, Basket(discount=500, couponCode="X"))) == [500, "X"]
    assert system.output(system.start(checkout, {"discount": 1, "discountCents": 2})) == [1, ""]


bill = app.task("bill", payload=Invoice)


@app.workflow
def invoice(ctx: Context) -> Invoice:
    ctx.task(bill, Invoice(net=1)).result()
    return Invoice(net=2)


def test_computed_fields_are_shown(system):
    task = system.start_and_wait_for_task(invoice)
    system.complete(task)
    assert (task.payload, system.output(task.instance_id)) == ({"net": 1, "gross": 2}, {"net": 2, "gross": 4})


credentials = app.task("credentials", returns=Login)
LOGIN = {"user": "ann", "password": "hunter2", "pin": 4711, "keys": ["sk-hunter2"]}


@app.workflow
def inner(ctx: Context, login: Login) -> list[Any]:
    return [login.password.get_secret_value()[::-1], login.pin.get_secret_value() + 1]


@app.workflow(on_event="login")
def outer(ctx: Context, login: Login) -> list[Any]:
    logins = [login, ctx.task(credentials).result(), ctx.event("again", returns=Login).result()]
    return [ctx.child(inner, each).result() for each in logins]


def test_a_secret_reaches_its_workflow_and_children_and_is_masked_for_people(system):
    task = system.start_and_wait_for_task(outer, LOGIN)
    system.complete(task, LOGIN)
    system.send_event("again", LOGIN)
    system.send_event("login", LOGIN | {"user": None, "password": "h"})
    assert system.output(task.instance_id) == [["2retnuh", 4712]] * 3
    (letter,) = system.dead_letters()
    content = system.request("GET", f"/dead-letters/{letter['id']}").json["content"]
    assert content["input"] == {"user": None, "password": "*" * 10, "pin": "*" * 10, "keys": ["*" * 10]}
    runs = system.instances()
    shown = [[run.input for run in runs], [[e["result"] for e in system.journal(run.id)] for run in runs]]
    assert "ann" in repr(shown)
    assert "hunter2" not in repr([shown, system.logs])
    assert "4711" not in repr(shown)


class Enveloped(BaseModel):
    user: str
    token: SecretStr

    @model_validator(mode="before")
    @classmethod
    def unwrap(cls, data):
        return data.get("data", data)


class Vault(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, SecretStr]
    user: str


class Form(BaseModel):
    user: str
    login: Json[Login]


@pytest.mark.parametrize(
    ("annotation", "sent"),
    [
        (Enveloped, {"data": {"user": "ann", "token": "hunter2"}}),
        (Vault, {"user": "ann", "token": "hunter2"}),
        (Form, {"user": "ann", "login": '{"user": "a", "password": "hunter2\\""}'}),
        (Login, {"user": "ann", "password": "ann", "keys": ["hunter2"]}),
    ],
)
def test_a_secret_is_masked_wherever_validation_takes_it_from(system, annotation, sent):
    app = App()

    @app.workflow
    def flow(ctx: Context, given: annotation) -> None: ...

    system.redeploy(app)
    shown = repr(system.instance(system.start(flow, sent)).input)
    assert ("hunter2" in shown, "'user': 'ann'" in shown) == (False, True)


@app.workflow
def scanning(ctx: Context) -> bool:
    scan = Tree(data=PDF, children=[Tree(data=b"text")])
    ctx.signal(ctx.instance_id, "scan", scan)
    return ctx.event("scan", returns=Tree).result() == scan


def test_an_event_keeps_bytes_that_are_not_text(system):
    assert system.output(system.start(scanning)) is True


@app.workflow
def greeting(ctx: Context, returns: str) -> list[str]:
    ctx.signal(ctx.instance_id, "note", {"text": b"hello"})
    ctx.signal(ctx.instance_id, "note", {"text": b"hello", "scan": PDF})
    ctx.signal(ctx.instance_id, "note", Tree(data=b"hello", children=[Tree(data=PDF)]))
    declared = {"nothing": {}, "another type": {"returns": dict[str, bytes | list]}}[returns]
    return [repr(ctx.event("note", **declared).result()) for _ in range(3)]


@pytest.mark.parametrize("returns", ["nothing", "another type"])
def test_an_events_bytes_arrive_as_bytes_whatever_is_beside_them(system, returns):
    assert system.output(system.start(greeting, returns)) == [
        repr({"text": b"hello"}),
        repr({"text": b"hello", "scan": PDF}),
        repr({"data": b"hello", "children": [{"data": PDF, "children": []}]}),
    ]
