"""Calls to a provider, and their time limits.

A request is built before its call is recorded as started, so that little can fail between the two.
"""

import base64
import json
from collections.abc import Mapping, Sequence
from contextvars import copy_context
from dataclasses import dataclass, field
from string import punctuation
from urllib.parse import quote, urlencode

from earmark import telemetry
from earmark.connections import scopes
from earmark.connections.oauth import replies
from earmark.connections.oauth.replies import Failure, Tokens
from earmark.connections.records import ClientOwner, Code, ConnectionRow, Pause
from earmark.connections.vault.encryption import ClientCredentials, Secrets
from earmark.core import url_templates
from earmark.core.clock import SECOND
from earmark.core.outbound import NoReply, NotSent, Reply
from earmark.declarations.providers import SECRET_FIELD, OAuthProvider
from earmark.runtime import Runtime
from earmark.storage.rows import ttl_at

# What a lease allows beyond the call, for storing the answer.
_SAVING_MS = 8 * SECOND
_FORM = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
_JSON = {"Accept": "application/json", "Content-Type": "application/json"}


@dataclass(frozen=True)
class Request:
    provider: OAuthProvider
    url: str
    body: bytes = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    secrets: Sequence[str] = field(default=(), repr=False)


def refresh_request(
    provider: OAuthProvider, secrets: Secrets, named_scopes: Sequence[str] | None
) -> Request | Failure:
    """Ask for the next access token. `named_scopes` matter only to client credentials."""
    if secrets.client is None:
        fields = {"grant_type": "refresh_token", "refresh_token": secrets.refresh_token or ""}
    else:
        fields = {"grant_type": "client_credentials"}
        if asked := scopes.of_client(provider, named_scopes):
            fields["scope"] = provider.scope_separator.join(asked)
    return _token_request(provider, fields, secrets.url_values, secrets.client)


def code_request(
    provider: OAuthProvider, code: str, verifier: str | None, redirect_uri: str, url_values: Mapping[str, str]
) -> Request | Failure:
    fields = {"grant_type": "authorization_code", "code": code, "redirect_uri": redirect_uri}
    return _token_request(provider, fields | ({"code_verifier": verifier} if verifier else {}), url_values)


def revocation_requests(provider: OAuthProvider, secrets: Secrets) -> list[Request] | Failure:
    """The requests that end these tokens. There are two only if each token must be revoked by itself."""
    if isinstance(url := _fill(provider.revoke_url or "", secrets.url_values), Failure):
        return url
    if provider.revoke_style == "bearer":
        tokens = filter(None, (secrets.refresh_token, secrets.access_token))
        return [
            Request(provider, url, b"", _FORM | {"Authorization": f"Bearer {quote(token, safe=punctuation)}"})
            for token in tokens
        ]
    if not secrets.revocable:
        return []  # Client credentials that never got a token.
    fields, as_json = {"token": secrets.revocable}, provider.revoke_style == "json"
    if not as_json:
        fields["token_type_hint"] = "refresh_token" if secrets.refresh_token else "access_token"
    request = _request(provider, url, fields, secrets.client, as_json=as_json)
    return request if isinstance(request, Failure) else [request]


def ask_for_tokens(rt: Runtime, request: Request, limit_ms: int) -> Tokens | Failure:
    if isinstance(reply := _send(rt, request, limit_ms), Failure):
        return reply
    return replies.of_token_request(request.provider, reply, rt.now(), request.secrets)


def revoke(rt: Runtime, request: Request, limit_ms: int) -> Failure | None:
    reply = _send(rt, request, limit_ms)
    return reply if isinstance(reply, Failure) else replies.of_revocation(reply, rt.now())


def report_failure(rt: Runtime, row: ConnectionRow, provider: str, failure: Failure) -> None:
    """Emit the failure's metric, and on a Retry-After pause the tenant's calls to that provider."""
    if failure.code == Code.INVALID_CLIENT and row.client != ClientOwner.TENANT:
        telemetry.emit(rt.settings, "reconciler", {"InvalidClient": 1})
    if failure.unrecognized:
        telemetry.emit(rt.settings, "reconciler", {"UnrecognizedRefusals": 1})
    if failure.code == Code.RATE_LIMITED and failure.retry_after_ms:
        until = rt.now() + failure.retry_after_ms
        pause = Pause(*Pause.key(row.tenant, provider), until=until, ttl=ttl_at(until))
        pause.create(or_replace=Pause.until < until)


def call_limit_ms(rt: Runtime) -> int:
    invocation_ms = rt.deadline.ends_ms - rt.deadline.started_ms
    return int(min(rt.settings.provider_timeout_seconds * SECOND, invocation_ms * 0.7))


def lease_ms(rt: Runtime) -> int:
    return call_limit_ms(rt) + _SAVING_MS


def time_for_a_call(rt: Runtime) -> bool:
    """Whether a call's whole time limit still fits. Cutting a call short would make its outcome unknown."""
    reserve_ms = min(4 * SECOND, (rt.deadline.ends_ms - rt.deadline.started_ms) // 7)
    return rt.deadline.remaining_ms >= call_limit_ms(rt) + reserve_ms


def _token_request(
    provider: OAuthProvider,
    fields: dict[str, str],
    url_values: Mapping[str, str],
    client: ClientCredentials | None = None,
) -> Request | Failure:
    if isinstance(url := _fill(provider.token_url, url_values), Failure):
        return url
    return _request(provider, url, {**provider.token_parameters, **fields}, client)


def _request(
    provider: OAuthProvider,
    url: str,
    fields: dict[str, str],
    client: ClientCredentials | None,
    *,
    as_json: bool = False,
) -> Request | Failure:
    own = client if client and client.id else _declared_client(provider)
    if isinstance(own, Failure):
        return own
    as_json = as_json or provider.body_format == "json"
    headers = dict(_JSON if as_json else _FORM)
    if not own.secret:
        fields |= {"client_id": own.id}
    elif provider.client_auth == "body":
        fields |= {"client_id": own.id, "client_secret": own.secret}
    else:
        pair = f"{quote(own.id, safe='')}:{quote(own.secret, safe='')}"  # RFC 6749, section 2.3.1.
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    body = json.dumps(fields) if as_json else urlencode(fields)
    secrets = [own.secret, *(value for name, value in fields.items() if SECRET_FIELD.search(name))]
    return Request(provider, url, body.encode(), headers, secrets)


def _declared_client(provider: OAuthProvider) -> ClientCredentials | Failure:
    try:
        declared = provider.client_secret
        secret = copy_context().run(declared) if callable(declared) else declared
        if not isinstance(secret, str):
            raise TypeError("client_secret returned no string.")
    except Exception as error:
        telemetry.log_failure("the provider's client_secret function failed", error)
        return Failure(Code.CLIENT_SECRET_UNAVAILABLE)
    return ClientCredentials(provider.client_id, secret)


def _fill(url: str, url_values: Mapping[str, str]) -> str | Failure:
    try:
        return url_templates.fill(url, url_values)
    except KeyError:
        return Failure(Code.URL_VALUE_MISSING)  # The declaration gained a name after this was connected.


def _send(rt: Runtime, request: Request, limit_ms: int) -> Reply | Failure:
    try:
        return rt.post(request.url, request.body, request.headers, limit_ms / SECOND)
    except NotSent:
        return Failure(Code.PROVIDER_UNREACHABLE)
    except NoReply:
        return Failure(Code.PROVIDER_UNREACHABLE, unknown=True)
