"""botocore clients whose requests moto answers in this process.

This uses internals of moto, so pyproject.toml caps its version.
"""

import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any

import botocore.session
from botocore import xform_name
from botocore.awsrequest import AWSPreparedRequest

from earmark.core import resources
from earmark.core.aws import Aws
from earmark.core.clock import SECOND
from earmark.core.errors import ConfigurationError
from earmark.core.settings import variable
from earmark.devtools.events import REGION
from earmark.devtools.interception import Interceptor, Send, intercept
from earmark.devtools.origin import install_command
from earmark.devtools.provision import provision
from earmark.testing.frames import with_room
from earmark.testing.narrowing import Tables, narrowed

Route = Callable[[str, str, dict[str, Any], Callable[[], dict[str, Any]]], dict[str, Any]]
"""Takes a call's service, operation and parameters, and a function that sends it to moto."""

_PREFIX = "earmark-test"
_ROW_CALLS = (
    "GetItem",
    "BatchGetItem",
    "PutItem",
    "UpdateItem",
    "DeleteItem",
    "Query",
    "Scan",
    "TransactWriteItems",
)
_lock = threading.RLock()
"""moto loses writes under threads."""


def _answer_from_moto(session: Any) -> None:
    """Answer a session's requests from moto."""
    try:
        from moto.core.botocore_stubber import BotocoreStubber
        from moto.core.models import botocore_stubber as global_stubber
    except ImportError:
        raise ConfigurationError(f"earmark.testing needs moto: {install_command('testing')}") from None
    # A separate stubber, so that the user's tests can turn `mock_aws` on and off.
    stubber = BotocoreStubber()
    stubber.enabled = True

    def send(request: AWSPreparedRequest, **_: Any) -> Any:
        with _lock:
            if (reply := stubber("before-send", request)) is None:  # botocore would send it.
                raise ConfigurationError(f"moto does not answer {request.url}, and the test kit needs it to.")
            return reply

    # Under the user's `mock_aws`, moto's global stubber would carry out each request a second time.
    session.unregister("before-send", global_stubber)
    session.register("before-send", send)


def _without_http(operation: str, params: dict[str, Any], send: Send) -> dict[str, Any]:
    """Call moto's handler for a row directly. Signing, parsing and serializing take half of a test's time.

    A call that is refused has changed nothing, and is made again in full so that botocore raises its error.
    """
    from moto.dynamodb.models.dynamo_type import DynamoType
    from moto.dynamodb.responses import DynamoHandler

    def copied(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: copied(each) for key, each in value.items() if each is not None}
        if isinstance(value, DynamoType):
            return {value.type: copied(value.value)}
        if isinstance(value, bytes):
            return bytes(value)
        return list(map(copied, value)) if isinstance(value, list | tuple | set) else value

    if operation in _ROW_CALLS:
        handler = DynamoHandler()
        handler.body, handler.region, handler.current_account = copied(params), REGION, _account()
        with _lock, ExitStack() as stack:
            with suppress(KeyError):  # moto has its own error for a table, an index or a key that is missing.
                stack.enter_context(narrowed(_tables(), operation, params))
            with suppress(Exception):
                return dict(copied(getattr(handler, xform_name(operation))().result))
            return send(operation, params)
    return send(operation, params)


def _tables() -> Tables:
    from moto.dynamodb.models import dynamodb_backends

    return dynamodb_backends[_account()][REGION].tables


def _account() -> str:
    from moto.core.models import DEFAULT_ACCOUNT_ID

    return os.environ.get("MOTO_ACCOUNT_ID", DEFAULT_ACCOUNT_ID)


class MotoAws(Aws):
    """Clients whose calls go through `route`, once it is set."""

    def __init__(self, session: botocore.session.Session) -> None:
        super().__init__(session)
        self.route: Route | None = None
        self.tables: Interceptor = _without_http
        """Answers the calls to DynamoDB."""
        self._intercepted: set[str] = set()
        self._intercepting = threading.Lock()

    def client(self, service: str) -> Any:
        with self._intercepting:
            client = super().client(service)
            if service not in self._intercepted:
                self._intercepted.add(service)
                intercept(client, partial(self._call, service))
            return client

    def _call(self, service: str, operation: str, params: dict[str, Any], send: Send) -> dict[str, Any]:
        answer = partial(self.tables, operation, params, send) if service == "dynamodb" else None
        to_moto = partial(with_room, answer or partial(send, operation, params))
        return self.route(service, operation, params, to_moto) if self.route else to_moto()


@cache
def clients() -> tuple[MotoAws, Aws]:
    """The handlers' clients, and the kit's own. They are cached, since a client takes 0.1 s to make."""
    session = botocore.session.get_session()
    _answer_from_moto(session)
    session.set_credentials("testing", "testing")
    session.set_config_variable("region", REGION)
    session.set_config_variable("ignore_configured_endpoint_urls", True)
    return MotoAws(session), MotoAws(session)


def fresh_resources() -> dict[str, str]:
    """Empty the tables and the bucket. Returns the environment variables that say where things are."""
    clients()
    stored = _tables()
    names = [f"{_PREFIX}-{table.name}" for table in resources.TABLES]
    if not all(name in stored for name in names):  # The first time, or the user's `mock_aws` has reset moto.
        _provisioned.cache_clear()
    variables = _provisioned()
    for name in names:
        stored[name].items.clear()
    _bucket(variables[variable("bucket")]).keys.clear()
    return dict(variables)


@cache
def _provisioned() -> dict[str, str]:
    return provision(clients()[1], _PREFIX)


def _bucket(name: str) -> Any:
    from moto.s3.models import s3_backends

    return s3_backends[_account()]["aws"].buckets[name]


def object_sizes(bucket: str) -> dict[str, int]:
    """By key, read without running a hook, recording a call or moving the clock."""
    with _lock:
        return {key: stored.size for key, stored in sorted(_bucket(bucket).keys.items())}


def scan(table_name: str, **options: Any) -> list[dict[str, Any]]:
    """A table's items, read without running a hook, recording a call or moving the clock."""
    pages = clients()[1].client("dynamodb").get_paginator("scan").paginate(TableName=table_name, **options)
    return [item for page in pages for item in page["Items"]]


def delete_expired(now_ms: int) -> None:
    """Delete the rows whose TTL has passed, as DynamoDB does in the end."""
    with _lock:
        for table in (_tables()[f"{_PREFIX}-{declared.name}"] for declared in resources.TABLES):
            for item in list(table.all_items()):
                ttl = item.attrs.get(resources.TTL_ATTRIBUTE)
                if ttl is not None and ttl.is_number() and int(ttl.value) * SECOND <= now_ms:
                    table.delete_item(item.hash_key, item.range_key)
