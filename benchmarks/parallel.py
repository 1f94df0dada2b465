"""What `ctx.map` gains in time, and what it takes in writes and memory."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks import counts, processes, stacks
from benchmarks.report import Finding, at_most
from earmark.core import resources

_ROUNDS = 3


def mapping(shrink: int) -> Iterator[Finding]:
    count = 200 // shrink
    with stacks.stack() as stack:
        _seconds(stack, "waits_mapped", 1)  # To warm the worker.
        rounds = [
            [_seconds(stack, w, count) for w in ("waits_in_series", "waits_mapped")] for _ in range(_ROUNDS)
        ]
    series, mapped = map(median, zip(*rounds, strict=True))
    figure = f"{series / mapped:.1f} times sooner ({mapped:.2f} s against {series:.2f})"
    yield Finding(f"{count} steps of 100 ms, 20 at a time", figure, "at least 8", series >= 8 * mapped)

    usages = []
    for steps in (1, 101):
        with stacks.system() as system:
            usages.append(counts.run_of_steps(system, steps, "mapped_steps"))
    life, purge = (longer - shorter for shorter, longer in zip(*usages, strict=True))
    detail = f"({purge['write_units'] / 100:g} of them to purge it)"
    yield at_most("One more mapped step, write units", (life + purge)["write_units"] / 100, 2, detail)
    yield at_most("One more mapped step, messages", (life + purge)["sqs.SendMessage"], 0)

    count = 9000 // shrink
    for what in ("steps", "branches"):
        with stacks.stack() as stack:
            run = stack.start(f"mapped_{what}", count)
            stack.settle()
            stack.complete_tasks(None)
            stack.settle()
            assert stack.output(run) == sum(range(count))
            peak_mb = processes.status(stack.sandbox(resources.WORKER).pid).peak_mb
            yield at_most(f"Peak MB of the worker, a map of {count} {what}, run and replayed", peak_mb, 256)


def sleeping(shrink: int) -> Iterator[Finding]:
    few, many = 200 // shrink, 2000 // shrink
    for case, concurrency in (("all at once", many), ("20 at a time", 20)):
        maps = []
        for count in (few, many):
            with stacks.system() as system:
                maps.append(counts.sleeping_map(system, count, concurrency))
        narrow, wide = maps
        measure = f"A map of {many:,} sleeping branches against {few}, {case}"
        detail = f"times ({wide.read_units:g} against {narrow.read_units:g})"
        yield at_most(f"{measure}, read units", wide.read_units / narrow.read_units, 20, detail)
        yield Finding(
            f"{measure}, reads of the journal", f"{wide.journal_reads} against {narrow.journal_reads}"
        )
        yield at_most(f"{measure}, those after its end", wide.journal_reads_after_the_end, 0)


def _seconds(stack: stacks.Stack, workflow: str, count: int) -> float:
    began = time.perf_counter()
    run = stack.start(workflow, count)
    stack.settle()
    assert stack.output(run) == sum(range(count))
    return time.perf_counter() - began
