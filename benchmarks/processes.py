"""What Linux says about a process."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Status:
    resident_mb: float
    peak_mb: float
    threads: int


def status(pid: int) -> Status:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    resident_kb, peak_kb, threads = (int(fields[name].split()[0]) for name in ("VmRSS", "VmHWM", "Threads"))
    return Status(resident_kb / 1024, peak_kb / 1024, threads)


def cpu_seconds(pid: int) -> float:
    """A process's CPU time, with that of the children it has reaped, to the nearest clock tick."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def family_cpu_seconds(pid: int) -> float:
    """The CPU time of a process and of all its descendants."""
    try:
        return cpu_seconds(pid) + sum(map(family_cpu_seconds, children(pid)))
    except (FileNotFoundError, ProcessLookupError):
        return 0  # It has just ended.


def own_cpu_seconds(event: object, context: object) -> float:
    """A handler that returns its sandbox's CPU time, more precisely than /proc does."""
    return time.process_time()


def children(pid: int) -> list[int]:
    found: list[int] = []
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):  # The thread has just ended.
            found += map(int, (thread / "children").read_text().split())
    return found
