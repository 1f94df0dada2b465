"""`jobs.walk`, on a job whose items are numbers."""

from collections import Counter
from contextlib import suppress

import pytest

from earmark import App
from earmark.core.clock import Deadline
from earmark.messaging import jobs
from earmark.messaging.sweeps import Outcome, Sweep, Tick
from earmark.storage import due
from earmark.testing import Killed

app = App()


class Counting(jobs.Job, discriminator="test-counting"):
    pass


class Rig:
    def __init__(self, system, count, trouble=lambda number: None):
        self.system, self.count, self.trouble, self.done = system, count, trouble, Counter()
        self.job = Counting("acme/counting/1", "job")
        due.enter(self.job, "counting", system.clock.now_ms())
        self.job.create()

    def tick(self, seconds=60):
        """One invocation of a function that sweeps the job's lane, a minute after the last."""
        now = self.system.clock.now_ms()
        rt = self.system.runtime.until(Deadline(self.system.clock, now, now + seconds * 1000))
        tick = Tick("test")
        with suppress(Killed):
            tick.sweep(rt, Sweep("counting", (Counting,), "test", self.process), batch_size=10)
            tick.end(rt)
        self.system.clock.skip(seconds=61)

    def process(self, rt, job):
        def items_after(key):
            return ((f"{n:04}", n) for n in range(int(key or -1) + 1, self.count))

        outcome = jobs.walk(rt, job, items_after, self.do)
        if outcome is Outcome.DELIVERED:
            job.remove(job.unchanged)
        return outcome

    def do(self, number):
        self.trouble(number)
        self.done[number] += 1

    @property
    def undone(self):
        return set(range(self.count)) - self.done.keys()


def raising(error, at):
    def trouble(number):
        if number == at:
            raise error

    return trouble


def test_a_job_of_one_page_writes_nothing_but_its_end(system):
    rig = Rig(system, 50)
    system.calls.clear()
    rig.tick()
    assert (rig.undone, [call.operation for call in system.calls if call.writes]) == (set(), ["DeleteItem"])


def test_a_job_that_outlasts_an_invocation_goes_on_where_it_stopped(system):
    rig = Rig(system, 130, lambda number: system.clock.skip(seconds=1))
    rig.tick()
    assert 0 < len(rig.done) < 60
    assert len(system.messages) == 1, "it does not wait for the next tick"
    rig.tick()
    rig.tick()
    assert (rig.done, rig.job.reload()) == (Counter(range(130)), False)


@pytest.mark.parametrize("bad", [0, 70, 129])
@pytest.mark.parametrize(("error", "ticks"), [(OSError(), 1), (Killed(), 4)], ids=["raises", "kills"])
def test_a_bad_item_is_set_aside_and_done_once_it_can_be(system, bad, error, ticks):
    rig = Rig(system, 130, raising(error, bad))
    for _ in range(ticks):
        rig.tick()
    assert rig.undone == {bad}
    rig.trouble = lambda number: None
    for _ in range(6):
        rig.tick()
    assert (rig.undone, rig.job.reload()) == (set(), False)


def test_an_item_that_always_fails_is_tried_less_and_less_often(system):
    tries = []
    rig = Rig(system, 1, lambda number: tries.append(number) or 1 / 0)
    for _ in range(30):
        rig.tick()
    assert 8 <= len(tries) <= 14
