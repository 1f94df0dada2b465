"""The values of a run that a release stored, as it is replayed elsewhere or its journal is converted."""

import json
import random
import zlib

import pytest

from earmark import App
from earmark.authoring.app import catalog_of
from earmark.lifecycle.snapshots import RunSnapshot
from earmark.testing import emulator
from earmark.worker import dry_run
from tests.compatibility import archive, frozen_app

RELEASED = archive.FOLDER / "0.2.0.jsonl"


@pytest.mark.parametrize("path", [RELEASED, archive.FOLDER / "0.3.0.jsonl"], ids=lambda path: path.stem)
def test_a_snapshot_is_replayed_where_there_are_no_tables(path, monkeypatch):
    with archive.opened(path, with_messages=False) as (system, _):
        runs = [run["id"] for run in system.items("/workflow-instances", status="Running")]
        exported = [system.request("GET", f"/workflow-instances/{run}/snapshot").checked() for run in runs]
    monkeypatch.setattr("earmark.storage.tables._binding", None)  # As in the process of `earmark check`.
    snapshots = list(map(RunSnapshot.model_validate, exported))
    assert {dry_run.follow(catalog_of(frozen_app.app), each).interruption for each in snapshots} == {None}
    assert all("no longer has" in dry_run.follow(catalog_of(App()), each).interruption for each in snapshots)


def test_a_run_that_is_converted_while_it_awaits_its_turn_still_takes_a_newer_input():
    """Its input is too long to stay on a head that has entries beside it."""
    stored = b"z" + zlib.compress(json.dumps(random.Random(0).randbytes(2000).hex()).encode())
    with archive.opened(RELEASED, with_messages=False) as (system, _):
        dynamodb, table = emulator.clients()[1].client("dynamodb"), system.runtime.settings.state_table
        waiting, pending = (
            dynamodb.get_item(TableName=table, Key={"pk": {"S": f"acme/run/{run}"}, "sk": {"S": "head"}})[
                "Item"
            ]
            for run in ("on-turn", "pending")
        )
        unwoken = {name: pending[name] for name in ("phase", "due_shard", "due_at")}
        dynamodb.put_item(TableName=table, Item=waiting | unwoken | {"in": {"B": stored}})
        system.advance(minutes=5)
        assert system.start("limited", "k") == "on-turn"
        system.cancel("holding", force=True)
        system.advance(minutes=1)
        assert (system.output("on-turn"), system.instance("on-turn").input) == ("k", "k")
