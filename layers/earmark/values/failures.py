"""Calling the app's code so that nothing it raises escapes, and describing what it raised.

An exception's methods are the app's code too, so none of them is trusted to work.
"""

import inspect
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from types import FrameType
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar, cast

from earmark.core import bounds
from earmark.core.errors import Abort

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)

Failure = dict[str, Any]
"""An error as it is stored: `type` and `message`, and `stack` and `cause` where there are any."""

_TASK_TOKEN = re.compile(r"et_\d+\.[\w-]+\.[\w-]+")
_APP_FRAMES = 20
_LIBRARY_FRAMES = 8
_CAUSES = 4
_OTHERS_NAMED = 5
_EARMARK = f"{Path(__file__).parent.parent}{os.sep}"
# The last two are a Lambda layer's packages, and Lambda's own.
_LIBRARIES = (_EARMARK, f"{Path(os.__file__).parent}{os.sep}", "<frozen ", "/opt/python/", "/var/runtime/")


class Returned(NamedTuple, Generic[T]):
    value: T


def call(function: Callable[[], T]) -> Returned[T] | BaseException:
    """Like `outcome_of`, in a copy of the context, so that no variable that it sets outlives the call."""
    return copy_context().run(outcome_of, function)


def outcome_of(function: Callable[[], T]) -> Returned[T] | BaseException:
    """What the function returned, or what it raised. Only an `Abort` is raised on, from a group too."""
    process = os.getpid()
    outcome: Returned[T] | BaseException
    try:
        outcome = Returned(function())
    except BaseException as error:
        outcome = readable(error)
    if os.getpid() != process:
        _end_forked_child(outcome)
    if isinstance(outcome, BaseException) and (abort := find(outcome, Abort)) is not None:
        raise abort
    return outcome


def readable(error: BaseException) -> BaseException:
    """The error, or a plain one of its name, text and stack if even `isinstance` would raise for it."""
    for member in members(error):
        try:
            _ = member.__class__, member.__traceback__
        except BaseException:
            stand_in: Exception = type(type(member).__name__, (Exception,), {})(text(member))
            return stand_in.with_traceback(_slot(error, "__traceback__"))
    return error


def find(error: BaseException, kind: type[E]) -> E | None:
    """The error, or the first in its group, that is of this class."""
    return next((cast(E, member) for member in members(error) if issubclass(type(member), kind)), None)


def members(error: BaseException) -> Iterator[BaseException]:
    """The errors in an exception group, at any depth. Any other error is its own only member."""
    pending = [error]
    while pending:
        if issubclass(type(member := pending.pop()), BaseExceptionGroup):
            pending += reversed(_slot(member, "exceptions", BaseExceptionGroup))
        else:
            yield member


def text(error: BaseException) -> str:
    try:
        return "".join(str(error))  # A subclass of str would bring its own methods along.
    except BaseException:
        return "(its message cannot be read)"


def failure(error_type: str, message: str) -> Failure:
    """HTTP libraries quote URLs in their errors, so task tokens are taken out."""
    return {
        "type": bounds.printable(error_type, bounds.NAME_CHARACTERS),
        "message": bounds.printable(_TASK_TOKEN.sub("[redacted]", message)),
    }


def describe(
    error: BaseException,
    *,
    chosen: BaseException | None = None,
    redact: Callable[[str], str] = str,
    recorded: Callable[[BaseException], Failure | None] = lambda error: None,
) -> Failure:
    """An error with its stack and causes. A group is told by its `chosen` member, or else its first.

    `recorded` gives the stored failure that an error stands for, which is then its cause.
    """
    links: list[Failure] = []
    for raised, told in _chain(error, chosen):
        others = [type(member).__name__ for member in members(raised) if member is not told]
        beside = f" (raised in a group with {', '.join(others[:_OTHERS_NAMED])})" if others else ""
        frames = _frames(raised) + (_frames(told) if told is not raised else [])
        kept = _of_app(frames) or [frame for frame in frames if not frame["file"].startswith(_EARMARK)]
        links.append(
            failure(type(told).__name__, redact(text(told)) + beside) | {"stack": kept[-_APP_FRAMES:]}
        )
        if cause := recorded(told):
            while cause:
                links.append({key: value for key, value in cause.items() if key != "cause"})
                cause = cause.get("cause")
            break
    described = None
    for link in reversed(links[: _CAUSES + 1]):
        described = link | ({"cause": described} if described else {})
    assert described
    return described


def logged_stack(error: BaseException) -> list[str]:
    """The app's frames and the last few, whoever's they are."""
    first = next(members(error))
    frames = _frames(error) + (_frames(first) if first is not error else [])
    kept = _of_app(frames[:-_LIBRARY_FRAMES])[-_APP_FRAMES:] + frames[-_LIBRARY_FRAMES:]
    return [f"{frame['file']}:{frame['line']} {frame['function']}" for frame in kept]


def whole_traceback(error: BaseException, redact: Callable[[str], str] = str) -> str:
    """As Python prints it, messages included."""
    parts = []
    for raised, _ in _chain(error, None):
        try:
            parts.append("".join(traceback.format_exception(raised, chain=False)))
        except BaseException:
            parts.append(
                "".join([*traceback.format_tb(_slot(raised, "__traceback__")), type(raised).__name__])
            )
    return _TASK_TOKEN.sub("[redacted]", redact("\nWhich led to:\n\n".join(reversed(parts))))


def is_app_file(file: str) -> bool:
    """Whether a source file is outside Earmark, the standard library and installed packages."""
    return not (
        file.startswith(_LIBRARIES) or "-packages" in file or Path(file).parent.name == "earmark_functions"
    )


def callers() -> Iterator[FrameType]:
    """The frames that led here, innermost first."""
    return (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))


def _chain(
    error: BaseException, chosen: BaseException | None
) -> Iterator[tuple[BaseException, BaseException]]:
    """An error and its causes, each with the member that stands for it.

    It stops at an error that Earmark raised, since what caused that may quote a secret.
    """
    link: BaseException | None = error
    seen: list[int] = []
    while link is not None and id(link) not in seen and len(seen) <= _CAUSES:
        told = chosen if chosen is not None and link is error else next(members(link))
        seen.append(id(link))
        yield link, told
        raised_in = [frame["file"] for frame in _frames(told)[-1:]]
        link = None if raised_in and raised_in[0].startswith(_EARMARK) else cause_of(told, suppressed=False)


def cause_of(error: BaseException, *, suppressed: bool) -> BaseException | None:
    """The error that led to this one. `suppressed` says whether to look past `raise ... from None`."""
    if (cause := _slot(error, "__cause__")) is not None:
        return cause  # type: ignore[no-any-return]
    return _slot(error, "__context__") if suppressed or not _slot(error, "__suppress_context__") else None


def _slot(error: BaseException, name: str, base: type = BaseException) -> Any:
    """An attribute as Python itself stored it, whatever the subclass has made of that name."""
    return vars(base)[name].__get__(error)


def _frames(error: BaseException) -> list[dict[str, Any]]:
    return [
        {
            "file": bounds.printable(frame.f_code.co_filename, bounds.NAME_CHARACTERS),
            "line": line or 0,
            "function": bounds.printable(frame.f_code.co_name, bounds.NAME_CHARACTERS),
        }
        for frame, line in traceback.walk_tb(_slot(error, "__traceback__"))
    ]


def _of_app(frames: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [frame for frame in frames if is_app_file(frame["file"])]


def _end_forked_child(outcome: Returned[Any] | BaseException) -> NoReturn:
    """The app forked, and this is the child. It must not go on as a second worker."""
    status = int(isinstance(outcome, BaseException))
    if isinstance(outcome, SystemExit) and isinstance(outcome.code, int | None):
        status = outcome.code or 0
    with suppress(Exception):
        sys.stdout.flush()
    os._exit(status % 256)
