"""Checks the handlers' logs and metrics for secrets and for unexpected errors."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from earmark.telemetry import log
from simulation.world import World

# What the faults and the workflows raise on purpose. Any other error in the log is a bug.
EXPECTED_ERRORS = {
    *("ClientError", "ReadTimeoutError", "Contention", "PayloadMissing", "SourceFailed"),
    *("GetError", "PutError", "UpdateError", "DeleteError", "QueryError", "ScanError", "TransactWriteError"),
    *("ConnectionError", "Fatal", "ArithmeticError", "StepFailed", "ChildFailed", "TaskFailed", "TimedOut"),
    "OperationFailed",  # A stale worker finds a timer that the run's end has cancelled.
}


class _MetricsChecker(io.StringIO):
    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world

    def write(self, text: str) -> int:
        self._world.ledger.expect_no_secret(text)
        return len(text)


class _LogChecker(logging.Handler):
    def __init__(self, world: World) -> None:
        super().__init__()
        self._world = world

    def handle(self, record: logging.LogRecord) -> bool:
        world, error = self._world, getattr(record, "error_type", None)
        world.ledger.expect_no_secret(repr(record.__dict__))
        if record.levelno > logging.INFO:
            world.recorder.note("  logged", f"{record.msg} {error or ''}")
        poison = error == "JSONDecodeError" and record.msg.startswith("message failed")
        poison |= error == "NewerFormat" and record.msg.startswith("overdue work failed")
        if error and error not in EXPECTED_ERRORS and not poison and not world.loop.process.dead:
            stack = "\n".join(getattr(record, "stack", []))
            world.recorder.violation("bug", f"{record.msg}: {error}\n{stack}")
        return True


@contextmanager
def checking(world: World) -> Iterator[None]:
    """Check the log records, and the metrics on standard output, instead of printing them."""
    logger = logging.getLogger(log.name)
    handlers, logger.handlers = logger.handlers, [_LogChecker(world)]
    try:
        with redirect_stdout(_MetricsChecker(world)):
            yield
    finally:
        logger.handlers = handlers
