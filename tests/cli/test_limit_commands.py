"""Limits and keyed starts, from the command line and the client."""

import pytest

from earmark import App, Context, Refusal

app = App()
crm = app.limit("crm/eu ü", concurrency=1)
app.limit("mail", rate=10)
ask = app.task("ask")


@app.step(limits=[crm.by(lambda key: key)])
def fetch(key: str) -> str:
    return key


@app.workflow
def holding(ctx: Context, key: str) -> None:
    with ctx.hold(crm, key):
        ctx.task(ask, key).result()


@app.workflow
def fetching(ctx: Context, key: str) -> str:
    return ctx.step(fetch, key)


def sync(ctx: Context, number: int) -> None:
    ctx.task(ask, number).result()


for overlap in ("latest", "skip"):
    app.workflow(overlap, key=lambda _: "c1", overlap=overlap)(lambda ctx, number: sync(ctx, number))


def words(text):
    return " ".join(text.split())


@pytest.fixture
def held(system):
    for workflow, name in (("holding", "holder"), ("fetching", "step"), ("holding", "hold")):
        system.start(workflow, "[b]k", instance_id=name)


def test_holders_and_waiters_are_listed_and_shown(earmark, held):
    listed = words(earmark("limits", "list").out)
    assert "crm/eu ü 1 - as declared 1 2" in listed and "mail - 10 in 1s as declared 0 0" in listed
    assert "[b]k holder step, hold" in words(earmark("limits", "show", crm.name).out)
    assert "No limit is named 'crn'" in earmark("limits", "show", "crn", code=1).err


def test_show_has_the_keys_of_every_page(earmark, server, system):
    for key in "abc":
        system.start(holding, key)
    server.page_size = 1
    shown = earmark("limits", "show", crm.name, "--json").json
    assert (sorted(key["key"] for key in shown["keys"]), shown["nextCursor"]) == (["a", "b", "c"], None)


def test_a_run_says_what_it_holds_or_waits_for_and_for_whom(earmark, system, held):
    assert "the limit 'crm/eu ü' (key '[b]k')" in words(earmark("instances", "show", "holder").out)
    for run in ("step", "hold"):
        shown = words(earmark("instances", "show", run).out)
        assert "held by holder" in shown and "earmark limits show 'crm/eu ü'" in shown
    system.complete(system.task())
    assert "held up by the limit crm/eu ü (key [b]k)" in words(earmark("instances", "show", "step").out)


def test_a_pause_and_an_override_keep_each_other_until_a_reset(earmark, system, held):
    def change(command, *options):
        limit = earmark("limits", command, crm.name, *options, "--json").json
        return limit["concurrency"], limit["paused"], len(system.tasks())

    assert change("pause") == (1, True, 1)
    assert change("override", "--concurrency", 3) == (3, True, 1)
    assert change("resume") == (3, False, 2)
    assert "overridden" in earmark("limits", "list").out
    assert change("reset") == (1, False, 2)
    assert "Give --concurrency" in earmark("limits", "override", "mail", code=1).err
    assert "concurrency" in earmark("limits", "override", "mail", "--concurrency", 5000, code=1).err


def test_run_says_what_became_of_each_start(earmark):
    def run(workflow, name, *options):
        return earmark("run", workflow, "--input", 1, "--id", name, *options)

    assert [run("latest", name).out for name in "abc"] == ["Started a\n", "Queued b\n", "Merged into b\n"]
    shown = words(earmark("instances", "show", "b").out)
    assert "its turn for the key 'c1': held by a" in shown and "earmark instances show a" in shown
    assert run("skip", "d", "--json").json["outcome"] == "started"
    assert run("skip", "e").out == "Skipped, as its key is held by d\n"
    assert "Started 0 runs" in (said := run("skip", "f", "--count", 2).out) and "2 skipped" in said


def test_the_client_gets_its_first_answer_when_a_reply_is_lost(client, server, system):
    _, waiting = (client.submit("latest", number) for number in (1, 2))
    server.faults = ["lose the reply"]
    merged = client.submit("latest", 3)
    assert (waiting.outcome, merged.outcome) == ("queued", "merged")
    assert client.instance(merged.workflow_instance_id).input == 3 and len(system.instances()) == 2


def test_the_client_overrides_and_resets(client):
    limits = client.limits()
    assert limits.override("mail", rate=3).override.rate == 3
    assert [(limit.name, limit.rate) for limit in limits.list()] == [(crm.name, None), ("mail", 3)]
    assert (limits.reset("mail").override, limits.get("mail").rate) == (None, 10)
    with pytest.raises(Refusal, match="No limit is named"):
        limits.override("nothing", paused=True)


def test_an_override_keeps_a_pause_that_comes_while_it_is_being_sent(earmark, system):
    reads = []

    def pause_after_the_read(call, proceed):
        result = proceed()
        if "limit-overrides" in str(call.params) and not reads:
            reads.append(call)
            system.override_limit("mail", paused=True)
        return result

    with system.intercepting(pause_after_the_read):
        limit = earmark("limits", "override", "mail", "--rate", 5, "--json").json
    assert (limit["rate"], limit["paused"]) == (5, True)


@pytest.mark.parametrize("command", [["resume"], ["override", "--rate", 5], ["reset"]])
def test_a_change_can_depend_on_the_version_that_was_shown(earmark, system, command):
    version = earmark("limits", "show", "mail", "--json").json["version"]
    paused = earmark("limits", "pause", "mail", "--if-version", version, "--json").json["version"]
    assert "has changed" in earmark("limits", *command, "mail", "--if-version", version, code=1).err
    earmark("limits", *command, "mail", "--if-version", paused)
