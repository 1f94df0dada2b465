"""Validators and serializers are the app's code: what they set stays in a context of their own."""

from contextvars import ContextVar
from typing import Annotated

from pydantic import AfterValidator, BaseModel, PlainSerializer

from earmark import App, Context

app = App()
current: ContextVar[str] = ContextVar("current", default="nobody")
seen = []


def note(name):
    seen.append(current.get())
    current.set(name)
    return name


class Account(BaseModel):
    name: Annotated[str, AfterValidator(note)]


Written = Annotated[str, PlainSerializer(note)]
confirm = app.task("confirm", payload=Written, returns=Account)


@app.step
def echo(name: Written) -> Account:
    return {"name": name}


@app.workflow
def flow(ctx: Context, account: Account) -> str:
    ctx.task(confirm, ctx.step(echo, account.name).name).result()
    return current.get()


def test_no_run_and_no_request_sees_what_a_validator_or_a_serializer_set(system):
    for tenant in ("acme", "globex"):
        seen.clear()
        task = system.start_and_wait_for_task(flow, {"name": tenant}, tenant=tenant)
        system.complete(task, {"name": tenant}, tenant=tenant)
        assert system.output(task.instance_id, tenant=tenant) == "nobody"
        assert set(seen) <= {"nobody", tenant}
