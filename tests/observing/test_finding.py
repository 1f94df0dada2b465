"""Tags, and finding runs by tag, parent and root."""

import pytest

from earmark import Refusal
from earmark.lifecycle import search
from tests.observing.kills import at_every_call
from tests.workflows.parallel import ask, child, flow, work

RUNS = "/workflow-instances"


def ids(rig, **filters):
    return [run["id"] for run in rig.items(RUNS, **filters)]


def pages(rig, **filters):
    """The length of each page."""
    page = rig.request("GET", RUNS, params=filters).checked()
    rest = pages(rig, **filters | {"cursor": page["nextCursor"]}) if page["nextCursor"] else []
    return [len(page["items"]), *rest]


def pending(rig, name, **tags):
    return rig.start(flow, instance_id=name, tags=tags, settle=False)


def test_a_run_is_found_by_any_of_its_tags_or_by_several_before_it_has_begun(rig):
    for name, customer, order in [("a", "c1", "o:1"), ("b", "c1", "o 2&ü"), ("c", "c2", "o:1")]:
        pending(rig, name, customer=customer, order=order)
    rig.start(flow, tags={"customer": "c1"}, tenant="globex", settle=False)
    assert ids(rig, tag="customer:c1") == ["b", "a"]
    assert ids(rig, tag="order:o 2&ü") == ["b"]
    assert ids(rig, tag=["customer:c1", "order:o:1"]) == ["a"]
    assert ids(rig, tag="customer:c1", status="Finished") == ids(rig, tag="customer:C1") == []
    assert [run.tags for run in rig.instances(tags={"customer": "c2"})] == [
        {"customer": "c2", "order": "o:1"}
    ]


def test_children_inherit_the_tags_that_their_parent_has_when_they_start(rig):
    def body(ctx):
        early = ctx.child(child, "early")
        ctx.tag("stage", "late")
        return ctx.all(early, ctx.child(child, "late"))

    run = rig.run(body, tags={"customer": "c1"})
    late, early = rig.instances(parent=run)
    assert (early.input, early.tags) == ("early", {"customer": "c1"})
    assert ids(rig, tag="stage:late") == [late.id, run]
    assert ids(rig, tag="customer:c1", root="true") == ids(rig, root="true") == [run]
    assert ids(rig, tag="stage:late", parentWorkflowInstanceId=run) == [late.id]
    assert ids(rig, parentWorkflowInstanceId=late.id) == ids(rig, parentWorkflowInstanceId="gone") == []
    assert rig.instances(parent=run, tenant="globex") == []


def test_a_new_value_replaces_the_old_and_a_replay_writes_neither_again(rig):
    def body(ctx):
        for stage in ("quote", "pay", "ship"):
            ctx.tag("stage", stage)
            ctx.task(ask, stage).result()
        ctx.task(ask, "last").result()

    run = rig.run(body)
    rig.answer("quote")
    rig.answer("pay")
    assert [ids(rig, tag=f"stage:{stage}") for stage in ("quote", "pay", "ship")] == [[], [], [run]]
    rig.calls.clear()
    rig.answer("ship")
    assert not [call for call in rig.calls if call.writes and "blob/tag" in str(call.params)]
    assert len([row for row in rig.rows("state") if "/tag/" in row.get("list_shard", "")]) == 1


def test_adding_a_call_tags_a_waiting_run_and_interrupts_nothing(rig):
    def body(ctx, tagging=True):
        for name in "abc":
            if tagging and name != "c":
                ctx.tag("at", name)
            ctx.step(work, name)
        return ctx.task(ask, "q").result()

    run = rig.run(lambda ctx: body(ctx, tagging=False))
    rig.body = body
    assert (rig.check(run), rig.instance(run).tags) == (None, {})
    rig.answer("q")
    assert (rig.output(run), ids(rig, tag="at:b")) == ("yes", [run])


def test_tags_outlive_a_restart_and_go_with_the_purge(rig):
    def body(ctx):
        ctx.tag("round", str(len(rig.ran)))
        return ctx.restart() if ctx.step(work, str(len(rig.ran))) == "0" else None

    run = rig.run(body, tags={"customer": "c1"}, instance_id="r")
    assert ids(rig, tag=["customer:c1", "round:1"]) == [run]
    rig.request("DELETE", f"{RUNS}/{run}").checked()
    assert pages(rig, tag="customer:c1") == [0]
    rig.advance(minutes=10)
    assert not [row for row in rig.rows("state") if "/run/" in row["pk"]]


@pytest.mark.parametrize(
    ("tags", "problem"),
    [
        ({f"t{n}": "v" for n in range(9)}, "'t8' is one too many: a run has at most 8"),
        ({"order": "x" * 257}, "'order' must be 1 to 256"),
        ({"order": ""}, "'order' must be 1 to 256"),
        ({"order": 7}, "order.* string"),
        ({"a:b": "c"}, "'a:b' holds a colon"),
    ],
)
def test_a_tag_past_the_limits_is_refused_by_name(rig, tags, problem):
    with pytest.raises(Refusal, match=problem):
        rig.start(flow, tags=tags)
    assert ids(rig) == []
    run = rig.run(lambda ctx: [ctx.tag(*tag) for tag in tags.items()])
    with pytest.raises(AssertionError, match=f"Faulted.*{problem}"):
        rig.output(run)


def test_a_filter_without_a_value_is_refused(rig):
    assert "name:value" in rig.request("GET", RUNS, params={"tag": "order"}).json["detail"]


def test_a_repeated_dispatch_must_have_the_same_tags(rig):
    assert pending(rig, "a", x="1", y="2") == pending(rig, "a", y="2", x="1")
    with pytest.raises(Refusal, match="tags"):
        pending(rig, "a", x="2")


@pytest.mark.parametrize("function", ["api", "worker"])
def test_a_kill_at_any_call_leaves_the_listings_as_the_tags_are(rig, function):
    rig.body = lambda ctx: ctx.tag("stage", "new")
    body = {"tags": {"customer": "c1", "stage": "old"}}

    def dispatch():
        rig.request("POST", "/workflow-definitions/flow/dispatch", json=body)
        rig.settle()

    for _ in at_every_call(rig, function, dispatch):
        assert ids(rig, tag="customer:c1") == ids(rig, tag="stage:new") == ids(rig)
    assert len([row for row in rig.rows("state") if "/tag/" in row.get("list_shard", "")]) == 2 * len(
        ids(rig)
    )


def test_one_run_is_found_in_the_same_calls_however_many_there_are(rig):
    parent = rig.run(lambda ctx: ctx.child(child, "a").result(), tags={"customer": "c1", "order": "o1"})

    def calls():
        rig.calls.clear()
        assert pages(rig, parentWorkflowInstanceId=parent, pageSize=5) == [1]
        assert pages(rig, tag="order:o1", pageSize=5) == [2]
        assert pages(rig, tag=["customer:c1", "order:o1"], definitionId="flow", pageSize=5) == [1]
        return [call.operation for call in rig.calls]

    counts = []
    for crowd in (range(20), range(20, 60)):
        for number in crowd:
            pending(rig, f"other-{number}", customer="c1")
        counts.append(calls())
    assert counts[0] == counts[1]


def test_pages_are_full_and_hold_each_run_once(rig, monkeypatch):
    monkeypatch.setattr(search, "_WIDEST_READ", 2)
    roots = [rig.run(lambda ctx: ctx.map(child, "abcde"), tags={"all": "yes"}) for _ in range(2)]
    assert pages(rig, root="true", pageSize=1) == [1, 1]
    assert ids(rig, root="true", pageSize=1) == roots[::-1]
    assert pages(rig, parentWorkflowInstanceId=roots[0], pageSize=2) == [2, 2, 1]
    assert pages(rig, tag="all:yes", pageSize=4) == [4, 4, 4]
    assert ids(rig, tag="all:yes", pageSize=5) == ids(rig)
    assert ids(rig, tag="all:yes", definitionId="child", pageSize=3) == ids(rig, definitionId="child")


def test_a_child_that_a_retry_resumed_is_listed_once(rig):
    rig.broken.add("a")
    run = rig.run(lambda ctx: ctx.child(child, "a").result())
    rig.broken.clear()
    rig.retry(run)
    assert [found.sub_status for found in rig.instances(parent=run)] == ["Suspended"]
