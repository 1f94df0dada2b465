"""A run is left to TTL only if its head is all that there is of it."""

import random
from types import SimpleNamespace

from earmark import App, Context
from earmark.testing import aws_error

app = App()
now = SimpleNamespace(step=lambda: None)


def noise(size):
    return random.Random(size).randbytes(size).hex()


@app.step
def act() -> None:
    now.step()


@app.workflow
def acts(ctx: Context, text: str) -> None:
    ctx.step(act)


def left_without_expiry(system):
    system.advance(days=70)
    return [row["sk"] for row in system.rows("state") if "/run/" in row["pk"] and "ttl" not in row]


def test_a_page_that_no_head_came_to_name_goes_with_its_run(system, monkeypatch):
    def throttle_the_first_append(call, proceed):
        if call.function == "worker" and call.operation == "UpdateItem" and not throttled:
            throttled.append(call)
            raise aws_error()
        return proceed()

    throttled = []
    monkeypatch.setattr(now, "step", lambda: system.clock.skip(seconds=2))
    with system.intercepting(throttle_the_first_append):
        run = system.start(acts, noise(1000))
    assert system.output(run) is None
    assert left_without_expiry(system) == []
