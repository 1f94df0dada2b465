"""A worker may die between making a wait and entering it in its mailboxes."""

from earmark import App, Context
from earmark.testing import Killed

app = App()


@app.workflow
def listens_twice(ctx: Context) -> list[int]:
    return list(ctx.all(ctx.event("number"), ctx.event("number")))


def test_kept_events_go_to_the_waits_in_order_after_a_kill(system):
    def kill_at_the_first_waiter(call, proceed):
        if call.params.get("Item", {}).get("type") == {"S": "waiter"}:
            raise Killed
        return proceed()

    system.send_event("number", 1)
    system.send_event("number", 2)
    with system.intercepting(kill_at_the_first_waiter):
        run = system.start(listens_twice)
    system.advance(minutes=10)
    assert system.output(run) == [1, 2]
