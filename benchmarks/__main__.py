"""Runs the benchmarks that are named, or all. A missed target is printed as MISSED, and is no error."""

import argparse
import os
import platform
import time
from dataclasses import replace

from benchmarks import (
    agent,
    bill,
    cold_start,
    connections,
    cost,
    events,
    features,
    footprint,
    kit,
    large_jobs,
    limits,
    neighbours,
    parallel,
    people,
    search,
    speed,
    talk,
    values,
)

BENCHMARKS = {
    "bill": bill.whole_bill,
    "agent": agent.agent,
    "sizes": bill.sizes,
    "budgets": cost.budgets,
    "unused": cost.unused,
    "fan-out": cost.fan_out,
    "map": parallel.mapping,
    "sleeping-map": parallel.sleeping,
    "timers": large_jobs.timers,
    "slots": large_jobs.slots,
    "purging": large_jobs.purging,
    "growth": large_jobs.growth,
    "events": events.events,
    "batches": people.batches,
    "inbox": people.inbox,
    "search": search.search,
    "chat": large_jobs.long_run,
    "talk": talk.talk,
    "features": features.features,
    "limits": limits.flow_control,
    "one-limit": limits.capacity_of_one_limit,
    "peers": speed.peers,
    "release": speed.release,
    "scale": speed.scale,
    "cold-start": cold_start.cold_start,
    "memory": footprint.memory,
    "replay": footprint.replay,
    "refusals": values.refusals,
    "values": values.coding,
    "connections": connections.connections,
    "kit": kit.kit,
    "fairness": neighbours.fairness,
    "killed-worker": neighbours.killed_worker,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(BENCHMARKS))
    parser.add_argument("--small", action="store_true", help="a tenth of each size, to see that they work")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]!r}; there are: {', '.join(BENCHMARKS)}")
    if platform.system() != "Linux":
        parser.error("the benchmarks read /proc and run Lambda's assets, so they need Linux")
    print(
        f"Python {platform.python_version()} on {os.cpu_count()} cores. Times are of emulators, not of AWS."
    )
    for name in options.names or BENCHMARKS:
        began = time.monotonic()
        print(f"\n{name} (load average {os.getloadavg()[0]:.1f})", flush=True)
        for finding in BENCHMARKS[name](10 if options.small else 1):
            # The targets are for the full sizes.
            print(replace(finding, target="", met=None) if options.small else finding, flush=True)
        print(
            f"        took {time.monotonic() - began:.0f} s (load average {os.getloadavg()[0]:.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
