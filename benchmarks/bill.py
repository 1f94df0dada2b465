"""The whole bill of each workload, beside what it would be on AWS's own two engines."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from benchmarks import effects, stacks
from benchmarks.report import Finding, at_most
from earmark.local import bill, peers
from earmark.local.bill import Bill
from earmark.local.inbox import Inbox
from earmark.local.invocations import CALL_SECONDS
from earmark.local.lifetime import Lifetime
from earmark.local.meter import Usage
from earmark.local.peers import DurableFunctions, StepFunctions

_RUNS = 30
_WARM_UP_RUNS = 2


@dataclass(frozen=True)
class Workload:
    workflow: str
    durable_functions: DurableFunctions
    step_functions: StepFunctions
    budget: float
    """The most that Earmark's bill may be, as a share of that of durable functions.

    Logs and the steps' own time count on neither side.
    """


# docs/cost.md lists the operations and the states of each.
WORKLOADS = (
    Workload(
        "payment",
        DurableFunctions(operations=2, invocations=1, checkpoints=1),
        StepFunctions(states=1, invocations=1),
        budget=0.6,
    ),
    Workload(
        "task_and_step",
        DurableFunctions(operations=4, invocations=2, checkpoints=3),
        StepFunctions(states=3, invocations=2),
        budget=0.87,
    ),
    Workload(
        "reference",
        DurableFunctions(operations=7, invocations=4, checkpoints=5),
        StepFunctions(states=5, invocations=3),
        budget=0.8,
    ),
    Workload(
        "ten_steps",
        DurableFunctions(operations=12, invocations=2, checkpoints=11),
        StepFunctions(states=12, invocations=11),
        budget=0.44,
    ),
    Workload(
        "map_of_100",
        DurableFunctions(operations=102, invocations=1, checkpoints=6),
        StepFunctions(states=101, invocations=100),
        budget=0.1,
    ),
)


def whole_bill(shrink: int) -> Iterator[Finding]:
    with metered() as deployment:
        ticks = deployment.lifetime.idle_ticks()
        watched, bare = (bill.of_stack(ticks, monitoring=monitoring) for monitoring in (True, False))
        yield Finding("The stack, a month", _itemised(watched))
        yield Finding("The same with monitoring=False", f"${bare.total:.2f}")
        yield Finding("A minute's idle ticks", _profile(ticks))
        for workload in WORKLOADS:
            name = workload.workflow
            usage = deployment.mean_run(name, _RUNS // shrink)
            own = bill.of_million(usage)
            yield Finding(f"{name}, a million runs on Earmark", _itemised(own))
            yield Finding(f"{name}, a run", _profile(usage))
            for peer, run in (
                (peers.DURABLE_FUNCTIONS, workload.durable_functions),
                (peers.STEP_FUNCTIONS, workload.step_functions),
            ):
                theirs = bill.of_million(run.usage())
                volumes = [bill.break_even(own, stack, theirs) for stack in (watched, bare)]
                yield Finding(f"{name}, on {peer}", _itemised(theirs))
                yield Finding(
                    f"{name}, runs a month to break even with that",
                    "{:,}, or {:,} with monitoring=False".format(*volumes) if all(volumes) else "never",
                )
            durable = bill.of_million(workload.durable_functions.usage())
            share = (own.total - own.parts["logs"]) / (durable.total - durable.parts["logs"])
            yield at_most(
                f"{name}, as a share of durable functions' bill, without logs", share, workload.budget
            )


@contextmanager
def metered() -> Iterator["Metered"]:
    with Inbox() as inbox:
        environment = {"BENCH_WEBHOOK_URL": inbox.url, "BENCH_WEBHOOK_SECRET": inbox.secret}
        with stacks.stack(meter=True, environment=environment) as stack:
            yield Metered(stack, inbox)


class Metered:
    """The handlers in processes of their own, invoked one at a time, so that no two compete for a core."""

    def __init__(self, stack: stacks.Stack, inbox: Inbox) -> None:
        self._stack, self._inbox = stack, inbox
        self.lifetime = Lifetime(stack.deployment)

    def mean_run(self, workflow: str, runs: int) -> Usage:
        """All that a run uses in warm functions, from its dispatch until the last of its rows is gone."""
        self._run(workflow, _WARM_UP_RUNS)
        return self._run(workflow, runs) * (1 / runs)

    def _run(self, workflow: str, runs: int) -> Usage:
        stack, tasks = self._stack, self._inbox.tasks
        stack.usage = Usage()
        started = []
        for number in range(runs):
            started.append(stack.start(workflow, effects.order(number)))
            stack.settle()
        waiting = self.lifetime.waiting() if tasks else Usage()
        while tasks:
            stack.request("POST", f"/tasks/{tasks.popitem()[0]}/complete", {"result": effects.DECISION})
            stack.settle()
        usage = stack.usage
        for run in started:
            stack.output(run)  # Raises unless it has finished.
        return usage + waiting + self.lifetime.afterwards()


def _itemised(charges: Bill) -> str:
    parts = ", ".join(f"{name} {dollars:.2f}" for name, dollars in charges.parts.items())
    return f"${charges.total:.2f} ({parts})"


def _profile(usage: Usage) -> str:
    calls = sum(usage.calls.values())
    kb_months = (usage["table_byte_days"] + usage["index_byte_days"]) / 1024 / bill.MONTH_DAYS
    return (
        f"{usage['write_units']:.1f} write and {usage['read_units']:.1f} read units, "
        f"{usage['invocations']:.1f} invocations, {usage['cpu_seconds'] * 1000:.0f} ms of CPU, "
        f"{calls:.1f} calls of {CALL_SECONDS * 1000:g} ms, {usage['gb_seconds']:.3f} GB-seconds, "
        f"{usage['log_bytes']:.0f} log bytes, {kb_months:.1f} KB-months"
    )
