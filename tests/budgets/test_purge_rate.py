import threading

import pytest

from benchmarks import effects
from benchmarks.workloads import app


@pytest.mark.earmark(app, batch_concurrency=4)
def test_runs_are_purged_side_by_side(system):
    for number in range(8):
        # A tag is a row, so the run is more than its head and is not left to a TTL.
        system.start("payment", effects.order(number), tags={"order": str(number)})
    system.clock.skip(days=31)
    together = threading.Barrier(4)

    def meet(call, proceed):
        if call.operation == "BatchWriteItem":
            together.wait(timeout=30)
        return proceed()

    with system.intercepting(meet):
        tally = system.invoke("scheduler")
    assert (tally["Delivered"], tally["Failed"]) == (8, 0)
    assert not [row for row in system.rows("state") if "/run/" in row["pk"]]
