"""Answers arrive as they were entered, and a refusal is shown at its field."""

import json
import re

from playwright.sync_api import expect

from tests.console.browser.gestures import HTML, LARGE, mistake_at, outcome, poll, press, state


def choose(page, member):
    page.get_by_role("combobox", name="Result").select_option(label=member)


def test_the_form_follows_the_schema_and_sends_exactly_what_was_entered(system, open_console):
    task = system.start_and_wait_for_task("inspect")
    page = open_console(f"/tasks/{task.id}")
    press(page, "Complete the task")
    expect(page.get_by_role("alert")).to_have_count(4)
    expect(page.get_by_label("Serial")).to_be_focused()

    page.get_by_label("Serial").fill(str(LARGE))
    page.get_by_label("Weight").fill("")
    page.get_by_label("high").check()
    page.get_by_label("Day").select_option(label="thu")
    page.get_by_label("City").fill("Tromsø")
    page.get_by_role("combobox", name="Payment").select_option(label="Card")
    page.get_by_label("Last Digits").fill("12")
    for tag in ("wrong", "fragile"):
        press(page, "Add to Tags")
        page.keyboard.type(tag)
    page.get_by_role("button", name="Remove").first.click()
    page.get_by_role("combobox", name="Corner").select_option(label="List")
    page.get_by_label("Corner 1").fill("3")
    page.get_by_label("Corner 2").fill("-04")
    page.get_by_role("combobox", name="Part").select_option(label="Part")
    page.get_by_label("Name").fill("bolt")
    page.get_by_role("combobox", name="Within").select_option(label="Part")
    page.get_by_label("Name").last.fill("hinge")
    page.get_by_label("Extras").fill(f'{{"n": {LARGE}}}')

    press(page, "Complete the task")
    expect(mistake_at(page, page.get_by_label("Last Digits"))).to_contain_text("at least 4 characters")
    page.get_by_label("Last Digits").fill("0042")
    press(page, "Edit as JSON")
    expect(page.get_by_label("Result")).to_have_value(re.compile(f'"serial": {LARGE},'))
    press(page, "Edit as a form")
    press(page, "Complete the task")

    expect(state(page)).to_have_text("Finished")
    assert system.output(task.instance_id) == {
        "serial": LARGE,
        "weight": None,
        "priority": "high",
        "day": "thu",
        "address": {"city": "Tromsø", "floor": 0},
        "payment": {"method": "card", "last_digits": "0042"},
        "tags": ["fragile"],
        "corner": [3, -4],
        "part": {"name": "bolt", "within": {"name": "hinge", "within": None}},
        "extras": {"n": LARGE},
    }


def test_a_task_without_a_schema_takes_json_and_can_be_answered_by_keyboard(system, open_console):
    task = system.start_and_wait_for_task("ask", {"text": HTML})
    page = open_console("/tasks", path="/elsa/api/console/")
    expect(page.get_by_role("row").last).to_contain_text(HTML)
    page.get_by_role("link", name="anything").press("Enter")
    expect(page.get_by_label("Result")).to_be_visible()
    for _ in range(5):  # The inbox, the run, the payload, its Copy button, the result.
        page.keyboard.press("Tab")
    page.keyboard.type("[1.0, 1e400")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.type(f'{{"__proto__": [1.0, {LARGE}]}}')
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(state(page)).to_have_text("Finished")
    assert json.dumps(system.output(task.instance_id)) == f'{{"__proto__": [1.0, {LARGE}]}}'


def test_the_member_that_is_chosen_is_the_one_that_arrives(system, open_console):
    task = system.start_and_wait_for_task("question", "verdict")
    page = open_console(f"/tasks/{task.id}")
    choose(page, "Doubted")
    page.get_by_label("Reviewer").fill("ada")
    page.keyboard.press("Enter")
    expect(outcome(page)).to_have_text("Your answer was accepted.")
    assert system.output(task.instance_id) == "Doubted(reviewer='ada', reason=None)"


def test_members_that_cannot_be_told_apart_are_not_offered(system, open_console):
    task = system.start_and_wait_for_task("question", "twins")
    page = open_console(f"/tasks/{task.id}")
    expect(page.locator("option:enabled")).to_have_text(["Approved"])
    expect(page.locator("option:disabled")).to_contain_text(["Yes (same as No)", "No (same as Yes)"])
    expect(page.get_by_text("give the union a discriminator")).to_be_visible()


def test_a_refusal_names_only_the_fields_of_the_chosen_member(system, open_console):
    task = system.start_and_wait_for_task("question", "review")
    page = open_console(f"/tasks/{task.id}")
    choose(page, "Rejected")
    page.get_by_label("Reviewer").fill("a")
    press(page, "Complete the task")
    expect(page.get_by_role("alert")).to_have_text(["String should have at least 2 characters"])
    expect(page.get_by_label("Reviewer")).to_be_focused()


def test_decimals_dates_and_enums_arrive_exactly_and_mistakes_are_shown_where_they_are(system, open_console):
    task = system.start_and_wait_for_task("question", "quote")
    page = open_console(f"/tasks/{task.id}")
    page.get_by_label("Title").fill("Roof")
    page.get_by_label("Valid Until").fill("2030-02-01T09:00:00Z")
    page.get_by_label("Starts").fill("")
    page.get_by_label("URGENT").check()
    expect(page.get_by_role("combobox")).to_have_count(0)
    page.get_by_label("Title").press("Enter")
    expect(page.get_by_role("alert")).to_have_text(["A quote needs a line."])

    for price in ("12345678901234567.89", "0"):
        press(page, "Add to Lines")
        page.keyboard.type(price)
    page.keyboard.press("Enter")
    expect(mistake_at(page, page.get_by_label("Price").last)).to_have_text("Input should be greater than 0")
    expect(page.get_by_role("alert")).to_have_count(1)
    page.get_by_label("Price").last.fill("1250.50")
    press(page, "Complete the task")
    expect(state(page)).to_have_text("Finished")
    assert system.output(task.instance_id) == (
        "Quote(title='Roof', lines=[Line(price=Decimal('12345678901234567.89')), "
        "Line(price=Decimal('1250.50'))], discount=None, "
        "valid_until=datetime.datetime(2030, 2, 1, 9, 0, tzinfo=TzInfo(0)), "
        "starts=datetime.date(2030, 1, 1), urgency=<Urgency.URGENT: 2>)"
    )


def test_a_refresh_takes_neither_the_focus_nor_the_text(system, open_console):
    run = system.start("trip")
    page = open_console(f"/tasks/{system.task().id}")
    page.get_by_label("Comment").fill("looks fine")
    page.keyboard.press("Home")
    system.cancel(run)
    poll(page)
    expect(page.get_by_text("A run above its own is being cancelled")).to_be_visible()
    page.keyboard.type("It ")
    expect(page.get_by_label("Comment")).to_have_value("It looks fine")


def chosen(page):
    return page.locator(".editor option:checked")


def edit_json(page, change):
    press(page, "Edit as JSON")
    box = page.get_by_label("Result")
    value = json.loads(box.input_value())
    box.fill(json.dumps(change(value) or value))
    press(page, "Edit as a form")


def test_a_member_that_is_not_filled_in_stays_chosen_through_json(system, open_console):
    task = system.start_and_wait_for_task("question", "ruling")
    page = open_console(f"/tasks/{task.id}")
    choose(page, "Stopped")
    press(page, "Edit as JSON")
    # As an empty object, it would be sent as Waved.
    assert json.loads(page.get_by_label("Result").input_value()) == {"reason": None}
    press(page, "Edit as a form")
    expect(chosen(page)).to_have_text(["Stopped"])
    edit_json(page, lambda value: value.clear())
    expect(chosen(page)).to_have_text(["Stopped"])
    edit_json(page, lambda value: {"note": "fine"})
    expect(chosen(page)).to_have_text(["Waved"])


def test_nested_choices_stay_while_other_parts_of_the_json_are_edited(system, open_console):
    task = system.start_and_wait_for_task("question", "hearing")
    page = open_console(f"/tasks/{task.id}")
    page.get_by_role("combobox", name="Ruling").select_option(label="Stopped")
    for member in ("Waved", "Postponed", None, "Stopped"):
        press(page, "Add to Appeals")
        if member:
            page.get_by_role("combobox", name="Appeals item").last.select_option(label=member)
    page.get_by_role("combobox", name="Fine").select_option(label="Whole number")
    page.get_by_role("combobox", name="Parties").select_option(label="List of Line")
    appeals, rest = ["Postponed", "Choose…", "Stopped"], ["Whole number", "List of Line"]

    edit_json(page, lambda value: value | {"title": "Roof"})
    expect(chosen(page)).to_have_text(["Stopped", "Waved", *appeals, *rest])
    edit_json(page, lambda value: value | {"appeals": value["appeals"][1:]})
    expect(chosen(page)).to_have_text(["Stopped", *appeals, *rest])
    expect(page.get_by_label("Title")).to_have_value("Roof")


def test_json_that_fits_several_members_is_shown_as_the_one_whose_fields_it_has(system, open_console):
    task = system.start_and_wait_for_task("question", "verdict")
    page = open_console(f"/tasks/{task.id}")
    choose(page, "Doubted")
    edit_json(page, lambda value: value | {"reviewer": "ada"})
    expect(chosen(page)).to_have_text(["Doubted"])
