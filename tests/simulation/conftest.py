from contextlib import contextmanager
from itertools import count

import pytest

from earmark.messaging.messages import Wake


@pytest.fixture
def before_write(system):
    """`with before_write(action, k="child")`: call `action` before the worker first stores such a row."""

    @contextmanager
    def interleave(action, **attributes):
        pending = [action]

        def hook(call, proceed):
            row = {name: value.get("S") for name, value in call.params.get("Item", {}).items()}
            if pending and call.function == "worker" and attributes.items() <= row.items():
                pending.pop()()
            return proceed()

        with system.intercepting(hook):
            yield
        assert not pending, "The write never came."

    return interleave


@pytest.fixture
def rival_worker(system):
    """`rival_worker(id)` runs a second worker on a run, as happens after a visibility timeout."""
    numbers = count()

    def work(instance_id):
        wakes = system.queues.at(system.runtime.settings.wake_queue_url)
        body = Wake(pk=f"acme/run/{instance_id}").model_dump_json()
        system.queues.add(wakes, body, f"rival-{next(numbers)}", None, 0)
        system.deliver("worker")

    return work
