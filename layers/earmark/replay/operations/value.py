"""`ctx.now`, `ctx.uuid`, `ctx.patched` and a task's link: made once, and read back by every replay."""

from collections.abc import Callable
from datetime import datetime
from typing import Any
from uuid import UUID

from earmark.core import bounds
from earmark.core.clock import to_datetime
from earmark.core.errors import ConfigurationError
from earmark.replay.replay import Replay, Site
from earmark.runs import entries


def now(replay: Replay) -> datetime:
    return to_datetime(_recorded(replay, replay.site(entries.Now, "now"), lambda: replay.live().now()))


def uuid(replay: Replay) -> UUID:
    digits = _recorded(replay, replay.site(entries.Uuid, "uuid"), lambda: replay.live().new_id(32))
    return UUID(digits, version=4)


def patched(replay: Replay, name: str) -> bool:
    site = replay.site(entries.Patch, bounds.check_name("A patch's name", name), counted=False)
    return bool(_recorded(replay, site, lambda: not replay.replaying))


def public_url(replay: Replay, task_name: str, task_id: str) -> str:
    """Where a task's link leads. It is recorded, or a new domain would change the arguments of a step."""

    def configured() -> str:
        if not (url := replay.live().settings.public_url):
            raise ConfigurationError("A task has a URL only if EARMARK_PUBLIC_URL is set.")
        return url

    site = replay.site(entries.Link, task_name, distinct=task_id, counted=False)
    return str(_recorded(replay, site, configured))


def _recorded(replay: Replay, site: Site, make: Callable[[], Any]) -> Any:
    operation = site.operation or replay.open(site, make, cancellable=False)
    return replay.history.load(operation.opening.value).json
