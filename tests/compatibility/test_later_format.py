"""What a later version stored is left for that version, which is all that is done for a rollback."""

import json

from earmark.storage.rows import FORMAT
from earmark.testing import System, emulator
from tests.compatibility.frozen_app import ORDER, app


def raise_format(system, run, row_type):
    dynamodb, table = emulator.clients()[1].client("dynamodb"), system.runtime.settings.state_table
    for item in emulator.scan(table):
        if (item["pk"]["S"], item["type"]["S"]) == (f"acme/run/{run}", row_type):
            dynamodb.put_item(TableName=table, Item=item | {"v": {"N": str(FORMAT + 1)}})


def test_rows_and_messages_of_a_later_format_are_left_alone():
    def later_rows():
        return [row for row in system.rows() if row["v"] > FORMAT]

    with System(app) as system:
        system.start("reviewed", ORDER, instance_id="bookmark")
        system.complete(system.task("bookmark"), {"ok": True}, settle=False)
        system.receiver = lambda post: 503
        system.start("reviewed", ORDER, instance_id="item", settle=False)
        system.start("chores", [], instance_id="head", settle=False)
        raise_format(system, "bookmark", "op")
        raise_format(system, "head", "head")
        system.settle()
        raise_format(system, "item", "outbox-item")
        with system.dropping_messages() as dropped:
            system.start("chores", [], instance_id="message")
        body = json.dumps(json.loads(*dropped) | {"v": FORMAT + 1})
        queue = system.queues.at(system.runtime.settings.wake_queue_url)
        system.queues.add(queue, body, "later", "later", system.clock.now_ms())
        before = later_rows()

        system.advance(minutes=10, ticks=False)
        assert system.instance("message").sub_status == "Pending"
        system.advance(minutes=20)

        assert sorted(row["type"] for row in before) == ["head", "op", "outbox-item"]
        assert later_rows() == before
        assert system.request("GET", "/workflow-instances/head").status == 503
        letters = [system.request("GET", f"/dead-letters/{x['id']}").checked() for x in system.dead_letters()]
        assert body in [letter["content"]["body"] for letter in letters]
