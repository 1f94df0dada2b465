"""Two workers run one step at once, and the stream ends with the chunks of the one that is recorded."""

from contextvars import Context as Variables
from types import SimpleNamespace

import pytest

from earmark import App, Context, current_step
from earmark.testing import Killed

app = App()
now = SimpleNamespace()


@app.step
def speak() -> str:
    return now.attempts.pop(0)()


@app.workflow
def speaks(ctx: Context) -> str:
    return ctx.step(speak)


question = app.task("question")


@app.workflow
def speaks_between_tasks(ctx: Context) -> None:
    ctx.task(question).result()
    ctx.step(speak)
    ctx.task(question).result()


def saying(text):
    current_step().emit(text)
    return text


def run(system, *attempts):
    now.attempts = list(attempts)
    system.start(speaks, instance_id="run")
    system.advance(minutes=10)
    return system.output("run"), system.chunks("run")


def test_an_attempt_that_a_rival_has_retracted_is_not_recorded(system, rival_worker):
    def die_after_retracting(call, proceed):
        reply = proceed()
        if call.operation == "TransactWriteItems":
            raise Killed
        return reply

    def overtaken():
        saying("first")
        with system.intercepting(die_after_retracting):
            Variables().run(rival_worker, "run")
        return "first"

    assert run(system, overtaken, lambda: saying("second")) == ("second", ["second"])


def test_a_worker_that_has_been_overtaken_adds_no_chunk(system, rival_worker):
    def overtaken():
        Variables().run(rival_worker, "run")
        return saying("late")

    assert run(system, overtaken, lambda: "silent") == ("silent", [])


@pytest.mark.parametrize("workflow", [speaks, speaks_between_tasks])
def test_a_run_neither_ends_nor_waits_on_the_chunks_of_a_rival(system, rival_worker, workflow):
    def silent():
        Variables().run(rival_worker, "run")
        return "silent"

    def dying():
        saying("lost")
        raise Killed

    now.attempts = [silent, dying]
    system.start(workflow, instance_id="run")
    for task in system.tasks():
        system.complete(task)
    system.advance(minutes=10)
    results = [entry["result"] for entry in system.journal("run") if entry["name"] == "speak"]
    assert (results, system.chunks("run")) == (["silent"], [])
