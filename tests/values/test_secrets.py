"""A secret reaches the code that needs it, and is masked wherever it is shown."""

import dataclasses
from typing import Annotated, Any

import pytest
from pydantic import BaseModel, Field, PlainSerializer, Secret, SecretBytes, SecretStr

from earmark import App, Context, Webhook
from tests.values.journeys import carried, passed
from tests.values.models import PDF

MASK = "*" * 10
TOKEN = SecretStr("hunter2")


class Grant(BaseModel):
    user: str = "ann"
    token: SecretStr


class OtherGrant(BaseModel):
    token: SecretStr


app = App(webhooks=[Webhook("https://hook.test/", secret="whsec_c2VjcmV0", runs=["Finished"])])
review = app.task("review", payload=Grant)


@pytest.mark.parametrize(
    ("annotation", "value", "shown"),
    [
        (SecretStr, TOKEN, MASK),
        (str | SecretStr, TOKEN, MASK),
        (SecretBytes, SecretBytes(PDF), MASK),
        (Secret[int], Secret(4711), MASK),
        (Annotated[SecretStr, Field(min_length=12)], SecretStr("hunter2hunter2"), MASK),
        (list[Grant], [Grant(token=TOKEN)], [{"user": "ann", "token": MASK}]),
        (Any, TOKEN, MASK),
        (dict, {"all": [TOKEN, Secret(4711)], "n": 1}, {"all": [MASK, MASK], "n": 1}),
    ],
    ids=lambda given: type(given).__name__,
)
def test_a_secret_comes_back_from_a_step_and_is_shown_masked(system, annotation, value, shown):
    assert carried(system, annotation, value) == (value, shown)
    assert passed(system, annotation, lambda: value) == [value] * 2


@app.step
def log_in() -> Grant:
    return Grant(token=TOKEN)


@app.workflow
def inner(ctx: Context, grant: Grant) -> Grant:
    return grant


@app.workflow(on_event="granted")
def listener(ctx: Context, grant) -> bool:
    return grant["token"] == TOKEN


@app.workflow
def outer(ctx: Context) -> list[Any]:
    grant = ctx.child(inner, ctx.step(log_in)).result()
    ctx.report(grant)
    ctx.task(review, grant).result()
    ctx.publish("granted", grant)
    ctx.publish("unheard", grant)
    for _ in range(3):
        ctx.signal(ctx.instance_id, "grant", grant)
    received = [
        ctx.event("grant", returns=Grant).result().token,
        ctx.event("grant", returns=OtherGrant).result().token,
        ctx.event("grant").result()["token"],
    ]
    return [received == [TOKEN] * 3, grant]


def test_a_secret_travels_between_runs_and_is_shown_nowhere(system):
    task = system.start_and_wait_for_task(outer)
    system.complete(task)
    assert system.output(task.instance_id) == [True, {"user": "ann", "token": MASK}]
    assert [run.output for run in system.instances(listener)] == [True]
    system.advance(days=2)
    runs = [system.instance(run.id) for run in system.instances()]
    letters = [system.request("GET", f"/dead-letters/{each['id']}").json for each in system.dead_letters()]
    assert [letter["content"]["input"] for letter in letters if letter["name"] == "unheard"] == [task.payload]
    shown = [task, runs, [system.journal(run.id) for run in runs], letters, system.webhooks, system.logs]
    assert (MASK in repr(system.webhooks), "hunter2" in repr(shown)) == (True, False)


@app.workflow
def forgetful(ctx: Context, restarted: bool) -> None:
    if not restarted:
        ctx.event("grant", returns=Grant)
        ctx.event("go").result()
        ctx.restart(True)


def test_the_dead_letter_of_an_event_that_a_wait_took_and_never_read_is_masked(system):
    run = system.start(forgetful, False)
    system.send_event("grant", {"token": "hunter2"}, instance_id=run)
    system.send_event("go")
    system.advance(days=2)
    (letter,) = system.dead_letters()
    content = system.request("GET", f"/dead-letters/{letter['id']}").json["content"]
    assert content["input"] == {"user": "ann", "token": MASK}


@app.workflow
def using(ctx: Context, grant: Grant) -> bool:
    return grant.token == TOKEN


def test_the_test_kit_sends_a_secret_and_not_its_mask(system):
    assert system.output(system.start(using, Grant(token=TOKEN))) is True


def test_a_refusal_does_not_quote_what_a_serializer_raised(system):
    def write(token):
        raise ValueError(token.get_secret_value())

    message = carried(system, Annotated[SecretStr, PlainSerializer(write)], TOKEN)[0].message
    assert ("`write`: ValueError" in message, "hunter2" in message) == (True, False)


@dataclasses.dataclass(frozen=True)
class Account:
    token: SecretStr
    spares: list[SecretStr] = dataclasses.field(default_factory=list)
    note: str | SecretStr = "plain"


@pytest.mark.parametrize("annotation", [list[Account], Any])
def test_plain_text_in_a_secrets_field_is_masked_too(system, annotation):
    account = Account("hunter2", [TOKEN, "hunter2"])
    (got,), shown = carried(system, annotation, [account])
    assert shown == [{"token": MASK, "spares": [MASK, MASK], "note": "plain"}]
    assert got == (
        Account(TOKEN, [TOKEN] * 2) if annotation is not Any else vars(Account(TOKEN, [TOKEN] * 2))
    )
    assert account.token == "hunter2"


def test_so_is_text_that_is_assigned_to_a_models(system):
    grant = Grant(token=TOKEN)
    grant.token = "hunter2"
    assert carried(system, Grant, grant) == (Grant(token=TOKEN), {"user": "ann", "token": MASK})
