"""Structured logs that carry tenant, run and request ids."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import Any

from aws_lambda_powertools import Logger
from aws_lambda_powertools.logging.formatter import LambdaPowertoolsFormatter
from botocore.exceptions import ClientError
from pynamodb.exceptions import PynamoDBException

from earmark.core.settings import Settings
from earmark.values import failures

_RUN_IDS = ("tenant_id", "instance_id", "step", "trace_id")
_OWN_CODE = f"{Path(__file__).parents[1]}{os.sep}"

_fields: ContextVar[Mapping[str, str]] = ContextVar("earmark_log_fields", default=MappingProxyType({}))


def _add_fields(record: logging.LogRecord) -> bool:
    for name, value in _fields.get().items():
        record.__dict__.setdefault(name, value)
    return True


def _add_run_ids(record: logging.LogRecord) -> bool:
    if "instance_id" in (fields := _fields.get()):
        for name in fields.keys() & _RUN_IDS:
            record.__dict__.setdefault(name, fields[name])
    return True


class _BriefFormatter(LambdaPowertoolsFormatter):
    """Leaves out what an operator can find without it, since CloudWatch bills by the byte."""

    def serialize(self, log: Any) -> str:
        spare = {"location", "timestamp"}  # The message tells the place, and CloudWatch stamps each line.
        if "instance_id" in log:
            spare |= {"route", "key_id"}  # They are on the `request` line with the same request id.
        if "Sampled=1" not in os.environ.get("_X_AMZN_TRACE_ID", ""):
            spare.add("xray_trace_id")  # Lambda makes one even if X-Ray records nothing.
        return self.json_serializer({name: value for name, value in log.items() if name not in spare})


class _Formatter(LambdaPowertoolsFormatter):
    """Writes Earmark's routine lines briefly. Warnings, errors and the app's own lines have every field."""

    _brief = _BriefFormatter()

    def format(self, record: logging.LogRecord) -> str:
        routine = record.levelno <= logging.INFO and record.pathname.startswith(_OWN_CODE)
        return self._brief.format(record) if routine else super().format(record)


log = Logger(service="earmark", logger_formatter=_Formatter(utc=True, use_rfc3339=True))
log.registered_handler.addFilter(_add_fields)


@contextmanager
def bound(**fields: str | None) -> Iterator[None]:
    """Add fields to every line that is logged inside the block."""
    token = _fields.set({**_fields.get(), **{name: value for name, value in fields.items() if value}})
    try:
        yield
    finally:
        _fields.reset(token)


def add_ids_to_other_loggers() -> None:
    """Have each handler that exists now add the run's ids to its records, but for those given as `extra`.

    A logger's own filter would miss the records of the loggers below it, and `logging` refuses an `extra`
    whose name a record factory has set.
    """
    for logger in [logging.root, *logging.root.manager.loggerDict.values()]:
        for handler in getattr(logger, "handlers", ()):
            handler.addFilter(_add_run_ids)


def log_outcome(message: str, *, routine: bool, **fields: object) -> None:
    """Log at INFO, or at DEBUG if the outcome is the usual one, which the journal or another line shows."""
    (log.debug if routine else log.info)(message, extra=fields, stacklevel=3)


def request_id() -> str | None:
    return _fields.get().get("request_id")


def log_failure(message: str, error: BaseException, *, traceback: str | None = None) -> None:
    """Log an error's class, AWS code and stack, but never its text, which may quote a secret."""
    error_type, stack = type(next(failures.members(error))).__name__, failures.logged_stack(error)
    fields = {
        "error_type": error_type,
        "error_code": _aws_code(error),
        "stack": stack,
        "traceback": traceback,
    }
    log.error(message, extra=fields, stacklevel=3)


def log_app_failure(
    settings: Settings, message: str, error: BaseException, redact: Callable[[str], str] = str
) -> None:
    """Log what the app's own code raised, with the whole traceback if the settings ask for that."""
    whole = failures.whole_traceback(error, redact) if settings.log_tracebacks else None
    log_failure(message, error, traceback=whole)


def _aws_code(error: BaseException) -> object:
    with suppress(Exception):
        if isinstance(error, ClientError):
            return error.response["Error"]["Code"]
        if isinstance(error, PynamoDBException):
            return error.cause_response_code
    return None
