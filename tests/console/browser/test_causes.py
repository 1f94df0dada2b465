"""Finding what went wrong among many runs, operations and dead letters, and mending many at once."""

import re

from playwright.sync_api import expect

from earmark.testing import Killed
from tests.cli import test_failures
from tests.console.browser.gestures import follow, outcome, press, region, row, state


def test_the_one_failure_of_a_fan_out_is_a_click_away(system, open_console):
    run = system.start("depot", 105)
    page = open_console("/runs")
    expect(page.locator("tbody a.code")).to_have_text([run])
    follow(page, "site:oslo")
    expect(page.locator("tbody a.code")).to_have_count(3)

    follow(page, run)
    timeline = region(page, "Timeline")
    expect(region(page, "Progress")).to_contain_text("weighed105")
    expect(timeline.locator(".branch")).to_have_text("mapweigh")
    expect(timeline.locator("details")).to_have_count(100)
    press(page, "Failed 1")
    expect(timeline.locator("details")).to_contain_text(["shipment"])
    expect(timeline.locator("details")).to_have_count(1)
    follow(page, "Open the child that failed")
    expect(page.get_by_role("heading", name="shipment")).to_be_visible()
    frames = page.get_by_role("list", name="Raised at")
    expect(frames.last).to_contain_text(re.compile(r"console_app\.py:\d+ in print_label"))


def test_an_error_leads_to_its_entry_and_a_failed_branch_shows_its_stack(system, open_console):
    system.redeploy(test_failures.app)
    page = open_console(f"/runs/{system.start('mailing')}")
    expect(page.get_by_text("StepFailed in send #3")).to_be_visible()
    press(page, "Show it in the timeline")
    opened = region(page, "Timeline").locator("details[open]")
    expect(opened.locator("summary")).to_contain_text("send #3")
    expect(opened.locator("summary")).to_be_focused()
    expect(opened).to_contain_text("no such address")

    page.evaluate("run => location.hash = `/runs/${run}`", system.start("tolerant"))
    timeline = region(page, "Timeline")
    timeline.locator("summary", has_text="europe").click()
    expect(timeline.get_by_role("list", name="Raised at")).to_contain_text(" in check")


def test_a_step_that_is_under_way_is_shown_running_in_its_branch(system, open_console):
    def never_returns():
        raise Killed

    system.replace_step("unload", never_returns)
    timeline = region(open_console(f"/runs/{system.start('dock')}"), "Timeline")
    expect(timeline.locator(".branch")).to_have_text("branchbay 2")
    expect(timeline.locator("summary")).to_contain_text("unloadRunning")
    expect(timeline.locator("summary .bar")).to_have_class("bar unfinished")


def test_dead_letters_are_filtered_and_replayed_together(system, open_console):
    for name in ["parcel"] * 27 + ["other"]:
        system.send_event(name, correlation_id="order 7")
    system.advance(minutes=2)
    page = open_console("/dead-letters")
    expect(row(page, "other")).to_contain_text("order 7")
    page.get_by_label("Name").fill(" parcel ")
    page.keyboard.press("Enter")
    expect(row(page, "other")).to_have_count(0)
    press(page, "Select all pages")
    press(page, "Replay 27")
    press(page, "Replay them")
    expect(outcome(page)).to_have_text("Replayed 27 of 27.")
    expect(page.get_by_text("No dead letter matches")).to_be_visible()
    assert (system.stats()["queuedEvents"], system.stats()["deadLetters"]) == (27, 1)


def test_runs_are_retried_and_cancelled_together_and_each_exception_is_named(system, open_console):
    faulted = [system.start("shipment") for _ in range(2)]
    late, waiting = system.start("listen"), system.start("trip")
    system.start("tidy")
    system.replace_step("print_label", lambda: "printed")
    page = open_console("/runs")
    page.get_by_label("Select this page").check()
    press(page, "Retry 2")
    press(page, "Retry them")
    expect(outcome(page)).to_have_text("Retried 2 of 2.")
    assert [system.output(run) for run in faulted] == ["printed"] * 2

    press(page, "Cancel 2")
    system.send_event("parcel")
    press(page, "Cancel them")
    expect(outcome(page)).to_have_text("Requested the cancellation of 1 of 2.")
    expect(page.get_by_role("dialog").locator(".notice")).to_have_text(re.compile(f"already ended.*{late}"))
    press(page, "Close")
    follow(page, waiting)
    expect(state(page)).to_have_text("Cancelling")
