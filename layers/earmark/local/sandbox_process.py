"""A sandbox's process. Like Lambda's runtime, it takes an event, calls the handler and sends the result."""

import importlib
import json
import os
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

from pydantic import BaseModel

from earmark import bootstrap
from earmark.api import table
from earmark.core.clock import SystemClock
from earmark.devtools.events import Context, cause
from earmark.local.invocations import InvocationMeter
from earmark.local.options import METER_VARIABLE
from earmark.outbox import commands
from earmark.runtime import LambdaContext, Runtime
from earmark.tenants import api_keys
from earmark.values.codec.encoded import Encoded


def send(channel: Connection, message: object) -> None:
    channel.send_bytes(json.dumps(message).encode())


def receive(channel: Connection) -> Any:
    return json.loads(channel.recv_bytes())


def prepare(rt: Runtime) -> None:
    """Do once, in the fork server, what each sandbox would otherwise do on its first invocation."""
    table.routes()
    _build_validators(BaseModel)
    commands.parse(Encoded(commands.OpenGate(gate="warm").model_dump()))
    for service in ("dynamodb", "sqs", "kms"):
        rt.aws.client(service)


def serve(channel: Connection) -> None:
    _announce_messages(channel)
    meter = InvocationMeter(bootstrap.current().aws) if os.environ.get(METER_VARIABLE) else None
    while True:
        request = receive(channel)
        module, _, name = request["handler"].rpartition(".")
        if meter:
            meter.begin()
        try:
            handler = getattr(importlib.import_module(module), name)
            reply = {"result": handler(request["event"], Context(clock=SystemClock(), **request["context"]))}
        except Exception as error:
            stack = traceback.format_tb(error.__traceback__)[1:]
            reply = {"error": {"type": type(error).__name__, "message": str(error), "stack": stack}}
        if meter:
            usage = meter.end(request["event"], request["context"]["memory_limit_in_mb"])
            reply |= {"usage": usage.to_json(), "cause": cause(request["event"])}
        sys.stdout.flush()
        send(channel, reply)


def create_keys(event: dict[str, Any], context: LambdaContext) -> None:
    """Store API keys. It is invoked like a handler, so that the runner's own process binds no tables."""
    with bootstrap.invocation(context) as rt:
        for secret, tenant in event.items():
            api_keys.create(rt, tenant, secret=secret, label="earmark dev")


def _build_validators(base: type[BaseModel]) -> None:
    """Build the validators of Earmark's models, which defer that to shorten Lambda's cold start."""
    for model in base.__subclasses__():
        if model.__module__.startswith("earmark."):
            model.model_rebuild(raise_errors=False)
            _build_validators(model)


def _announce_messages(channel: Connection) -> None:
    """Tell the runner when a message can be received, which is sooner than its polling would notice."""
    lock = threading.Lock()

    def before(params: dict[str, Any], context: dict[str, Any], **_: Any) -> None:
        delay = params.get("DelaySeconds") or params.get("VisibilityTimeout") or 0
        context["earmark_sent"] = {"queue_url": params["QueueUrl"], "delay_seconds": delay}

    def after(context: dict[str, Any], **_: Any) -> None:
        with lock:
            send(channel, {"sent": context["earmark_sent"]})

    hooks = bootstrap.current().aws.client("sqs").meta.events
    for operation in ("SendMessage", "SendMessageBatch", "ChangeMessageVisibility"):
        hooks.register(f"before-parameter-build.sqs.{operation}", before)
        hooks.register(f"after-call.sqs.{operation}", after)
