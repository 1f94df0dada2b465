"""Whatever the app's code raises is recorded, with its own frames and its causes."""

import asyncio
import copy
import json
import os
import signal
import sys
from typing import Annotated

import pytest
from pydantic import AfterValidator

from earmark import (
    App,
    Cancelled,
    Context,
    Fatal,
    OAuthProvider,
    Retry,
    RetryAfter,
    StepFailed,
    Unauthorized,
    current_step,
)
from earmark.core.outbound import Reply
from earmark.testing import Killed
from tests.workflows.odd_errors import ODD, NoText, circular

each_odd = pytest.mark.parametrize("name", ODD)

app = App()
calls = []


@pytest.fixture(autouse=True)
def no_calls():
    calls.clear()


def throw(name):
    raise ODD[name]()


@app.step(retry=Retry(attempts=2))
def throwing(name: str) -> None:
    calls.append(name)
    throw(name)


@app.workflow
def in_step(ctx: Context, name: str) -> str:
    try:
        ctx.step(throwing, name)
    except StepFailed as failure:
        return failure.error_type


@app.workflow
def in_workflow(ctx: Context, name: str) -> None:
    throw(name)


@app.workflow
def in_validator(ctx: Context, name: Annotated[str, AfterValidator(throw)]) -> None: ...


class BadSignature(Unauthorized):
    def __init__(self):
        pass


@app.inbound("hook")
def in_hook(request):
    body = request.body
    if body == b"unsigned":
        raise BadSignature
    if body == b"grouped":
        raise ExceptionGroup("checks", [Unauthorized("The signature is old.")])
    return body if body == b"no event" else throw(body.decode())


@each_odd
def test_any_error_of_a_step_is_an_ordinary_failure(system, name):
    run = system.start(in_step, name)
    system.advance(seconds=5)
    assert (system.output(run), calls) == (name, [name] * 2)
    assert [failure["stack"][0]["function"] for failure in system.journal(run)[0]["failures"]] == [
        "throwing"
    ] * 2


@each_odd
def test_any_error_of_a_workflow_a_validator_or_an_inbound_function_is_recorded_or_refused(system, name):
    system.redeploy(app, log_tracebacks=True)
    run = system.instance(system.start(in_workflow, name))
    assert (run.sub_status, run.error["type"]) == ("Faulted", name)
    assert (
        system.request("POST", "/workflow-definitions/in_validator/dispatch", json={"input": name}).status
        == 422
    )
    reply = system.request("POST", "/hooks/acme/hook", body=name)
    assert (reply.status, name in reply.json["detail"]) == (401, True)


def test_an_inbound_functions_own_refusal_and_a_wrong_result_are_named(system):
    assert (
        system.request("POST", "/hooks/acme/hook", body="grouped").json["detail"] == "The signature is old."
    )
    assert system.request("POST", "/hooks/acme/hook", body="unsigned").status == 401
    assert "not a bytes" in system.request("POST", "/hooks/acme/hook", body="no event").json["detail"]


def in_task_group(*makers):
    async def one(make):
        raise make()

    async def main():
        async with asyncio.TaskGroup() as group:
            for make in makers:
                group.create_task(one(make))

    asyncio.run(main())


@app.step
def grouped(style: str) -> int:
    calls.append(current_step().attempt)
    if style == "fatal":
        in_task_group(ConnectionError, lambda: Fatal("The card was declined."))
    if style == "later" and len(calls) < 5:
        in_task_group(lambda: RetryAfter(10), lambda: RetryAfter(60))
    if style == "killed" and len(calls) == 1:
        in_task_group(Killed)
    return len(calls)


@app.workflow
def groups(ctx: Context, style: str) -> int:
    return ctx.step(grouped, style)


def test_fatal_in_a_task_group_ends_the_step_and_is_named(system):
    run = system.start(groups, "fatal")
    system.advance(minutes=5)
    error = system.journal(run)[0]["error"]
    assert (calls, error["type"]) == ([1], "Fatal")
    assert error["message"] == "The card was declined. (raised in a group with ConnectionError)"
    assert [frame["function"] for frame in error["stack"]] == ["grouped", "in_task_group", "main", "one"]


def test_retry_after_in_a_task_group_waits_the_longest_delay_and_uses_no_attempt(system):
    run = system.start(groups, "later")
    system.advance(seconds=59)
    assert calls == [1]
    system.advance(minutes=5)
    assert (system.output(run), calls) == (5, [1] * 5)


def test_a_step_waits_for_a_reconnect_from_inside_a_task_group(system):
    crm = OAuthProvider("crm", token_url="https://crm.test/token", client_id="id", client_secret="secret")
    connected = App(providers=[crm])
    connected.include(app)
    system.redeploy(connected)
    system.replace_step(
        grouped, lambda style: in_task_group(lambda: Fatal(len(current_step().access_token("crm"))))
    )
    system.receiver = lambda post: Reply(400, {}, b'{"error": "invalid_grant"}')
    path = "/environments/default/connections/crm"
    system.request("PUT", path, json={"provider": "crm", "refreshToken": "spent"}).checked()
    run = system.start(groups, "")
    assert (system.journal(run)[0]["gate"], system.journal(run)[0]["failures"]) == (
        "connection/default/crm",
        [],
    )
    system.request("PUT", path, json={"apiKey": "four"}).checked()
    system.settle()
    assert [(f["attempt"], f["message"]) for f in system.journal(run)[0]["failures"]] == [(1, "4")]


def test_a_kill_in_a_task_group_is_no_failure_of_the_step(system):
    run = system.start(groups, "killed")
    system.advance(hours=1)
    assert (system.output(run), system.journal(run)[0]["failures"]) == (2, [])


@app.workflow
def regrouping(ctx: Context, name: str) -> None:
    try:
        ctx.event("go").result()
        ctx.step(throwing, name)
    except (Cancelled, StepFailed) as error:
        caught = error
    raise BaseExceptionGroup("cleanup", [caught])


def test_earmarks_errors_keep_their_meaning_when_a_workflow_groups_them(system):
    cancelled, faulted = system.start(regrouping, "Odd"), system.start(regrouping, "Odd")
    system.cancel(cancelled)
    system.send_event("go")
    system.advance(seconds=5)
    assert system.instance(cancelled).sub_status == "Cancelled"
    assert system.instance(faulted).error["operation"] == "throwing"
    system.replace_step(throwing, calls.append)
    system.retry(faulted)
    assert len(calls) == 3


def deep_in_a_library():
    def hook(value):
        json.loads("{")

    json.loads('{"a": 1}', object_hook=hook)


@app.step(retry=Retry(attempts=1))
def parse() -> None:
    try:
        deep_in_a_library()
    except ValueError as error:
        raise LookupError(f"No order for {current_step().access_token('key')}.") from error


@app.workflow
def parsing(ctx: Context) -> None:
    ctx.step(parse)


@app.workflow
def parent(ctx: Context, depth: int) -> None:
    (ctx.child(parent, depth - 1) if depth else ctx.child(parsing)).result()


def chain(error):
    return [(error["type"], [f["function"] for f in error["stack"]]), *chain(error["cause"])] if error else []


@pytest.fixture
def api_key(system):
    system.request("PUT", "/environments/default/connections/key", json={"apiKey": "sk-planted"}).checked()


def test_a_failure_has_the_apps_frames_and_its_causes(system, api_key):
    run = system.start(parsing)
    of_step = [("LookupError", ["parse"]), ("JSONDecodeError", ["parse", "deep_in_a_library", "hook"])]
    error, entry = system.instance(run).error, system.journal(run)[0]
    assert chain(error) == [("StepFailed", ["parsing"]), *of_step]
    assert chain(entry["error"]) == chain(entry["failures"][0]) == of_step
    line = parsing.__code__.co_firstlineno + 2
    assert error["stack"] == [{"file": __file__, "line": line, "function": "parsing"}]


def test_the_causes_of_a_deep_failure_are_bounded(system, api_key):
    assert [kind for kind, _ in chain(system.instance(system.start(parent, 6)).error)] == ["ChildFailed"] * 5


@pytest.mark.parametrize("whole", [False, True])
def test_the_log_has_a_message_only_if_asked_and_never_a_token(system, api_key, whole):
    system.redeploy(app, log_tracebacks=whole)
    system.start(parsing)
    failed = next(line for line in system.logs if line["message"].startswith("step parse failed"))
    assert any(frame.endswith(" parse") for frame in failed["stack"])
    assert ("No order for [redacted]." in failed.get("traceback", "")) == whole
    assert "sk-planted" not in repr([system.logs, system.instances()[0].json])


def test_the_logged_stack_keeps_the_apps_frame_behind_many_of_a_librarys(system):
    class Uncopyable:
        __deepcopy__ = staticmethod(int.__add__)

    system.replace_step(parse, lambda: copy.deepcopy([[[[[[[[Uncopyable()]]]]]]]]))
    system.start(parsing)
    stack = next(line["stack"] for line in system.logs if line["message"].startswith("step parse failed"))
    assert (__file__ in stack[0], all("copy.py" in frame for frame in stack[1:]), len(stack)) == (
        True,
        True,
        9,
    )


def test_a_hidden_cause_and_one_inside_earmark_stay_hidden(system):
    def hiding():
        try:
            int("secret")
        except ValueError:
            raise KeyError("k") from None

    for replacement, kind in [
        (hiding, "KeyError"),
        (lambda: current_step().access_token("none"), "NotFound"),
    ]:
        system.replace_step(parse, replacement)
        assert [kind for kind, _ in chain(system.journal(system.start(parsing))[0]["error"])] == [kind]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("leave", "status"), [(lambda: sys.exit(3), 3), (lambda: None, 0), (lambda: 1 / 0, 1)]
)
def test_a_forked_child_ends_with_its_step_and_records_nothing(system, leave, status):
    worker = os.getpid()

    def forking(style):
        if not (child := os.fork()):
            return leave()
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

    def only_the_worker(call, proceed):
        if os.getpid() != worker:
            os._exit(99)
        return proceed()

    system.replace_step(grouped, forking)
    with system.intercepting(only_the_worker):
        assert system.output(system.start(groups, "")) == status


def test_ctrl_c_and_pytests_own_outcomes_stop_the_test_from_inside_a_step(system):
    system.replace_step(parse, lambda: signal.raise_signal(signal.SIGINT))
    if signal.getsignal(signal.SIGINT) not in (signal.SIG_IGN, signal.SIG_DFL):
        with pytest.raises(KeyboardInterrupt):
            system.start(parsing)
    system.replace_step(parse, lambda: pytest.fail("It must not run."))
    with pytest.raises(pytest.fail.Exception):
        system.start(parsing)


@app.workflow
def chatty(ctx: Context) -> str:
    ctx.log.info("named", filename="a.csv", name="n", level=3, msg="m", self=1, args=2, rows=5)
    ctx.log.warning("%d rows", "no number", extra=None)
    ctx.log.error("odd", loop=circular, big=10**5000, keys={(1, 2): 3}, extra={"module": "m", 4: 5})
    ctx.log.info(msg="%s", extra="text")
    ctx.log.log(30, "%s of %s", 1, 2)
    ctx.log.info(NoText())
    return "logged"


def test_logging_never_raises_and_loses_no_field(system):
    assert system.output(system.start(chatty)) == "logged"
    lines = [line for line in system.logs if line.get("location", "").startswith("chatty:")]
    assert [line["message"] for line in lines[:5]] == ["named", "%d rows no number", "odd", "%s", "1 of 2"]
    named = {"filename_": "a.csv", "name_": "n", "level_": 3, "msg_": "m", "self": 1, "args_": 2, "rows": 5}
    assert lines[0].items() >= (named | {"level": "INFO"}).items()
    assert (lines[2]["module_"], lines[2]["keys"], len(lines)) == ("m", "{(1, 2): 3}", 6)
