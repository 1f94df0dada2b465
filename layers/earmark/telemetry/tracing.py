"""Where the engine's work begins a span or goes on in a trace. `otel.py` has the tracer that records them.

Messages may be lost, so a trace travels in rows: a run's head, an outbox item and an event each hold the
context in which they were made.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any


class Span:
    def describe(self, **attributes: str | int) -> None:
        pass

    def fail(self, error_type: str) -> None:
        """It takes no message, which could quote a secret."""


class Tracer:
    """That of an app without tracing, which does nothing."""

    def current(self) -> str | None:
        """The current context, to store."""
        return None

    def headers(self) -> dict[str, str]:
        """The current context, to send."""
        return {}

    def continuing(self, stored: str | None) -> AbstractContextManager[object]:
        """Go on in a stored context. Without one, leave the current trace, which is of other work."""
        return nullcontext()

    def receiving(self, headers: Mapping[str, str]) -> AbstractContextManager[object]:
        """Go on in a request's context, if it has a valid one."""
        return nullcontext()

    def span(self, name: str, kind: str, **attributes: str | int) -> AbstractContextManager[Span]:
        return nullcontext(Span())

    def attempt(self, step: Any) -> AbstractContextManager[object]:
        """The outermost middleware."""
        return nullcontext()

    def flush(self) -> None:
        """Export the spans that have ended. Lambda freezes the thread that would."""


NO_TRACER = Tracer()
