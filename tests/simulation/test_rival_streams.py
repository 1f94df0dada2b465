"""Two workers run one step at once, and the stream ends with the chunks of the one that is recorded."""

from contextvars import Context as Variables
from types import SimpleNamespace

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


def silent_beside_a_dying_rival(rival_worker):
    def silent():
        Variables().run(rival_worker, "run")
        return "silent"

    def dying():
        saying("lost")
        raise Killed

    return [silent, dying]


def test_a_run_does_not_end_on_the_chunks_of_a_rival(system, rival_worker):
    assert run(system, *silent_beside_a_dying_rival(rival_worker)) == ("silent", [])


question = app.task("question")


@app.workflow
def speaks_between_tasks(ctx: Context) -> None:
    ctx.task(question).result()
    ctx.task(question, ctx.step(speak)).result()


def test_a_run_does_not_wait_on_the_chunks_of_a_rival(system, rival_worker):
    now.attempts = silent_beside_a_dying_rival(rival_worker)
    system.complete(system.start_and_wait_for_task(speaks_between_tasks, instance_id="run"))
    system.advance(minutes=10)
    assert (system.task("run").payload, system.chunks("run")) == ("silent", [])
