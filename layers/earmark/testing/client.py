"""`earmark.Client`, with the kit's HTTP handler in place of a network."""

from collections.abc import Callable, Mapping
from typing import Any, Self

from earmark.api import wire
from earmark.api.wire_talk import RequestStatus
from earmark.client import Client
from earmark.client.transport import Transport
from earmark.testing import events, links
from earmark.testing.replies import Response


class HandlerTransport(Transport):
    """Sends each request once, by `System.request` with these options."""

    url = f"https://{events.HOST}"
    timeout_seconds = 35

    def __init__(self, request: Callable[..., Response], **options: Any) -> None:
        self._request, self._options = request, options

    def send(
        self,
        method: str,
        path: str,
        body: Mapping[str, Any] | None = None,
        *,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool = True,
        on_retry_after: Callable[[int], None] | None = None,
    ) -> Any:
        given = (
            {} if body is None else {"json": {key: part for key, part in body.items() if part is not None}}
        )
        return self._request(method, path, params=query, headers=headers, **given, **self._options).checked()

    def download(self, url: str) -> Any:
        return links.download(url)

    def for_tenant(self, tenant: str) -> Self:
        return type(self)(self._request, **self._options | {"tenant": tenant})

    def repeat_id(self) -> None:
        """So the server makes each id, from the kit's seed."""

    def close(self) -> None: ...


class KitClient(Client):
    # An answer that does not fit is a mistake in the test, so it is raised.
    _refusals_as_receipts = ("conflict", "expired", "cancelled")

    def __init__(self, transport: HandlerTransport) -> None:
        self._api = transport

    def instance_after(self, instance_id: str, wait_seconds: float | None) -> wire.Instance:
        """One request, which waits by the kit's clock."""
        return self._api.followed(self._instance(instance_id, query={"wait": wait_seconds}))

    def request_after(self, request_id: str, wait_seconds: float | None) -> RequestStatus:
        return self._request(request_id, query={"wait": wait_seconds})
