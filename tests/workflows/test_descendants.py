"""Deleting a run with its children."""

from datetime import timedelta

from earmark import App, Context

app = App()


@app.workflow
def tree(ctx: Context, depth: int) -> None:
    ctx.all(*[ctx.child(tree, depth - 1) for _ in range(2 if depth else 0)])


@app.workflow
def lingering(ctx: Context) -> None:
    ctx.child(tree, 0).result()
    ctx.event("never").result()


@app.workflow
def leaving_one_behind(ctx: Context) -> None:
    ctx.child(lingering, detached=True)


def delete(system, run, children="true"):
    return system.request("DELETE", f"/workflow-instances/{run}", params={"children": children})


def test_the_whole_tree_is_hidden_at_once_and_then_purged(system):
    run, other = system.start(tree, 2), system.start(tree, 0)
    delete(system, run).checked()
    assert [found.id for found in system.instances()] == [other]
    system.clock.skip(minutes=10)
    system.tick()
    assert {row["pk"] for row in system.rows("state") if "ttl" not in row or "out" in row} == {
        f"acme/run/{other}"
    }


def test_children_stay_unless_they_are_asked_for(system):
    delete(system, system.start(tree, 1), children="false").checked()
    assert len(system.instances()) == 2


def test_a_running_descendant_stays_and_a_running_run_is_refused_whole(system):
    run = system.start(leaving_one_behind)
    (running,) = system.instances(lingering)
    assert delete(system, running.id).json["code"] == "running"
    assert len(system.instances()) == 3
    delete(system, run).checked()
    assert [found.id for found in system.instances()] == [running.id]


def test_a_tree_that_outlasts_a_request_is_finished_by_repeating_it(system):
    run = system.start(tree, 2)

    def slow_writes(call, proceed):
        system.clock.skip(seconds=10 * (call.operation == "UpdateItem"))
        return proceed()

    with system.intercepting(slow_writes):
        statuses = [delete(system, run).status for _ in range(3)]
    assert statuses == [503, 503, 200]
    assert system.instances() == []


@app.workflow
def rounds(ctx: Context, left: int) -> None:
    """Each round has a child that restarts too."""
    ctx.child(twice, left).result()
    ctx.sleep(timedelta(minutes=10))
    if left:
        ctx.restart(left - 1)


@app.workflow
def twice(ctx: Context, number: int) -> None:
    if number >= 0:
        ctx.child(tree, 0).result()
        ctx.sleep(timedelta(minutes=10))
        ctx.restart(-1 - number)


def left_for_ever(system):
    return {row["pk"] for row in system.rows("state") if "ttl" not in row}


def test_children_from_before_a_restart_are_listed_and_deleted(system):
    run = system.start(rounds, 2)
    system.advance(minutes=65, ticks=False)
    other = system.start(tree, 0)
    assert [child.input for child in system.instances(parent=run)] == [-1, -2, -3]
    paged = system.items("/workflow-instances", parentWorkflowInstanceId=run, pageSize=1)
    assert [child["id"] for child in paged] == [child.id for child in system.instances(parent=run)]
    delete(system, run).checked()
    assert [found.id for found in system.instances()] == [other]
    system.clock.skip(minutes=10)
    system.tick()
    assert left_for_ever(system) == set()
    assert system.instance(other).sub_status == "Finished"


def test_children_from_just_before_a_restart_are_deleted(system):
    run = system.start(hasty, 1)
    assert len(system.instances(parent=run)) == 2
    delete(system, run).checked()
    assert system.instances() == []


@app.workflow
def hasty(ctx: Context, left: int) -> None:
    ctx.child(tree, 0).result()
    if left:
        ctx.restart(left - 1)


def test_finding_them_takes_the_same_calls_however_many_runs_there_are(system):
    run = system.start(twice, 0)
    system.advance(minutes=11, ticks=False)
    system.calls.clear()
    assert len(system.items("/workflow-instances", parentWorkflowInstanceId=run)) == 1
    assert not any("IndexName" in call.params for call in system.calls)


def test_a_parent_that_restarts_for_ever_does_not_keep_a_row_for_each_child(system):
    system.start(rounds, 9)
    counts = []
    for _ in range(3):
        system.advance(minutes=41, ticks=False)
        for child in system.instances(twice):
            delete(system, child.id)
        system.tick()
        system.advance(minutes=19, ticks=False)
        system.tick()
        counts.append(sum("/children/" in row["pk"] for row in system.rows("state")))
    assert counts[2] <= counts[0]
