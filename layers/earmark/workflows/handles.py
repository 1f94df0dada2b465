"""Handles: what a workflow holds while something that it began has yet to close."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from earmark.core.codec import Codec
from earmark.runs.operations import Operation

if TYPE_CHECKING:
    from earmark.workflows.futures import Future
    from earmark.workflows.replay import Replay

T_co = TypeVar("T_co", covariant=True)


class Handle(Generic[T_co]):
    """A step, branch, task, event, timer or child that has begun. Only `result` waits for it."""

    def __init__(self, replay: "Replay", identity: str, row: Operation, codec: Codec[Any]) -> None:
        from earmark.workflows.futures import RowFuture  # Here, so that only the worker loads the replay.

        self._future: Future = RowFuture(replay, identity, row, codec)
        replay.branch.open_bookmarks += not row.closed

    @property
    def id(self) -> str:
        """For a task, its task id. For a child, its instance id."""
        return self._future.id

    @property
    def name(self) -> str:
        return self._future.name

    def result(self) -> T_co:
        """The value, or the error. While the run only waits, it is suspended at no compute cost."""
        with self._future.replay.operation():
            self._future.wait(f"{self._future.identity}/result")
            return self._future.value()  # type: ignore[no-any-return]

    def cancel(self) -> None:
        """Close it, with a child or with what a branch opened. If it has closed already, that answer stands.

        A step's attempt that is under way runs to its end and is recorded, and no other follows.
        """
        with self._future.replay.operation():
            self._future.cancel()

    def __repr__(self) -> str:
        return repr(self._future)


class TaskHandle(Handle[T_co]):
    _make_url: Callable[[], str]

    @property
    def token(self) -> str:
        """A Bearer key for this task's routes alone, to put in a link or hand to a worker."""
        with self._future.replay.operation():
            return self._future.replay.task_token(self.id)

    @property
    def url(self) -> str:
        """A page where whoever has the link sees this task and answers it. Opening it changes nothing."""
        with self._future.replay.operation():
            return self._make_url()


def with_url(handle: TaskHandle[Any], make_url: Callable[[], str]) -> TaskHandle[Any]:
    handle._make_url = make_url  # noqa: SLF001
    return handle


def future_of(handle: Handle[Any]) -> "Future":
    return handle._future  # noqa: SLF001


def handle_of(future: "Future") -> Handle[Any]:
    handle: Handle[Any] = Handle.__new__(Handle)
    handle._future = future  # noqa: SLF001
    return handle
