"""Regression tests for bugs that the simulation found with two workers on one run."""

from contextlib import contextmanager

import pytest

from earmark import App, Context, Fatal, current_step
from earmark.bookmarks import gates
from earmark.core.errors import GateClosed
from earmark.history import History
from earmark.storage import due
from earmark.testing import Killed

app = App()
question = app.task("question")


@app.workflow
def asks_twice(ctx: Context) -> list[int]:
    return [ctx.task(question, number).result() for number in range(2)]


@contextmanager
def torn_read(system, meanwhile):
    """The worker's next query sees the rows as they are now, and then any that `meanwhile` adds."""
    pending = [meanwhile]

    def tear(call, proceed):
        if not (pending and call.function == "worker" and call.operation == "Query"):
            return proceed()
        early = proceed()["Items"]
        pending.pop()()
        seen = [item["sk"] for item in early]
        late = proceed()
        return late | {"Items": early + [item for item in late["Items"] if item["sk"] not in seen]}

    with system.intercepting(tear):
        yield
    assert not pending, "The query never came."


def test_a_worker_with_a_torn_journal_does_not_clear_an_answer_that_it_never_used(system, rival_worker):
    first = system.start_and_wait_for_task(asks_twice, instance_id="run")

    def answer_both():
        with system.dropping_messages():
            system.complete(first, 10, settle=False)
            rival_worker("run")
            system.complete(system.task("run"), 20, settle=False)

    with torn_read(system, answer_both):
        rival_worker("run")
    system.advance(minutes=2)
    assert system.output("run") == [10, 20]


@app.step
def count_up(number: int) -> None:
    current_step().report(number)


@app.workflow
def counts(ctx: Context, restarts: bool) -> None:
    ctx.step(count_up, 1 if restarts else 2)
    if restarts:
        ctx.restart(False)


@app.workflow
def counts_twice(ctx: Context) -> None:
    ctx.step(count_up, 1)
    ctx.step(count_up, 2)


@pytest.mark.parametrize(("workflow", "input"), [(counts_twice, None), (counts, True)])
def test_a_worker_that_was_overtaken_does_not_set_the_progress_back(
    system, before_write, rival_worker, workflow, input
):
    def overtake():
        rival_worker("run")
        rival_worker("run")
        system.clock.skip(seconds=2)

    with before_write(overtake, sk="progress"):
        system.start(workflow, input, instance_id="run")
    assert (system.instance("run").sub_status, system.instance("run").progress) == ("Finished", 2)


@app.step
def fails_at_first() -> None:
    if not fixed:
        raise Fatal("Not yet.")


@app.workflow
def asks_after_a_fault(ctx: Context) -> int:
    ctx.step(fails_at_first)
    return ctx.task(question).result()


fixed: list[bool] = []


@pytest.mark.parametrize("answered", [False, True])
def test_a_worker_that_read_a_faulted_head_leaves_the_retried_run_alone(system, rival_worker, answered):
    fixed.clear()
    system.start(asks_after_a_fault, instance_id="run")
    task = []

    def retry():
        fixed.append(True)
        with system.dropping_messages():
            system.request("POST", "/workflow-instances/run/retry").checked()
            rival_worker("run")
            task.append(system.task("run"))
            if answered:
                system.complete(task[0], 7, settle=False)

    def as_if_due(call, proceed):
        """Make the failed step look due. With nothing due, the worker would skip the run."""
        reply = proceed()
        for item in reply.get("Items", []) if call.function == "worker" else []:
            if item.get("s") == {"S": "failed"}:
                item["due_shard"] = {"S": "resume/0"}
        return reply

    with torn_read(system, retry), system.intercepting(as_if_due):
        rival_worker("run")
    if not answered:
        assert system.complete(task[0], 7).outcome == "accepted"
    system.advance(minutes=2)
    assert system.output("run") == 7


gate_is_open: list[bool] = []


@app.step
def behind_a_gate() -> str:
    if not gate_is_open:
        raise GateClosed("gate", "It is shut.", lambda: bool(gate_is_open))
    return "through"


@app.workflow
def gated(ctx: Context) -> str:
    ctx.task(question)
    return ctx.step(behind_a_gate)


@pytest.fixture
def parked(system):
    """A run whose step is parked, and which an answer is about to wake."""
    gate_is_open.clear()
    system.complete(system.start_and_wait_for_task(gated, instance_id="run"), settle=False)


def open_the_gate(system):
    gate_is_open.append(True)
    gates.open_gate(system.runtime, "acme", "gate")
    system.advance(hours=1)


@pytest.mark.usefixtures("parked")
def test_a_parked_step_that_a_dying_worker_takes_up_is_not_forgotten(system):
    def die_after_a_rival_has_cleared_the_need(call, proceed):
        if call.function != "worker" or call.operation != "UpdateItem" or gate_is_open != [True]:
            return proceed()
        gate_is_open.append(True)
        for row in History.read("acme/run/run").bookmarks.values():
            due.clear(row)
        proceed()
        raise Killed

    gate_is_open.append(True)
    with system.intercepting(die_after_a_rival_has_cleared_the_need):
        system.deliver("worker")
    open_the_gate(system)
    assert system.output("run") == "through"


@pytest.mark.usefixtures("parked")
def test_a_slow_worker_does_not_remove_the_waiter_of_a_step_that_has_parked_again(system):
    held_up = []

    def stall_removals(call, proceed):
        if call.operation != "BatchWriteItem":
            return proceed()
        held_up.append(proceed)
        return {}

    # A resent wake makes the worker count the attempt first, which takes the step off its gate.
    system.queues.at(system.runtime.settings.wake_queue_url).messages.clear()
    with system.intercepting(stall_removals):
        system.advance(minutes=2)
    for remove in held_up:
        remove()
    open_the_gate(system)
    assert system.output("run") == "through"
    assert [row["sk"] for row in system.rows("state") if "/gate/" in row["pk"]] == []


@pytest.mark.usefixtures("parked")
def test_a_resume_from_a_gate_that_is_stuck_grows_old_for_the_alarm(system):
    system.settle()
    with system.dropping_messages():
        gates.open_gate(system.runtime, "acme", "gate")
        for _ in range(3):
            system.clock.skip(minutes=5)
            age_seconds = system.invoke("bookmark_processor")["OldestOverdueSeconds"]
    assert 900 <= age_seconds < 901


during_the_step = []
code_changed: list[bool] = []


@app.step
def work() -> None:
    if during_the_step:
        during_the_step.pop()()


@app.workflow
def works_between_answers(ctx: Context) -> None:
    first = ctx.task(question, 1)
    second = None if code_changed else ctx.task(question, 2)
    first.result()
    ctx.step(work)
    ctx.step(work)
    if second:
        second.result()


@pytest.mark.parametrize("phase", ["Suspended", "Interrupted"])
def test_a_worker_that_was_overtaken_does_not_leave_the_run_executing(system, rival_worker, phase):
    def overtake():
        rival_worker("run")
        system.clock.skip(seconds=2)

    code_changed.clear()
    system.start(works_between_answers, instance_id="run")
    if phase == "Interrupted":
        code_changed.append(True)
    during_the_step.append(overtake)
    system.complete(next(task for task in system.tasks("run") if task.payload == 1))
    assert (during_the_step, system.instance("run").sub_status) == ([], phase)


@app.step
def nothing() -> None:
    pass


@app.workflow
def staged(ctx: Context) -> None:
    for stage in ("early", "late"):
        ctx.tag("stage", stage)
        ctx.step(nothing)
    ctx.task(question).result()


def test_a_worker_that_was_overtaken_does_not_set_a_tag_back(system, rival_worker):
    overtaken = []

    def overtake_and_kill_both(call, proceed):
        if not overtaken and call.operation == "UpdateItem" and "early" in str(call.params):
            overtaken.append("the rival runs")
            rival_worker("run")
            proceed()
            raise Killed
        if call.params.get("Item", {}).get("k") == {"S": "task"}:
            raise Killed
        return proceed()

    with system.intercepting(overtake_and_kill_both):
        system.start(staged, instance_id="run")
    system.advance(minutes=15)
    assert overtaken and system.instance("run").tags == {"stage": "late"}


def test_the_loser_of_the_fence_sends_no_wake(system, before_write, rival_worker):
    with before_write(lambda: rival_worker("run"), k="task"):
        system.start(asks_twice, instance_id="run")
    assert [call.messages for call in system.calls if call.function == "worker" and call.messages] == []
    for answer in (10, 20):
        system.complete(system.task("run"), answer)
    assert system.output("run") == [10, 20]
