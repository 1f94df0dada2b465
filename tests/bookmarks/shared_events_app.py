"""Runs that share events, of which the second has yet to check some.

As a script it saves them in `released/`. Run it with the layers and tests of 64ad700 on the path.
"""

from pathlib import Path

from earmark import App, Context
from earmark.testing import System
from tests.compatibility import archive

FOLDER = Path(__file__).parent / "released"

app = App()


@app.workflow
def in_turn(ctx: Context) -> list[int]:
    first, second = ctx.event("number", returns=int), ctx.event("number", returns=int)
    return [first.result(), second.result()]


@app.workflow
def together(ctx: Context) -> list[int]:
    return list(ctx.all(*[ctx.event("number", returns=int) for _ in range(10)]))


@app.workflow
def untyped(ctx: Context) -> list[int]:
    first, second = ctx.event("number"), ctx.event("number")
    return [first.result(), second.result()]


def save():
    for first in ("in_turn", "untyped"):
        with System(app) as system:
            runs = [system.start(first), system.start(in_turn)]
            system.send_event("number", 0, settle=False)
            wakes = next(queue for queue in system.queues.all if queue.function.name == "worker").messages
            late = {id: wakes.pop(id) for id in list(wakes) if runs[1] in wakes[id].body}
            system.settle()
            wakes.update(late)
            archive.save(system, FOLDER / f"{first}.jsonl", {"runs": runs})
    with System(app) as system:
        runs = [system.start(together), system.start(together)]
        for number in range(8):
            system.send_event("number", number)
        archive.save(system, FOLDER / "together.jsonl", {"runs": runs})


if __name__ == "__main__":
    save()
