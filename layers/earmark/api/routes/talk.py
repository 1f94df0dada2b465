"""Talking to a run: requests with replies, its stream, and tokens for a browser."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import Field

from earmark.api import auth, large_values, pages, views, waiting
from earmark.api.routing import Reply, Request, Routes
from earmark.api.wire import Envelope, Name, Page, PageQuery
from earmark.api.wire_talk import Chunk, RequestDefinition, RequestStatus, Retraction, RunToken, StreamPage
from earmark.core import bounds
from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import DAY, HOUR, SECOND, to_datetime, to_optional_datetime
from earmark.core.errors import Gone, Invalid
from earmark.declarations.catalog import payload_codec, result_codec
from earmark.events import asking, replies
from earmark.events.replies import ReplyState
from earmark.runs import heads, run_tokens, streams
from earmark.runs.heads import Head
from earmark.runtime import Runtime
from earmark.storage import payloads
from earmark.storage.rows import FAILED_CALL
from earmark.tenants.api_keys import Permission

routes = Routes("Requests and streams")

_EVENT_STREAM = "text/event-stream"
_AFTER_THE_END = ".end"
_RECONNECT_MS = 100
_LONGEST_TOKEN_CHARACTERS = 4000


class Ask(Envelope):
    input: Any = None


class ReplyQuery(Envelope):
    wait: float = Field(
        default=0,
        ge=0,
        allow_inf_nan=False,
        description="Seconds to wait while it is pending. More than 25 counts as 25.",
    )


class StreamQuery(Envelope):
    cursor: str | None = Field(default=None, description="The `nextCursor` of the answer before.")
    wait: float | None = Field(
        default=None,
        ge=0,
        allow_inf_nan=False,
        description="Seconds to wait for an item, at most 25. By default none, and for an event stream 25.",
    )
    token: str | None = Field(
        default=None, repr=False, description="A run token, for an `EventSource`, which cannot send headers."
    )


class NewRunToken(Envelope):
    expires_in: int = Field(
        default=HOUR // SECOND, ge=1, le=30 * DAY // SECOND, strict=True, description="Seconds."
    )
    requests: list[Name] = Field(default_factory=list, description="The names of those that it may make.")


@routes.get("/request-definitions", (Permission.READ, Permission.EVENTS))
def list_request_definitions(request: Request, query: PageQuery) -> Page[RequestDefinition]:
    """List the kinds of request by name, with their schemas."""
    rt = request.rt
    kinds, cursor = pages.cut(list(rt.catalog.requests.values()), query, lambda kind: kind.name)
    items = [
        RequestDefinition(
            name=kind.name,
            input_schema=views.schema(rt, payload_codec(kind)),
            result_schema=views.schema(rt, result_codec(kind)),
        )
        for kind in kinds
    ]
    return Page[RequestDefinition](items=items, next_cursor=cursor)


@routes.post(
    "/workflow-instances/{id}/requests/{name+}",
    Permission.EVENTS,
    errors=(409,),
    run_token=True,
    headers={"Idempotency-Key": "Makes the request safe to repeat, until 30 days after its reply."},
)
def send_request(request: Request, body: Ask, query: ReplyQuery) -> RequestStatus:
    """Send a run a request.

    It is stored before the answer is sent, and the run takes its requests of one name in order. 409 if the
    run has ended.
    """
    head, name = auth.run_of(request), request.path["name"]
    auth.check_request(request, head.nonce, name)
    key = request.headers.get("idempotency-key", "").strip()
    return _awaited(request, asking.ask(request.rt, head, name, body.input, key), query.wait)


@routes.get("/requests/{requestId}", (Permission.EVENTS, Permission.READ), errors=(410,), run_token=True)
def get_request(request: Request, query: ReplyQuery) -> RequestStatus:
    """Get a request's state, and its reply.

    410 (`purged`) if it had one, which has gone with its run.
    """
    reply = replies.get(request.rt, request.tenant, request.path["requestId"])
    auth.check_request(request, reply.nonce, reply.name)
    return _awaited(request, reply, query.wait)


@routes.get(
    "/workflow-instances/{id}/stream",
    Permission.READ,
    run_token=True,
    media_type=_EVENT_STREAM,
    headers={"Last-Event-ID": "Takes the place of `cursor`. An `EventSource` sends it when it reconnects."},
)
def get_stream(request: Request, query: StreamQuery) -> StreamPage | Reply:
    """Read a run's stream. It answers as soon as there is an item.

    With `Accept: text/event-stream`, each item is a message, and an event named `end` follows the last.
    """
    if _EVENT_STREAM not in request.headers.get("accept", "").lower():
        return _page(request, query.cursor, query.wait or 0)[0]
    cursor = request.headers.get("last-event-id", "").strip() or query.cursor or ""
    try:
        page, head = _page(
            request, cursor.removesuffix(_AFTER_THE_END), 25 if query.wait is None else query.wait
        )
    except AWS_ERRORS:  # After any other status than 200, an EventSource gives up for good.
        return Reply(f"retry: {waiting.RETRY_AFTER_SECONDS * SECOND}\n\n", _EVENT_STREAM)
    if page.ended and not page.items and cursor.endswith(_AFTER_THE_END):
        return Reply(content_type=_EVENT_STREAM, status=204)
    retry_ms = int(request.reply_headers.get("Retry-After", 0)) * SECOND or _RECONNECT_MS
    return Reply("".join([f"retry: {retry_ms}\n\n", *_events(head, page)]), _EVENT_STREAM)


@routes.post("/workflow-instances/{id}/tokens", Permission.RUN)
def create_run_token(request: Request, body: NewRunToken) -> RunToken:
    """Make a token for a browser.

    It reads this run's stream, state and progress, makes the requests that it names, and does nothing else.
    """
    rt, head = request.rt, heads.get(request.tenant, request.path["id"])
    for name in body.requests:
        if name not in rt.catalog.requests:
            raise Invalid(f"No request is named {bounds.printable(name, bounds.NAME_CHARACTERS)!r}.")
    expires_at = rt.now() + body.expires_in * SECOND
    grant = run_tokens.Grant(head.tenant, head.id, head.nonce, expires_at, sorted(set(body.requests)))
    if len(token := run_tokens.issue(rt, grant)) > _LONGEST_TOKEN_CHARACTERS:
        raise Invalid("A token with so many requests would not fit a URL. Name fewer.")
    return RunToken(token=token, expires_at=to_datetime(expires_at))


def _awaited(request: Request, reply: replies.Reply, seconds: float) -> RequestStatus:
    """The request is stored, so a failure to read it is no refusal."""
    rt = request.rt

    def read_again() -> None:
        if reply.reload() and reply.is_pending:
            replies.close_if_run_has_ended(rt, reply)

    if reply.is_pending:
        with suppress(*FAILED_CALL):
            replies.close_if_run_has_ended(rt, reply)
    waiting.until(request, lambda: not reply.is_pending, read_again, seconds)
    return _status(rt, replies.get(rt, reply.tenant, reply.id) if reply.vanished else reply)


def _status(rt: Runtime, reply: replies.Reply) -> RequestStatus:
    if reply.is_purged and reply.state is not ReplyState.UNANSWERED:
        raise Gone(f"The request was {reply.state}, and its run has since been purged.", code="purged")
    result, error = (reply.value, None) if reply.state is ReplyState.REPLIED else (None, reply.value)
    run_pk, show = heads.partition_key(reply.tenant, reply.instance_id), partial(views.shown, reply)
    return RequestStatus(
        request_id=reply.id,
        name=reply.name,
        workflow_instance_id=reply.instance_id,
        state=reply.state.value,
        **large_values.fields(rt, "result", run_pk, result, lambda: show(result), nonce=reply.nonce),
        error=show(error),
        created_at=to_datetime(reply.created_at),
        closed_at=to_optional_datetime(reply.closed_at),
    )


def _page(request: Request, cursor: str | None, seconds: float) -> tuple[StreamPage, Head]:
    """One read of the head tells both whether there is an item, and whether the run has ended."""
    head = auth.run_of(request)
    nonce, position = head.nonce, streams.position_of(head, cursor)

    def is_gone() -> bool:
        return head.vanished or head.purged_at is not None or head.nonce != nonce

    def has_news() -> bool:
        return (head.stream_length or 0) > position or not head.running or is_gone()

    waiting.until(request, has_news, head.reload, seconds)
    if is_gone():
        raise payloads.PayloadMissing("The run was purged during the wait.")
    items = [
        Chunk(source=item[0], value=item[1]) if len(item) > 1 else Retraction(retracts=item[0])
        for item in streams.read(head, position)
    ]
    position += len(items)
    ended = not head.running and position == (head.stream_length or 0)
    return StreamPage(items=items, next_cursor=streams.cursor_at(head, position), ended=ended), head


def _events(head: Head, page: StreamPage) -> Iterator[str]:
    """Each has an id of its own, so a connection may break anywhere."""
    first = streams.position_of(head, page.next_cursor) - len(page.items)
    for position, item in enumerate(page.items, first + 1):
        yield f"id: {streams.cursor_at(head, position)}\ndata: {item.model_dump_json()}\n\n"
    if page.ended:
        yield f'id: {page.next_cursor}{_AFTER_THE_END}\nevent: end\ndata: {{"ended":true}}\n\n'
    elif not page.items:
        yield f"id: {page.next_cursor}\n\n"
