"""A key that only reads never sees a secret, or a field that its model excludes."""

import json
from datetime import timedelta

import pytest
from pydantic import BaseModel, Field, SecretStr

from earmark import App, Context, Event, InboundRequest
from earmark.api import table
from tests.api.sample import refused

SENT = {"user": "ann", "password": "planted-1", "pin": "planted-2"}


class Login(BaseModel):
    user: str
    password: SecretStr
    pin: str = Field(default="", exclude=True)


app = App(event_ttl=timedelta(minutes=1))
ask = app.task("ask", payload=Login, returns=Login)


@app.step
def echo(login: Login) -> Login:
    return login


@app.workflow(on_event="logged-in")
def use(ctx: Context, login: Login) -> Login:
    ctx.report(ctx.step(echo, login))
    ctx.task(ask, login).result()
    return ctx.event("again", returns=Login).result()


@app.workflow
def send(ctx: Context, login: Login) -> None:
    ctx.publish("unheard", login)
    ctx.signal("used", "unheard", login)
    ctx.child(use, login, detached=True)


@app.workflow
def heedless(ctx: Context, first: bool) -> None:
    """Restarts without reading the event that its wait took, which is then kept again."""
    if first:
        ctx.event("unread", returns=Login)
        ctx.event("restart").result()
        ctx.restart(False)


@app.workflow(on_event="counted")
def count(ctx: Context, number: int) -> None: ...


@app.inbound("hook")
def hook(request: InboundRequest) -> list[Event]:
    return [Event(name, Login(**SENT)) for name in ("unheard", "counted")]


def all_that_a_reader_sees(system):
    """The answer of each GET route, for everything that the lists name."""
    key, runs = system.key(permissions=["read"]), system.instances()
    ids = {"id": [run.id for run in runs] + [letter["id"] for letter in system.dead_letters()] + ["nightly"]}
    ids["taskId"] = [entry["taskId"] for run in runs for entry in system.journal(run.id) if entry["taskId"]]
    paths = []
    for route in (route for route in table.routes() if route.method == "GET" and route.permissions):
        paths += [] if route.parameters else [route.template]
        for name in ids.keys() & route.parameters if len(route.parameters) == 1 else ():
            paths += [route.template.replace(f"{{{name}}}", value) for value in ids[name]]
    replies = {path: system.request("GET", path, key=key) for path in paths}
    return {path: json.dumps(reply.json) for path, reply in replies.items() if reply.status == 200}


def test_no_route_shows_a_reader_a_secret(system):
    system.start(use, SENT, instance_id="used")
    system.complete(system.task(), SENT)
    system.send_event("again", SENT)
    system.send_event("logged-in", SENT)
    system.start(send, SENT)
    system.start(heedless, True)
    system.send_event("unread", SENT), system.send_event("restart")
    system.put_schedule("nightly", "use", "0 0 1 1 *", input=SENT)
    system.request("POST", "/hooks/acme/hook", key=None).checked()
    system.advance(minutes=3)
    seen = all_that_a_reader_sees(system)
    assert {path: text for path, text in seen.items() if "planted" in text or "/snapshot" in path} == {}
    assert sum('"ann"' in text for path, text in seen.items() if path.startswith("/dead-letters/")) == 5


@pytest.mark.parametrize("waiting", [0, 1, 2])
def test_an_event_that_does_not_fit_a_wait_is_masked_by_its_type(system, waiting):
    runs = [system.start(heedless, True) for _ in range(waiting)]
    system.send_event("unread", SENT | {"user": 7})
    runs = runs or [system.start(heedless, True)]
    (letter,) = system.dead_letters()
    content = system.request("GET", f"/dead-letters/{letter['id']}").checked()["content"]
    assert content["input"] == {"user": 7, "password": "**********", "pin": "**********"}

    mended = App()
    mended.workflow("heedless")(lambda ctx, first: ctx.event("unread").result()["password"])
    system.redeploy(mended)
    system.cancel(runs[0], force=True), system.cancel(runs[-1], force=True)
    run = system.start("heedless", True)
    system.request("POST", f"/dead-letters/{letter['id']}/replay").checked()
    system.settle()
    assert system.output(run) == "planted-1"


@pytest.mark.parametrize("operator", [False, True])
def test_a_snapshot_needs_its_own_permission(system, operator):
    path = f"/workflow-instances/{system.start(use, SENT)}/snapshot"

    def fetch(permission):
        key = system.key(permissions=[permission], operator=operator)
        return system.request("GET", path, key=key, headers={"X-Tenant-Id": "acme"})

    refused(fetch("read"), 403, "forbidden", "'snapshots'")
    assert [fetch(permission).status for permission in ("snapshots", "admin")] == [200, 200]


def test_an_operator_can_grant_it(system):
    body, operator = {"permissions": ["read", "snapshots"]}, system.key(operator=True)
    key = system.request("POST", "/tenants/acme/keys", json=body, key=operator).checked()["key"]
    system.request("GET", f"/workflow-instances/{system.start(use, SENT)}/snapshot", key=key).checked()
