"""A dialog does not undo what someone else changed while it was open."""

import pytest
from playwright.sync_api import expect

from tests.console.browser.gestures import outcome, press, region


@pytest.mark.parametrize(
    ("button", "verb", "deleted"),
    [
        ("Edit", "Save the schedule", False),
        ("Edit", "Save the schedule", True),
        ("Pause", "Pause it", True),
        ("Delete", "Delete it", False),
    ],
)
def test_a_schedule_that_was_paused_or_deleted_stays_so(system, open_console, button, verb, deleted):
    system.put_schedule("nightly", "ask", "@daily")
    page = open_console("/schedules")
    press(page, button)
    if deleted:
        system.delete_schedule("nightly")
    else:
        system.put_schedule("nightly", "ask", "@daily", paused=True)
    theirs = system.schedules()
    press(page, verb)
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text(
        "has deleted it" if deleted else "has changed it"
    )
    assert system.schedules() == theirs


def test_a_new_schedule_does_not_replace_one_that_has_its_id(system, open_console):
    page = open_console("/schedules")
    press(page, "New schedule")
    for label, text in {"Id": "nightly", "Workflow": "ask", "Cron": "@daily"}.items():
        page.get_by_role("dialog").get_by_label(label).first.fill(text)

    def after_a_colleague(route):
        if route.request.method == "PUT":
            system.put_schedule("nightly", "ask", "@hourly")
        route.continue_()

    page.route("**/schedules/nightly", after_a_colleague)
    press(page, "Save the schedule")
    expect(page.get_by_role("alert")).to_contain_text("exists already")
    assert system.schedules()[0]["cron"] == "@hourly"


@pytest.mark.parametrize(("button", "verb"), [("Change", "Change the limit"), ("Reset", "Reset it")])
def test_a_limit_that_was_paused_stays_so_until_that_has_been_seen(system, open_console, button, verb):
    system.override_limit("crane", concurrency=2)
    page = open_console("/limits/crane")
    press(page, button)
    system.override_limit("crane", concurrency=2, paused=True)
    press(page, verb)
    expect(page.get_by_role("alert")).to_contain_text("has changed it")
    press(page, "Go back")
    expect(region(page, "crane")).to_contain_text("Paused")
    press(page, button)
    press(page, verb)
    expect(outcome(page)).to_contain_text("crane is now")


def test_a_refusal_that_comes_after_its_dialog_was_closed_is_still_told(system, open_console):
    page = open_console("/limits/crane")
    held = []
    press(page, "Change")
    system.override_limit("crane", paused=True)
    page.route("**/limits/crane", lambda r: held.append(r) if r.request.method == "PUT" else r.continue_())
    with page.expect_request(lambda request: request.method == "PUT"):
        press(page, "Change the limit")
    press(page, "Go back")
    expect(page.locator("dialog")).to_have_count(0)
    held[0].continue_()
    expect(outcome(page)).to_contain_text("The limit was not changed")


def test_pausing_a_schedule_keeps_its_secret(system, open_console):
    system.put_schedule("nightly", "export", "@daily", input={"password": "hunter2"})
    page = open_console("/schedules")
    press(page, "Pause")
    press(page, "Pause it")
    expect(outcome(page)).to_contain_text("is paused")
    assert system.output(system.trigger_schedule("nightly")) == "hunter2"


@pytest.mark.parametrize("theirs", ["PUT", "DELETE"])
@pytest.mark.parametrize("ours", [{"apiKey": "old"}, {"provider": "crm", "accessToken": "old"}])
def test_a_connection_that_was_replaced_or_disconnected_stays_so(system, open_console, ours, theirs):
    path = "/environments/default/connections/mail"
    system.request("PUT", path, json=ours).checked()
    page = open_console("/connections")
    press(page, "Reconnect")
    if "apiKey" in ours:
        page.get_by_label("new API key").fill("ours")
    system.request(theirs, path, **({"json": {"apiKey": "theirs"}} if theirs == "PUT" else {})).checked()
    left = system.request("GET", path).json
    press(page, "Continue")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("has changed it")
    assert system.request("GET", path).json == left


def test_a_new_connection_does_not_replace_one_that_has_its_id(system, open_console):
    path = "/environments/default/connections/mail"
    page = open_console("/connections")
    press(page, "Connect")
    page.get_by_label("Id", exact=True).fill("mail")
    page.get_by_label("Provider").select_option("")
    page.get_by_label("API key", exact=False).last.fill("ours")

    def after_a_colleague(route):
        if route.request.method == "PUT":
            system.request("PUT", path, json={"apiKey": "theirs"}).checked()
        route.continue_()

    page.route(f"**{path}", after_a_colleague)
    press(page, "Continue")
    expect(page.get_by_role("alert")).to_contain_text("exists already")
    assert system.request("GET", f"{path}/token").json["accessToken"] == "theirs"
