"""Events that the last release was handing to several runs when this version was deployed."""

import pytest

from tests.bookmarks import shared_events_app
from tests.compatibility import archive


@pytest.mark.parametrize(
    ("name", "sent", "total"), [("in_turn", 1, 2), ("untyped", 1, 2), ("together", 8, 10)]
)
def test_each_run_gets_each_event_once(name, sent, total):
    path = shared_events_app.FOLDER / f"{name}.jsonl"
    with archive.opened(path, shared_events_app.app, with_messages=True) as (system, notes):
        system.advance(minutes=10)
        for number in range(sent, total):
            system.send_event("number", number)
        system.advance(minutes=10)
        assert [system.output(run) for run in notes["runs"]] == [list(range(total))] * 2
        assert (system.events(), system.dead_letters()) == ([], [])
