"""A need stays due until a worker has dealt with it, and no longer."""

from earmark import App, Context
from earmark.bookmarks import gates
from earmark.core.errors import GateClosed
from earmark.testing import Killed

app = App()
question = app.task("question")
gate_is_open: list[bool] = []


@app.workflow
def asks_in_turn(ctx: Context, count: int) -> None:
    for task in [ctx.task(question, number) for number in range(count)]:
        task.result()


@app.step
def behind_a_gate() -> None:
    if not gate_is_open:
        raise GateClosed("gate", "It is shut.", lambda: bool(gate_is_open))


@app.workflow
def gated(ctx: Context) -> None:
    ctx.step(behind_a_gate)


@app.workflow
def hears_twice(ctx: Context) -> list[str]:
    return list(ctx.all(ctx.event("news"), ctx.event("news")))


def suspends(call):
    """Only a suspension and an end set or remove the time to wake."""
    return "wa" in call.params.get("ExpressionAttributeNames", {}).values()


def test_a_run_that_has_used_its_answer_is_not_due(system):
    run = system.start(asks_in_turn, 2)

    system.complete(next(task for task in system.tasks(run) if task.payload == 0))

    assert [row["sk"] for row in system.rows("state") if "/run/" in row["pk"] and "due_at" in row] == []


def test_each_wake_of_a_fan_in_that_is_not_stale_is_acted_on(system):
    run = system.start(asks_in_turn, 8)

    for task in sorted(system.tasks(run), key=lambda task: task.payload):
        system.complete(task)

    assert system.instance(run).sub_status == "Finished"


def test_a_cancellation_that_comes_just_before_the_suspension_is_carried_out(system):
    def cancel_first(call, proceed):
        if suspends(call) and not cancelled:
            cancelled.append(True)
            system.cancel("run", settle=False)
        return proceed()

    cancelled = []
    with system.intercepting(cancel_first):
        system.start(asks_in_turn, 1, instance_id="run")

    assert system.instance("run").sub_status == "Cancelled"


def test_a_need_that_arises_just_before_the_last_is_cleared_stays(system):
    def open_after_the_suspension(call, proceed):
        reply = proceed()
        if suspends(call) and not gate_is_open:
            gate_is_open.append(True)
            gates.open_gate(system.runtime, "acme", "gate")
        return reply

    gate_is_open.clear()
    run = system.start(gated)
    gates.open_gate(system.runtime, "acme", "gate")  # It has shut again by the time the step is tried.
    with system.intercepting(open_after_the_suspension):
        system.settle()

    assert system.instance(run).sub_status == "Finished"


def test_an_event_that_is_handed_out_again_after_a_kill_reaches_each_run_once(system):
    def die_after_the_first_run(call, proceed):
        reply = proceed()
        if call.operation == "TransactWriteItems" and "target-receipt" in str(call.params) and not killed:
            killed.append(True)
            raise Killed
        return reply

    runs, killed = [system.start(hears_twice) for _ in range(2)], []
    with system.intercepting(die_after_the_first_run):
        system.request("POST", "/events/news/trigger", json={"input": "first"})
    system.advance(minutes=5)
    system.send_event("news", "second")

    assert killed and [system.output(run) for run in runs] == [["first", "second"]] * 2
