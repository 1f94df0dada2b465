from earmark import App, ChildFailed, Context
from earmark.testing import aws_error

app = App()
hold = app.task("hold", returns=str)


@app.workflow
def held(ctx: Context) -> str:
    answer = ctx.task(hold).result()
    if answer == "boom":
        raise ValueError("it broke")
    return answer


@app.workflow
def parent(ctx: Context):
    try:
        return ctx.child(held, correlation_id="c1").result()
    except ChildFailed as failed:
        return [failed.name, failed.error_type, failed.message]


@app.workflow
def square(ctx: Context, n: int) -> int:
    return n * n


@app.workflow
def fan_out(ctx: Context, count: int) -> int:
    return sum(ctx.all(*(ctx.child(square, n) for n in range(count))))


@app.workflow
def leaves(ctx: Context):
    return [ctx.child(held).id, ctx.child(held, detached=True).id]


@app.workflow
def bottomless(ctx: Context):
    return ctx.child(bottomless).result()


def test_a_childs_output_reaches_its_parent(system):
    run = system.start(parent)
    task = system.task()
    (summary,) = system.items("/workflow-instances", correlationId="c1")
    assert (summary["id"], summary["parentWorkflowInstanceId"]) == (task.instance_id, run)
    system.complete(task, "fine")
    assert system.output(run) == "fine"


def test_a_childs_fault_reaches_its_parent(system):
    run = system.start(parent)
    system.complete(system.task(), "boom")
    assert system.output(run) == ["held", "ValueError", "it broke"]


def test_a_childs_cancellation_reaches_its_parent(system):
    run = system.start(parent)
    system.cancel(system.task().instance_id)
    assert system.output(run)[:2] == ["held", "Cancelled"]


def test_cancelling_a_parent_cancels_its_child(system):
    run = system.start(parent)
    task = system.task()
    system.cancel(run)
    assert [system.instance(id).sub_status for id in (run, task.instance_id)] == ["Cancelled"] * 2
    assert system.complete(task, "late").outcome == "cancelled"


def test_only_a_detached_child_outlives_its_parent(system):
    attached, detached = system.output(system.start(leaves))
    assert system.instance(attached).sub_status == "Cancelled"
    system.advance(days=40)
    system.complete(system.task(detached), "alone")
    assert system.output(detached) == "alone"


def test_a_doubled_report_counts_once(system, caplog):
    caplog.set_level("DEBUG", "earmark")
    run = system.start(parent)
    task = system.task()
    refusals = []

    def fail_to_finish_the_child(call, proceed):
        key = call.params.get("Key", {})
        is_head = key == {"pk": {"S": f"acme/run/{task.instance_id}"}, "sk": {"S": "head"}}
        if call.operation == "UpdateItem" and is_head and len(refusals) < 2:
            refusals.append(call)
            raise aws_error()
        return proceed()

    with system.intercepting(fail_to_finish_the_child):
        system.complete(task, "once")
        system.advance(minutes=1)
    assert len(refusals) == 2
    assert system.output(run) == system.output(task.instance_id) == "once"
    assert [line["message"] for line in system.logs].count("child completed") == 1


def test_a_cancellation_that_overtakes_the_start_still_cancels(system):
    def refuse_starts(call, proceed):
        item = call.params.get("Item", {})
        if call.function == "worker" and item.get("sk") == {"S": "head"} and "cancel" not in item:
            raise aws_error()
        return proceed()

    with system.intercepting(refuse_starts):
        attached, detached = system.output(system.start(leaves))
    system.advance(minutes=2)
    assert system.instance(attached).sub_status == "Cancelled"
    assert [task.instance_id for task in system.tasks()] == [detached]
    assert system.stats()["outboxItems"] == 0


def test_a_fan_out_goes_on_across_invocations(system):
    run = system.start(fan_out, 30, settle=False)
    system.settle(remaining_seconds=0.1)
    assert system.output(run) == sum(n * n for n in range(30))
    assert len(system.items("/workflow-instances")) == 31


def test_runaway_children_stop_at_the_depth_limit(system, monkeypatch):
    monkeypatch.setattr("earmark.core.bounds.RUN_DEPTH", 3)
    run = system.start(bottomless)
    assert "3 deep" in system.instance(run).error["message"]
    assert len(system.instances()) == 4
