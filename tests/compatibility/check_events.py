"""Events that the release was in the middle of matching: part of `make upgrade-check`."""

import os

import pytest

from tests.compatibility import archive
from tests.compatibility import release as releases
from tests.compatibility.listening_app import SCENES, app

STRIDE = 1 if "EVERY_STOP" in os.environ else 5


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stops")
    releases.install(tmp_path_factory.mktemp("release")).run("tests.compatibility.listening_app", folder)
    return folder


def test_the_release_left_each_kind_of_row_that_its_matcher_has(folder):
    stored = set().union(*map(archive.attributes, folder.glob("*.jsonl")))
    of_events = {("event", name) for name in ("targets", "sole_run", "handed_out")}
    assert stored >= {
        *of_events,
        ("op", "offered"),
        ("claim", "pk"),
        ("claim-receipt", "pk"),
        ("misfit", "pk"),
    }
    assert any('"guard/' in path.read_text() for path in folder.glob("a large one*"))


@pytest.mark.parametrize("scene", SCENES)
def test_each_run_gets_each_event_once_wherever_the_release_stopped(folder, scene):
    stops = sorted(folder.glob(f"{scene} *.jsonl"))[STRIDE // 2 :: STRIDE]
    assert stops
    for number, path in enumerate(stops):
        print("Going on from", path)
        with archive.opened(path, app, with_messages=number % 2 == 0) as (system, notes):
            _go_on(system, SCENES[scene][0], notes["sent"])


def _go_on(system, ways, sent):
    """The last of `sent` may not have been accepted, so it is sent again."""
    system.clock.skip(seconds=1)
    system.send_event("news", sent[-1], idempotency_key=str(len(sent)))
    system.advance(minutes=20)
    for _ in range(7):
        if system.items("/workflow-instances", status="Running"):
            system.send_event("news", 0)
            system.advance(minutes=10)

    for run, way in ways.items():
        fitting = [each for each in sent if way == "untyped" or isinstance(each, int)]
        heard = system.output(run)
        # An event closes a wait without a type at once, so that run may be no target of the next.
        assert heard == fitting or (way == "untyped" and heard == fitting[:1]), run
    misfits = sent.count("misfit")
    assert [letter["reason"] for letter in system.dead_letters()] == ["Invalid"] * misfits
    assert system.events() == []
    system.clock.skip(days=31)
    system.advance(hours=1)
    assert [row for row in system.rows("state") if "/mailbox/" in row["pk"] and "ttl" not in row] == []
