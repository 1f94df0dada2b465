"""An instance of a subclass comes back as one, and the API shows the declared fields."""

import abc
import dataclasses
import sys
import threading
from typing import Any, Literal

import pytest
from pydantic import BaseModel, SecretStr, TypeAdapter, create_model

from earmark import App, Context
from tests.values.journeys import carried, passed
from tests.values.models import PDF, Approved, Box, Escalated, Rejected

app = App()


class Message(BaseModel):
    text: str


class Reply(Message):
    calls: list[Message] = []
    token: SecretStr | None = None
    scan: bytes = b""


class Shape(BaseModel, abc.ABC):
    kind: str

    @abc.abstractmethod
    def area(self): ...


class Square(Shape):
    kind: Literal["square"] = "square"
    side: int

    def area(self):
        return self.side**2


class Drawing(BaseModel):
    shapes: list[Shape]


@dataclasses.dataclass
class Animal:
    name: str


@dataclasses.dataclass
class Dog(Animal):
    tricks: tuple[str, ...] = ()


@pytest.mark.parametrize(
    ("annotation", "value", "shown"),
    [
        (Message, Reply(text="a", calls=[Reply(text="b", token="hunter2")]), {"text": "a"}),
        (
            list[Message | None],
            [Reply(text="a", scan=PDF), Message(text="b")],
            [{"text": "a"}, {"text": "b"}],
        ),
        (Approved | Rejected, Escalated(to="chair"), {"by": None}),
        (Message | Any, Reply(text="a"), None),
        (Box[Message], Box[Message](content=Reply(text="a")), {"content": {"text": "a"}}),
        (Shape, Square(side=2), {"kind": "square"}),
        (Drawing, Drawing(shapes=[Square(side=2)]), {"shapes": [{"kind": "square"}]}),
        (BaseModel, Message(text="a"), None),
        (Animal, Dog("rex", ("sit",)), {"name": "rex"}),
    ],
    ids=lambda given: type(given).__name__,
)
def test_a_subclass_comes_back_whole(system, annotation, value, shown):
    got, result = carried(system, annotation, value)
    assert (got, repr(got)) == (value, repr(value))
    assert shown is None or result == shown
    assert passed(system, annotation, lambda: value) == [value] * 2


@app.workflow
def signalling(ctx: Context) -> bool:
    ctx.signal(ctx.instance_id, "reply", reply := Reply(text="a", calls=[Message(text="b")]))
    return ctx.event("reply", returns=Message).result() == reply


def test_an_event_keeps_a_subclass(system):
    assert system.output(system.start(signalling)) is True


class Locked(Message, arbitrary_types_allowed=True):
    lock: Any


def test_a_subclass_with_a_field_that_cannot_be_stored_is_refused_by_name(system):
    assert (
        "at lock, a lock has no JSON form"
        in carried(system, Message, Locked(text="a", lock=threading.Lock()))[0].message
    )


def test_a_subclass_that_the_app_has_not_defined_interrupts_the_run_and_is_not_imported(system):
    app = App()

    @app.step
    def make() -> Message:
        return create_model("Lazy", __base__=Message, __module__="this", more=(int, 1))(text="a")

    @app.workflow
    def flow(ctx: Context) -> None:
        ctx.step(make)
        ctx.event("go").result()

    system.redeploy(app)
    run = system.start(flow)
    for subclass in Message.__subclasses__():
        if subclass.__name__ == "Lazy":  # As in a process that has not run the step.
            subclass.__qualname__ = "Gone"
    system.send_event("go")
    message = system.instance(run).error["message"]
    assert ("it is a Lazy" in message, "import its module" in message, "this" in sys.modules) == (
        True,
        True,
        False,
    )


def test_a_bare_base_model_as_an_earlier_version_stored_it_is_still_an_argument(system):
    """That version narrowed any model to BaseModel itself, which has no `__pydantic_fields__`."""
    bare = TypeAdapter(BaseModel).validate_json("{}")
    assert [type(seen) for seen in passed(system, BaseModel, lambda: bare)] == [BaseModel, BaseModel]
