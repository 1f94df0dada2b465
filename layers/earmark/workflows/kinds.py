"""What the engine needs to know about a kind of operation. Each module in `operations/` declares its own."""

from collections.abc import Container
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar

from earmark.core.catalog import Catalog
from earmark.core.errors import OperationFailed
from earmark.core.runtime import Runtime
from earmark.runs.operations import Operation

if TYPE_CHECKING:
    from earmark.outbox.commands import Command
    from earmark.workflows.journal import Journal

_KINDS: dict[str, "Kind"] = {}


class Kind:
    """Subclass it to declare a kind, and override what differs. `name` is stored in each of its rows."""

    name: ClassVar[str]
    format: ClassVar[int] = 1
    """The first that can read its rows."""
    has_effect: ClassVar[bool] = False
    """It acts on the world, so after a failure it counts as compensation."""
    is_wait: ClassVar[bool] = False
    """It gives the workflow a handle to wait on."""
    gets_answer: ClassVar[bool] = False
    """Someone else answers it, so code that no longer reaches it would lose that answer."""
    may_be_dropped: ClassVar[bool] = False
    """It only records a value, as a handler for a failure may do that a retry no longer reaches."""
    failure: ClassVar[type[OperationFailed]] = OperationFailed

    def __init_subclass__(cls) -> None:
        _KINDS[cls.name] = cls()

    def declared_names(self, catalog: Catalog) -> Container[str] | None:
        """The names that the app declares for this kind. With None, a change of name is not looked for."""
        return None

    def waiting_for(self, row: Operation) -> str:
        """What an open row waits for, in words."""
        return f"{row.kind} {row.name!r}"

    def shown(self, catalog: Catalog, row: Operation, result: Any) -> Any:
        """A stored result as the API shows it."""
        return result

    def cancel_command(self, row: Operation, *, forced: bool) -> "Command | None":
        """What to send when the row is cancelled."""
        return None

    def keep_unread(self, rt: Runtime, journal: "Journal", row: Operation) -> None:
        """Called before a restart, for a row whose answer the workflow never looked at."""

    def before_delete(self, rt: Runtime, row: Operation) -> None:
        """Called before a row from before a restart is deleted."""


@cache
def load() -> None:
    """Import every module in `operations/`. A function that never looks at an operation is spared that."""
    package = import_module("earmark.workflows.operations")
    for name in package.__all__:
        import_module(f"{package.__name__}.{name}")


def of(row: Operation) -> Kind:
    load()
    return _KINDS[row.kind]
