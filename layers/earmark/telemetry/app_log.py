"""The logger of `ctx.log` and `current_step().log`. No argument can make it raise."""

import json
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partialmethod
from typing import Any

from earmark.telemetry import logs

_OPTIONS = ("exc_info", "stack_info")
# logging refuses a field that a record has already, and the formatter would overwrite or misread the rest.
_TAKEN = {*vars(logging.makeLogRecord({})), "message", "asctime", "level", "location", "timestamp", "service"}


class AppLog(logging.LoggerAdapter[logging.Logger]):
    """Keyword arguments become fields of the line. One whose name logging uses gets a trailing underscore."""

    def __init__(self, is_silent: Callable[[], bool] = lambda: False) -> None:
        super().__init__(logging.getLogger(logs.log.name))
        self._is_silent = is_silent

    def isEnabledFor(self, level: int) -> bool:
        return not self._is_silent() and super().isEnabledFor(level)

    def _write(self, /, *args: Any, **fields: Any) -> None:
        with suppress(Exception):
            level, *rest = args or [fields.pop("level")]
            if self.isEnabledFor(level):
                message, *values = rest or [fields.pop("msg", "")]
                options = {name: fields.pop(name) for name in _OPTIONS if name in fields}
                stacklevel = fields.pop("stacklevel", 1) + 1
                if isinstance(fields.get("extra"), Mapping | None):
                    fields = {**(fields.pop("extra", None) or {}), **fields}
                extra = {f"{key}_" if key in _TAKEN else str(key): _writable(v) for key, v in fields.items()}
                self.logger.log(
                    level, _formatted(message, values), extra=extra, stacklevel=stacklevel, **options
                )

    log = _write
    debug = partialmethod(_write, logging.DEBUG)
    info = partialmethod(_write, logging.INFO)
    warning = partialmethod(_write, logging.WARNING)
    error = partialmethod(_write, logging.ERROR)
    exception = partialmethod(_write, logging.ERROR, exc_info=True)
    critical = partialmethod(_write, logging.CRITICAL)


def _formatted(message: Any, values: list[Any]) -> Any:
    """The message with its values filled in, or after it if they do not fit."""
    if not values:
        return _writable(message)
    with suppress(Exception):
        return logging.LogRecord("", 0, "", 0, message, tuple(values), None).getMessage()
    return " ".join(str(_writable(part)) for part in [message, *values])


def _writable(value: Any) -> Any:
    """The value as the formatter can write it, taken now, since the workflow may go on to change it."""
    with suppress(Exception):
        return json.loads(json.dumps(value, default=str))
    with suppress(Exception):
        return repr(value)
    return f"(a {type(value).__name__} that cannot be written)"
