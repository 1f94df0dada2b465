"""A change on condition that a schedule or a limit is still as the caller saw it."""

import pytest

from earmark import App, Context

app = App()
app.limit("crm", concurrency=2)


@app.workflow
def echo(ctx: Context, text: str) -> str:
    return text


NIGHTLY = {"workflow": "echo", "cron": "@daily", "input": "a"}
# A path, what it holds at first, a colleague's change, and ours.
SUBJECTS = {
    "schedule": ("/schedules/s", NIGHTLY, NIGHTLY | {"paused": True}, NIGHTLY | {"input": "b"}),
    "limit": ("/limits/crm", {"concurrency": 3}, {"concurrency": 3, "paused": True}, {"concurrency": 4}),
}


@pytest.fixture(params=SUBJECTS)
def subject(request, system):
    path, first, theirs, ours = SUBJECTS[request.param]
    version = system.request("PUT", path, json=first).checked()["version"]
    return path, {"If-Match": f'"{version}"'}, theirs, ours


def change(system, method, path, body, headers=None):
    return system.request(method, path, headers=headers, **({"json": body} if method == "PUT" else {}))


@pytest.mark.parametrize("midway", [False, True], ids=["before", "between the read and the write"])
@pytest.mark.parametrize(("first", "second"), [("PUT", "PUT"), ("DELETE", "PUT"), ("PUT", "DELETE")])
def test_a_colleagues_change_is_not_undone(system, subject, first, second, midway):
    path, seen, theirs, ours = subject
    left = []

    def colleague():
        left.append(None)
        change(system, first, path, theirs).checked()
        system.settle()
        left[0] = system.request("GET", path).json.get("version")

    def before_the_write(call, proceed):
        if call.writes and not left:
            colleague()
        return proceed()

    if not midway:
        colleague()
    with system.intercepting(before_the_write):
        reply = change(system, second, path, ours, seen)
    assert (reply.status, reply.json["code"]) == (412, "changed")
    assert [system.request("GET", path).json.get("version")] == left


def test_a_version_outlasts_slots_and_jobs_and_a_repeat_gets_the_same_answer(system, subject):
    path, seen, theirs, ours = subject
    system.advance(days=2)
    saved, again = (change(system, "PUT", path, ours, seen).checked() for _ in range(2))
    assert saved == again
    assert change(system, "PUT", path, theirs, seen).status == 412
    assert change(system, "DELETE", path, None, {"If-Match": f'"old", {saved["version"]}'}).status == 200


def test_a_schedule_is_made_only_if_its_id_is_free(system):
    new = {"If-None-Match": "*"}
    assert change(system, "PUT", "/schedules/s", NIGHTLY, {"If-Match": "*"}).status == 412
    assert [change(system, "PUT", "/schedules/s", NIGHTLY, new).status for _ in range(2)] == [200, 200]
    taken = change(system, "PUT", "/schedules/s", NIGHTLY | {"input": "b"}, new)
    assert (taken.status, "'s' exists already" in taken.json["detail"]) == (412, True)
    assert system.schedules()[0]["input"] == "a"


def test_an_empty_condition_is_not_taken_for_none(system, subject):
    path, _, _, ours = subject
    assert change(system, "PUT", path, ours, {"If-Match": ""}).status == 412
