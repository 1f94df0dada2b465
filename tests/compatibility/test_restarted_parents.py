"""A release kept no record of a parent's children from before its restart. They are found all the same."""

import pytest

from tests.compatibility import archive
from tests.compatibility.restarting_app import app, go_on


@pytest.fixture(params=["0.1.0", "0.2.0"])
def system(request):
    path = archive.FOLDER / "restarted" / f"{request.param}.jsonl"
    with archive.opened(path, app, with_messages=False) as (system, _):
        yield system


def children(system, run, size=100):
    found = system.items("/workflow-instances", parentWorkflowInstanceId=run, pageSize=size)
    return [system.instance(child["id"]).input for child in found]


def delete(system, run):
    return system.request("DELETE", f"/workflow-instances/{run}", params={"children": "true"})


def test_the_children_are_listed_and_deleted(system):
    assert children(system, "ended") == children(system, "ended", size=1) == ["1b", "1a", "0b", "0a"]
    delete(system, "ended").checked()
    assert len(system.instances()) == 1 + len(children(system, "going")) == 7


def test_so_are_those_of_a_parent_that_restarts_again(system):
    go_on(system, "going", again=True)
    go_on(system, "going", again=False)
    wanted = [number + letter for number in "3210" for letter in "ba"]
    assert children(system, "going") == children(system, "going", size=3) == wanted
    delete(system, "going").checked()
    assert len(system.instances()) == 1 + len(children(system, "ended")) == 5


def test_a_search_that_outlasts_a_request_goes_on_from_its_place(system, monkeypatch):
    monkeypatch.setattr("earmark.upgrade.children._SEARCHED_AT_A_TIME", 1)

    def slow_lists(call, proceed):
        system.clock.skip(seconds=4 * ("IndexName" in call.params))
        return proceed()

    with system.intercepting(slow_lists):
        assert delete(system, "ended").status == 503
        assert 200 in (delete(system, "ended").status for _ in range(15))
    assert len(system.instances()) == 7
