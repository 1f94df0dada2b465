"""`earmark demo`: a burst of approvals, each sent twice, with every outcome counted."""

import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from earmark.cli import bulk, output
from earmark.cli.dev import interrupt_once
from earmark.cli.output import counted
from earmark.cli.shared_options import AsJson
from earmark.core.errors import EarmarkError

if TYPE_CHECKING:
    from earmark.local.burst import Count
    from earmark.local.meter import Usage


def demo(
    count: Annotated[int, typer.Option(min=1, max=100_000, help="How many runs to start.")] = 200,
    as_json: AsJson = False,
) -> None:
    """Start expense claims, approve each twice from 16 threads, and check that each was paid once.

    It needs no AWS account and no Docker. Example: earmark demo --count 50
    """
    from earmark.local.prices import load_prices

    load_prices()  # A bad EARMARK_PRICES is better reported now than after the burst.
    interrupt_once()
    started = time.monotonic()
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        output.say(f"{counted(count, 'expense claim')}, on the real handlers and a local AWS emulator.")
        counts, run, ticks = _run(count)
    seconds = time.monotonic() - started
    bills = _compare(run, ticks)
    if as_json:
        found = [{"name": each.name, "found": each.found, "expected": each.expected} for each in counts]
        output.print_json(
            {
                "counts": found,
                "seconds": seconds,
                "dollarsPerMillion": run.dollars_per_million(),
                "bill": bills,
            }
        )
    else:
        output.say()
        output.table(("", "found", "expected", ""), [_row(count) for count in counts])
    if wrong := [count.name for count in counts if not count.right]:
        raise EarmarkError(f"These counts are wrong: {', '.join(wrong)}.")
    if not as_json:
        output.say()
        output.say(f"Every run finished and was paid once, in {seconds:.1f} s.", style="green")
        _print_bill(bills)


def _compare(run: "Usage", ticks: "Usage") -> dict[str, Any]:
    """The bills of Earmark and its peers, as `--json` gives them."""
    from earmark.local import bill, peers

    own = bill.of_million(run)
    watched, bare = (bill.of_stack(ticks, monitoring=monitoring) for monitoring in (True, False))
    # The execution, a callback, a step that announces it, and the payment.
    durable = peers.DurableFunctions(operations=4, invocations=2, checkpoints=3)
    states = peers.StepFunctions(states=3, invocations=2)  # The task, a choice, and the payment.
    others = {
        peers.DURABLE_FUNCTIONS: bill.of_million(durable.usage()),
        peers.STEP_FUNCTIONS: bill.of_million(states.usage()),
    }
    return {
        "perMillion": {"total": own.total, **own.parts},
        "perMonth": watched.total,
        "perMonthWithoutMonitoring": bare.total,
        "peers": [
            {
                "name": name,
                "perMillion": {"total": theirs.total, **theirs.parts},
                "breakEven": bill.break_even(own, watched, theirs),
                "breakEvenWithoutMonitoring": bill.break_even(own, bare, theirs),
            }
            for name, theirs in others.items()
        ],
    }


def _print_bill(bills: dict[str, Any]) -> None:
    def dollars(per_million: dict[str, float]) -> list[str]:
        return [f"${per_million[part]:.2f}" for part in parts]

    own, peers = bills["perMillion"], bills["peers"]
    parts = [*(part for part in own if part != "total"), "total"]
    output.heading("What a million such runs would cost on AWS, from dispatch to purge")
    rows = [("Earmark", *dollars(own)), *((peer["name"], *dollars(peer["perMillion"])) for peer in peers)]
    output.table(("", *parts), rows)
    output.say("Earmark's is metered, with both completions. The others' follow from their metering rules.")
    output.say()
    output.say(
        f"The stack itself costs ${bills['perMonth']:.2f} a month, "
        f"or ${bills['perMonthWithoutMonitoring']:.2f} without monitoring."
    )
    for peer in peers:
        if peer["breakEven"] is None:
            output.say(f"For this workflow, {peer['name']} would cost less at any volume.")
        else:
            output.say(
                f"Earmark costs less than {peer['name']} above {peer['breakEven']:,} runs a month, "
                f"or {peer['breakEvenWithoutMonitoring']:,} without."
            )
    output.say(f"Cost per million runs: ${own['total']:.2f}", style="bold")


def _run(count: int) -> tuple[list["Count"], "Usage", "Usage"]:
    """Returns the counts, the usage of a mean run, and that of a minute's idle ticks."""
    from earmark.client import Client
    from earmark.local.burst import Burst
    from earmark.local.inbox import Inbox
    from earmark.local.lifetime import Lifetime
    from earmark.local.log_lines import Line
    from earmark.local.meter import Usage
    from earmark.local.options import BUILT_IN_APP, Options
    from earmark.local.runner import Runner

    progress = bulk.bars()

    def bar(label: str, total: int) -> Callable[[int], None]:
        task = progress.add_task(label, total=total)
        return lambda done: progress.update(task, completed=done)

    printed: list[str] = []

    def say(line: Line) -> None:
        printed.append(line.message)
        if line.level != "INFO":
            progress.console.print(Text(line.render()))

    with tempfile.TemporaryDirectory(prefix="earmark-demo-") as folder, Inbox() as inbox:
        environment = {
            "EXPENSE_WEBHOOK_URL": inbox.url,
            "EXPENSE_WEBHOOK_SECRET": inbox.secret,
            # Long enough that no sweep resends a wake that is only queued, which would add to the bill.
            "EARMARK_RESEND_AFTER_SECONDS": "60",
        }
        options = Options(app=BUILT_IN_APP, folder=Path(folder), meter=True, environment=environment)
        with Runner(options, say) as runner, Client(runner.url, runner.key) as client, progress:
            burst, lifetime = Burst(client, inbox, printed, count, bar), Lifetime(runner.deployment)
            ticks = lifetime.idle_ticks()
            burst.start()
            usage = lifetime.waiting()
            counts = burst.count(burst.approve_twice())
            usage += lifetime.afterwards()
    # Without the GET requests by which the demo reads the outcomes.
    usage += runner.usage.get("POST", Usage()) + runner.usage.get("queue", Usage())
    return counts, usage * (1 / count), ticks


def _row(count: "Count") -> tuple[object, ...]:
    verdict = Text("ok", style="green") if count.right else Text("WRONG", style="bold red")
    return count.name, count.found, count.expected, verdict
