"""What a completion is told: when it is repeated, late, of the wrong type, or for another tenant."""

from datetime import timedelta

import pytest

from earmark import App, Context, TimedOut

app = App(retention=timedelta(days=1))
question = app.task("question", returns=int | str)


@app.workflow
def asks(ctx: Context):
    try:
        return ctx.task(question, timeout=timedelta(hours=1)).result()
    except TimedOut:
        return "expired"


@pytest.fixture
def task(system):
    return system.start_and_wait_for_task(asks)


def test_a_repeat_and_a_rival_answer_are_told_apart(system, task):
    assert [system.complete(task, n).outcome for n in (7, 7, 8)] == ["accepted", "duplicate", "conflict"]
    assert system.output(task.instance_id) == 7


def test_a_result_of_the_wrong_type_is_refused_only_while_the_task_is_open(system, task):
    def status():
        return system.request("POST", f"/tasks/{task.id}/complete", json={"result": [7]}).status

    assert status() == 422
    assert system.complete(task, 7).outcome == "accepted"
    assert status() == 409


def test_a_late_answer_times_the_task_out(system, task):
    system.clock.skip(hours=2)
    assert system.complete(task, 7).outcome == "expired"
    assert system.output(task.instance_id) == "expired"


def test_another_tenant_finds_nothing_and_stores_nothing(system, task):
    reply = system.request("POST", f"/tasks/{task.id}/complete", json={"result": 7}, tenant="other")
    assert reply.status == 404
    assert [row for row in system.rows("state") if row["pk"].startswith("other/run/")] == []


def test_a_large_answer_to_a_purged_run_leaves_no_side_rows(system, task):
    system.clock.skip(hours=2)
    system.tick()
    system.clock.skip(days=2)
    system.tick()
    large = " ".join(str(n**3) for n in range(5000))
    assert system.request("POST", f"/tasks/{task.id}/complete", json={"result": large}).status == 404
    assert [row for row in system.rows("state") if "/run/" in row["pk"]] == []


def test_a_task_of_a_later_format_is_left_as_it_is(system, task):
    def stored():
        return next(r for r in system.rows("state") if r.get("k") == "task" and task.instance_id in r["pk"])

    system.runtime.aws.client("dynamodb").update_item(
        TableName=system.runtime.settings.state_table,
        Key={name: {"S": stored()[name]} for name in ("pk", "sk")},
        AttributeUpdates={"v": {"Value": {"N": "99"}, "Action": "PUT"}},
    )
    before = stored()
    assert system.request("POST", f"/tasks/{task.id}/complete", json={"result": 7}).status == 503
    assert stored() == before
