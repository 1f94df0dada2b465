"""Logs, metrics and traces."""

from earmark.telemetry.logs import bound, log, log_app_failure, log_failure, log_outcome, request_id
from earmark.telemetry.metrics import emit

__all__ = ["bound", "emit", "log", "log_app_failure", "log_failure", "log_outcome", "request_id"]
