"""A parent that restarts, as each release stored it in fixtures/restarted/.

To store it for another release, run this file with that release importable: `restarting_app.py PATH`.
"""

import sys
from pathlib import Path

from earmark import App, Context
from earmark.testing import System
from tests.compatibility import archive

app = App()


@app.workflow
def leaf(ctx: Context, name: str) -> str:
    return name


@app.workflow
def rounds(ctx: Context, number: int) -> None:
    ctx.all(ctx.child(leaf, f"{number}a"), ctx.child(leaf, f"{number}b"))
    if ctx.event("again", ctx.instance_id).result():
        ctx.restart(number + 1)


def go_on(system, run, *, again):
    """After a pause, so that the rows from before a restart do not stay as recent ones."""
    system.clock.skip(minutes=20)
    system.send_event("again", again, correlation_id=run)


if __name__ == "__main__":
    with System(app) as system:
        for run in ("ended", "going"):
            system.start(rounds, 0, instance_id=run)
            go_on(system, run, again=True)
        go_on(system, "ended", again=False)
        go_on(system, "going", again=True)
        archive.save(system, Path(sys.argv[1]), {})
