"""Messages that an earlier version sent still do their work, and a later version's are left to it."""

import json
from datetime import timedelta

import pytest

from earmark import App, Context
from earmark.core import resources

app = App()
pytestmark = pytest.mark.earmark(app, index_shards=1)


@app.workflow
def naps(ctx: Context, seconds: int) -> str:
    ctx.sleep(timedelta(seconds=seconds))
    return "awake"


def in_format_1(body):
    sent = json.loads(body)
    match sent.pop("type"):
        case "feed":
            sent = {"pk": f"{sent['tenant']}/feed", "resent": False, "feeds": sent["write_id"]}
        case "page":
            sent = {
                "pk": f"{sent['tenant']}/page",
                "sk": sent["lane"],
                "rows": sent["rows"],
                "at": sent["at"],
            }
    return json.dumps(sent | {"v": 1})


def test_each_kind_of_message_is_read_in_format_1(system):
    types = set()

    def send_in_format_1(call, proceed):
        for entry in call.params.get("Entries", [call.params]) if call.messages else ():
            types.add(json.loads(entry["MessageBody"])["type"])
            entry["MessageBody"] = in_format_1(entry["MessageBody"])
        return proceed()

    with system.intercepting(send_in_format_1):
        for _ in range(24):
            system.start(naps, 1, settle=False)
        system.start(naps, 3600, tenant="globex", settle=False)
        system.clock.skip(seconds=1)
        system.advance(minutes=59, ticks=False)
        system.invoke("bookmark_processor")
        system.advance(minutes=2, ticks=False)
    assert types == {"wake", "feed", "notice", "page"}
    assert {row["phase"] for row in system.rows("state") if row["type"] == "head"} == {"Finished"}
    assert system.messages == []


def put(system, queue, body):
    url = getattr(system.runtime.settings, queue.setting)
    system.queues.add(system.queues.at(url), body, "group", None, system.clock.now_ms())


def test_a_dead_letter_of_format_1_can_be_replayed(system):
    with system.dropping_messages() as dropped:
        run = system.start(naps, 0)
    dead = system.queues.at(system.runtime.settings.wake_queue_url).dead
    system.queues.add(dead, in_format_1(dropped[0]), "group", None, system.clock.now_ms())
    system.advance(minutes=30, ticks=False)
    (letter,) = system.dead_letters()
    system.request("POST", f"/dead-letters/{letter['id']}/replay").checked()
    system.advance(seconds=2, ticks=False)
    assert system.output(run) == "awake"


@pytest.mark.parametrize("queue", [resources.WAKE_QUEUE, resources.DELIVERY_QUEUE], ids=["wake", "delivery"])
def test_a_message_of_a_later_format_is_left_alone_and_ends_as_its_tenants_dead_letter(system, queue):
    put(system, queue, body := json.dumps({"v": 4, "type": "feed", "tenant": "acme", "write_id": "1"}))
    system.settle()
    assert (system.messages, system.logs[-1]["error_type"]) == ([body], "NewerFormat")
    system.advance(hours=2, ticks=False)
    (letter,) = system.dead_letters()
    assert json.dumps(body) in system.request("GET", f"/dead-letters/{letter['id']}").text
