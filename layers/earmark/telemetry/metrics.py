"""CloudWatch metrics, written as log lines."""

import json
import sys
from collections.abc import Mapping
from contextlib import nullcontext

from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

from earmark.core.settings import Settings
from earmark.telemetry.logs import log


def emit(settings: Settings, component: str, values: Mapping[str, float]) -> None:
    """Write metrics with the dimensions `deployment` and `service`. A name ending in Seconds is a time.

    A count of zero is left out: CloudWatch bills a metric for each hour in which it gets a value.
    """
    if not settings.metrics_enabled:
        return
    metrics = EphemeralMetrics(namespace=settings.metrics_namespace, service=component)
    metrics.add_dimension("deployment", settings.deployment)
    for name, value in values.items():
        if name.endswith("Seconds"):
            metrics.add_metric(name, MetricUnit.Seconds, value)
        elif value:
            metrics.add_metric(name, MetricUnit.Count, value)
    if metrics.metric_set:
        # Not Powertools' `flush_metrics`: it prints, in two writes, and CloudWatch drops a shared line.
        line = json.dumps(metrics.serialize_metric_set(), separators=(",", ":")) + "\n"
        with log.registered_handler.lock or nullcontext():
            sys.stdout.write(line)
