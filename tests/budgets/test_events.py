"""What events cost, by counts. `make bench` measures the fan-in at full size."""

import pytest

from benchmarks import events
from earmark.testing import System


@pytest.mark.parametrize("typed", [False, True])
def test_a_fan_in_on_one_name_ten_times_as_wide_reads_at_most_fourteen_times_as_much(typed):
    """The budget is twenty, which at this size even reading every waiter for every event would meet."""
    (narrow, _), (wide, _) = events.gathered(12, typed), events.gathered(120, typed)
    assert wide <= 14 * narrow


@pytest.mark.parametrize(
    ("typed", "with_timeout", "units"),
    [(False, False, 9), (False, True, 10), (True, False, 9), (True, True, 10)],
)
def test_one_event_for_one_wait_keeps_to_its_write_units(typed, with_timeout, units):
    with System(events.app) as system:
        assert events.one_event(system, typed, with_timeout)["write_units"] <= units
