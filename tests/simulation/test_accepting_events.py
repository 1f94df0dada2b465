"""The journal has a typed wait's event before its bookmark is told, and a worker may die in between."""

from datetime import timedelta

from pydantic import BaseModel

from earmark import App, Context
from earmark.testing import Killed

app = App(retention=timedelta(minutes=1))
question = app.task("question")
seen: list[object] = []


@app.workflow
def reads(ctx: Context, then: str) -> str:
    if then == "again":
        return ctx.event("news", returns=str).result()
    news = ctx.event("news", returns=str).result()
    if then == "restarts":
        ctx.restart("again")
    if then == "asks":
        ctx.task(question).result()
    return news


def accepts(call):
    removes = "REMOVE" in call.params.get("UpdateExpression", "")
    return removes and "unchecked" in call.params["ExpressionAttributeNames"].values()


def die_before_accepting(call, proceed):
    if call.function == "worker" and accepts(call):
        raise Killed
    return proceed()


def test_a_purge_does_not_send_on_an_event_that_its_run_has_used(system):
    system.send_event("news", "once")

    with system.intercepting(die_before_accepting):
        assert system.output(system.start(reads, "ends")) == "once"
        system.advance(minutes=30)

    assert (system.instances(reads), system.events()) == ([], [])


def test_the_wake_of_a_worker_that_died_before_accepting_an_event_accepts_it(system):
    system.send_event("news", "first")
    with system.intercepting(die_before_accepting):
        system.start(reads, "asks")
    system.advance(minutes=10)

    system.send_event("news", "second")

    assert system.output(system.start(reads, "ends")) == "second"


def test_a_restart_that_runs_out_of_time_does_not_get_its_event_again(system):
    def stall_at_the_commit(call, proceed):
        reply = proceed()
        if call.operation == "UpdateItem" and call.params["Key"]["sk"] == {"S": "head"} and not stalled:
            stalled.append(True)
            system.clock.skip(seconds=59.7)
        return reply

    run, stalled = system.start(reads, "restarts"), []
    system.send_event("news", "once", settle=False)
    with system.intercepting(stall_at_the_commit):
        system.deliver("worker", remaining_seconds=60)
    system.advance(minutes=10)

    assert stalled and system.instance(run).sub_status == "Suspended"


class Scan(BaseModel):
    data: bytes


@app.workflow
def scans(ctx: Context) -> None:
    ctx.signal(ctx.instance_id, "scan", Scan(data=b"\xff"))
    seen.append(ctx.event("scan", returns=Scan).result().data)
    ctx.task(question).result()


def test_a_worker_that_was_overtaken_does_not_see_an_event_unchecked(system, before_write, rival_worker):
    seen.clear()

    with before_write(lambda: rival_worker("run"), type="waiter"):
        system.start(scans, instance_id="run")

    assert seen == [b"\xff"]
