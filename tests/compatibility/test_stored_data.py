"""What an earlier version stored, this one opens and finishes. If not, mend the code, not the fixture."""

import pytest

from earmark.runs import entries
from earmark.testing import emulator
from tests.compatibility import archive, frozen_app
from tests.compatibility.cases import CASES, carry_on
from tests.compatibility.frozen_app import CONNECTIONS, ORDER, PAYLOADS
from tests.compatibility.write_fixture import write

FIXTURES = sorted(archive.FOLDER.glob("*.jsonl"))
FIRST = archive.FOLDER / "0.1.0.jsonl"
"""Most tests are of this one. The later ones name their cases."""


@pytest.fixture(autouse=True)
def no_step_has_run():
    frozen_app.calls.clear()


def replay(system, letter):
    system.request("POST", f"/dead-letters/{letter['id']}/replay").checked()
    system.settle()


def announced(system):
    return [post.payload["workflowInstanceId"] for post in system.webhooks]


@pytest.mark.parametrize("with_messages", [True, False], ids=["by its messages", "by the sweeps"])
def test_work_in_flight_is_carried_on(with_messages):
    with archive.opened(FIRST, with_messages=with_messages) as (system, notes):
        assert (
            system.stats().items()
            >= {"pendingResumes": 4, "queuedEvents": 2, "outboxItems": 5, "deadLetters": 4}.items()
        )
        for letter in system.dead_letters():
            if with_messages and letter["source"] == "queue":
                replay(system, letter)
        system.advance(minutes=5, ticks=not with_messages)

        assert system.output("pending") == []
        assert system.output("answered")["ok"] is False
        assert system.instance("cancelling").sub_status == "Cancelled"
        assert [step for step, _ in frozen_app.calls] == ["release"]
        assert (system.output("on-publish"), system.output("signalled")) == (True, False)
        assert [task.payload for task in system.tasks()].count("for the child") == 2
        assert sorted(announced(system)) == ["never-visited", "webhook-unsent"]
        assert notes["webhookId"] in [post.headers["webhook-id"] for post in system.webhooks]
        left = {"pendingResumes": 0, "queuedEvents": 2, "outboxItems": 0}
        assert system.stats().items() >= (left | {"deadLetters": 2 if with_messages else 4}).items()


def test_every_waiting_run_finishes_and_no_recorded_step_runs_again():
    with archive.opened(FIRST, with_messages=True) as (system, notes):
        system.advance(minutes=1)
        answer, complete = {"result": {"ok": True}}, f"/tasks/{notes['taskId']}/complete"
        assert system.request("POST", complete, json=answer, key=notes["taskToken"]).status == 200
        assert system.heartbeat(system.task("on-heartbeat")).outcome == "accepted"
        for task in system.tasks(name="chore"):
            if task.instance_id not in ("on-first", "on-wait"):
                system.complete(task, task.payload)
        system.send_event("verdict", {"ok": True}, correlation_id="order/7")
        system.request(
            "PUT", f"{CONNECTIONS}/lapsed", json={"provider": "crm", "refreshToken": "new"}
        ).checked()
        system.retry("faulted")
        system.cancel("interrupted")
        system.start("listening", "early", instance_id="takes-kept-event")
        system.request("POST", "/environments/default/offboard").checked()  # Or it is refreshed for days.
        system.advance(days=3, hours=1)

        expected = {
            "on-task": {"reserved": 70, "ok": True, "at": "2026-01-06", "uuid": notes["uuid"]},
            "times-out": "expired",
            "on-all": PAYLOADS,
            "on-heartbeat": None,
            "on-event": True,
            "on-timer": "a kept signal",
            "on-child": ["for the child"],
            "child-unsent": ["for the child"],
            "on-first": "timer",
            "on-wait": 2,
            "restarted": [1, True, None],
            "on-retry": 2,
            "on-gate": "from new",
            "faulted": "billed",
            "takes-kept-event": True,
        }
        assert {run: system.output(run) for run in expected} == expected
        assert system.items("/workflow-instances", status="Running") == []
        assert [call for call in frozen_app.calls if call[0] != "release"] == [("ship", notes["shipKey"])]
        assert len(system.instances("nightly", tenant="scheduled")) == 4
        assert (
            system.stats().items()
            >= {"pendingResumes": 0, "queuedEvents": 0, "outboxItems": 0, "deadLetters": 4}.items()
        )


def test_an_interrupted_run_waits_for_a_retry_and_then_uses_the_answer_that_it_had():
    with archive.opened(FIRST, with_messages=True) as (system, _):
        system.advance(minutes=5)
        [run] = system.items("/workflow-instances", subStatus="Interrupted")
        error = system.request("GET", "/workflow-instances/interrupted").json["error"]
        assert (run["id"], error["type"], error["operation"]) == ("interrupted", "Interrupted", "review")

        frozen_app.calls.clear()
        system.retry("interrupted")
        output = system.output("interrupted")
        assert (output["reserved"], output["ok"], frozen_app.calls) == (70, True, [])


def test_an_event_that_comes_for_an_interrupted_run_is_checked_once_that_is_retried():
    with archive.opened(FIRST, with_messages=False) as (system, _):
        emulator.clients()[1].client("dynamodb").update_item(
            TableName=system.runtime.settings.state_table,
            Key={"pk": {"S": "acme/run/on-event"}, "sk": {"S": "head"}},
            AttributeUpdates={"phase": {"Value": {"S": "Interrupted"}}},
        )
        system.send_event("verdict", "a misfit", correlation_id="order/7")
        system.retry("on-event")
        system.send_event("verdict", {"ok": True}, correlation_id="order/7")
        assert system.output("on-event") is True


def test_keys_receipts_and_idempotency_still_hold():
    with archive.opened(FIRST, with_messages=False) as (system, notes):
        assert (
            system.request("GET", "/workflow-instances/finished", key=notes["apiKey"]).json["input"] == ORDER
        )
        receipts = [system.complete(notes["finishedTaskId"], {"ok": ok}).outcome for ok in (True, False)]
        assert receipts == ["duplicate", "conflict"]
        assert system.start("reviewed", ORDER, instance_id="finished") == "finished"
        again = system.send_event("verdict", {"ok": True}, correlation_id="early", idempotency_key="k")
        assert again == notes["keptEventId"]
        assert frozen_app.calls == []


def test_the_dead_letters_of_an_event_and_a_webhook_can_be_replayed():
    with archive.opened(FIRST, with_messages=False) as (system, _):
        letters = [letter for letter in system.dead_letters() if letter["source"] != "queue"]
        assert sorted(letter["source"] for letter in letters) == ["event", "outbox"]
        for letter in letters:
            replay(system, letter)
        run = system.start("late_listener")
        assert announced(system) == ["never-announced"]
        system.clock.skip(hours=2)
        system.advance(minutes=1)
        assert system.output(run) == "heard too late"


def test_the_messages_that_each_queue_gave_up_on_can_be_replayed():
    """No tick runs here, so only the replay can move their runs."""
    with archive.opened(FIRST, with_messages=False) as (system, _):
        letters = {letter["name"]: letter for letter in system.dead_letters() if letter["source"] == "queue"}
        assert (system.instance("never-woken").sub_status, announced(system)) == ("Pending", [])

        replay(system, letters["wake"])
        assert system.output("never-woken") == []

        replay(system, letters["delivery"])
        assert announced(system) == ["never-visited"]
        system.complete(system.webhooks[0].payload["taskId"], {"ok": True})
        assert system.output("never-visited")["ok"] is True
        assert sorted(letter["source"] for letter in system.dead_letters()) == ["event", "outbox"]


def test_connections_can_be_decrypted_refreshed_and_completed():
    with archive.opened(FIRST, with_messages=False) as (system, notes):

        def token(name, rejected=None):
            reply = system.request("POST", f"{CONNECTIONS}/{name}/token", json={"rejected": rejected})
            return reply.checked()["accessToken"]

        system.request(
            "POST", "/oauth/callback", json={"state": notes["oauthState"], "code": "code"}
        ).checked()
        assert [token("live"), token("static"), token("new")] == ["access-1", "key-1", "from code"]
        system.clock.skip(minutes=5)
        assert token("live", rejected="access-1") == "from refresh-1"
        assert system.request("GET", f"{CONNECTIONS}/static").json["metadata"] == {"region": "eu"}


@pytest.mark.parametrize("path", sorted(set(FIXTURES) - {FIRST}), ids=lambda path: path.stem)
def test_every_case_of_a_later_fixture_gives_its_result(path):
    with archive.opened(path, with_messages=True) as (system, notes):
        cases = {name: CASES[name] for name in notes["cases"]}
        results = carry_on(system, notes, cases)
        assert results == {name: case.result(notes) for name, case in cases.items()}


def test_every_kind_of_row_and_attribute_that_this_version_writes_is_in_a_fixture(tmp_path):
    """When this fails, what is stored has grown: run `make fixture`."""
    write(tmp_path / "today.jsonl")
    covered = set().union(*map(archive.attributes, FIXTURES))
    assert archive.attributes(tmp_path / "today.jsonl") <= covered
    assert {tag for kind, tag in covered if kind == "entry"} == entries._BY_TAG.keys()
