"""A run's error leads to its entry, and a branch that failed shows where."""

import re
from contextlib import suppress

from earmark import App, Context, Fatal

app = App()


@app.step
def send(number: int) -> None:
    if number == 2:
        raise Fatal("no such address")


def check(ctx: Context, number: int) -> None:
    if number == 1:
        raise ValueError("out of stock")


@app.workflow
def mailing(ctx: Context) -> None:
    for handle in [ctx.start(send, number) for number in range(105)]:
        handle.result()


@app.workflow
def tolerant(ctx: Context) -> None:
    with suppress(Exception):
        ctx.branch("europe", check, 1).result()
    ctx.map(check, range(3), return_exceptions=True)


def test_the_step_that_failed_is_numbered_and_shown_however_early_it_was(earmark, system):
    shown = earmark("instances", "show", system.start(mailing)).out
    assert re.search(r"Operation +step send #3\n", shown)
    assert re.search(r"step send #3 +failed .* no such address\n.*step send #6 +completed", shown)


def test_a_branch_or_an_item_that_failed_is_shown_with_its_stack(earmark, system):
    shown = earmark("instances", "show", system.start(tolerant)).out
    assert re.search(r"branch europe +failed .* ValueError: out of stock\n.*failures.py:\d+ in check", shown)
    assert len(re.findall(r"failures.py:\d+ in check", shown)) == 2
