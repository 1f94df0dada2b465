"""The form's idea of which member an answer arrives as, held against the API's, for many pairs of models."""

import itertools
import json
from datetime import date
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field, create_model

from earmark.api import assets
from earmark.values.codec import Codec
from earmark.values.codec.encoded import Encoded


class Inner(BaseModel):
    x: int


class Wider(BaseModel):
    x: int
    y: int = 0


FIRST = [None, int, float, str, date, Decimal, Literal["a"], Inner, Wider, (int, 0)]
SECOND = [None, str, (str | None, None), (list[int], Field(default_factory=list))]

# Chooses each member in turn, fills in what is required, and gives what the form would send.
ANSWER = """async (schemas) => {
  const { editor } = await import("/forms/editor.js");
  return JSON.parse(schemas).map((schema) => [0, 1].map((member) => {
    const { element, read } = editor(schema, "Result");
    const picker = element.querySelector("select");
    picker.value = member;
    if (picker.selectedOptions[0].disabled) return null;
    picker.dispatchEvent(new Event("change"));
    const required = ".field:not(:has(> label .optional)) > :is(input, textarea)";
    for (const box of element.querySelectorAll(required)) {
      box.value = /Whole|Number|Decimal/.test(box.placeholder) ? "1" : "2030-01-31";
    }
    return read();
  }));
}"""


def model(name, first, second):
    fields = {"first": first, "second": second}
    return create_model(name, **{key: field for key, field in fields.items() if field is not None})


def test_whatever_the_form_sends_arrives_as_the_member_that_was_chosen(page):
    shapes = list(itertools.product(FIRST, SECOND))
    pairs = [(model("A", *a), model("B", *b)) for a, b in list(itertools.product(shapes, shapes))[::7]]
    codecs = [Codec(a | b, "The result") for a, b in pairs]
    page.route(
        "**/*.js", lambda route: route.fulfill(path=assets.FOLDER / route.request.url.split("/", 3)[3])
    )
    page.route("http://localhost/", lambda route: route.fulfill(content_type="text/html", body=""))
    page.goto("http://localhost/")
    answers = page.evaluate(ANSWER, json.dumps([codec.schema() for codec in codecs]))

    sent = [
        (codec, chosen, answer["value"])
        for pair, codec, both in zip(pairs, codecs, answers, strict=True)
        for chosen, answer in zip(pair, both, strict=True)
        if answer
    ]
    assert len(sent) > 1.5 * len(pairs)
    for codec, chosen, value in sent:
        assert type(codec.decode(codec.admit(Encoded(value)))) is chosen, (value, codec.schema())
