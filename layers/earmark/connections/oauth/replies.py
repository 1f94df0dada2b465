"""Classifying a provider's reply as tokens or a failure. A 2xx can be a failure. No error text is kept."""

import json
import math
import re
from collections.abc import Collection
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from earmark import telemetry
from earmark.connections.lifetimes import LONGEST_LIFETIME_MS
from earmark.connections.oauth import kept_fields
from earmark.connections.records import Code
from earmark.core.clock import HOUR, SECOND
from earmark.core.outbound import Reply
from earmark.declarations.providers import OAuthProvider

RETRY_AFTER_CAP_MS = HOUR

# A gateway's errors, after which the server behind it may have succeeded. The last two are Cloudflare's.
_MAY_HIDE_SUCCESS = {502, 504, 520, 524}
_FORM = re.compile(r"[\w.%-]+=\S*")
_HTML = re.compile(r"<(!doctype\s+html|html|head|body|title|h1)[\s>]", re.IGNORECASE)
_GRANT_ERRORS = (
    "invalid_grant",
    "bad_refresh_token",
    "bad_verification_code",
    "invalid_refresh_token",
    "invalid_code",
    "token_revoked",
    "token_expired",
    "account_inactive",
    "inactive_user",
    "interaction_required",
    "consent_required",
)
_CLIENT_ERRORS = (
    "invalid_client",
    "unauthorized_client",
    "invalid_client_id",
    "bad_client_secret",
    "incorrect_client_credentials",
)
_ERRORS = {
    **dict.fromkeys(_GRANT_ERRORS, Code.INVALID_GRANT),
    **dict.fromkeys(_CLIENT_ERRORS, Code.INVALID_CLIENT),
    **dict.fromkeys(("ratelimited", "rate_limited", "slow_down"), Code.RATE_LIMITED),
}
# Where providers name an error. The standard has only the first.
_ERROR_FIELDS = ("error", "status", "code", "error_code", "errorCode")
# RFC 7009 gives a revocation no body. These are what servers send all the same, other than fields.
_CONFIRMATION = re.compile(
    r"|ok|true|null|\[\]|done|accepted|no content|success(ful)?"
    r"|(the )?((access|refresh)[ _])?(token )?(is |was |has been )?(successfully )?revoked( successfully)?",
    re.IGNORECASE,
)
_FAILED_STATUS = re.compile(r"error|fail(ed|ure)?|[45]\d\d", re.IGNORECASE)


@dataclass(frozen=True)
class Tokens:
    """What a provider issued: an access token, a refresh token, or both."""

    access_token: str | None = field(repr=False)
    refresh_token: str | None = field(repr=False)
    lifetime_ms: int | None = None
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    code: Code
    retry_after_ms: int = 0
    unknown: bool = False
    """The provider may have done what was asked."""
    unrecognized: bool = False
    """The provider refused for a reason that is not listed here, so retrying may never help."""
    presumed: bool = False
    """The code is what a 401 usually means. The provider named no known error, so the token may be dead."""

    @property
    def refused(self) -> bool:
        """Whether it is an unrecognized refusal of this request, and not a redirect of all."""
        return self.unrecognized and self.code == Code.PROVIDER_ERROR


def of_token_request(
    provider: OAuthProvider, reply: Reply, now_ms: int, sent: Collection[str] = ()
) -> Tokens | Failure:
    """`sent` has the request's secrets, which a provider may quote."""
    whole = fields = _fields(reply.body)
    if not 200 <= reply.status < 300:
        return _token_failure(provider, reply, fields or {}, now_ms)
    if fields is None:
        # An HTML page is a definite failure. Any other unreadable body may be a damaged success.
        body = _decode(reply.body)
        return Failure(Code.PROVIDER_ERROR, unknown=not (body.startswith("<") and _HTML.search(body)))
    if "access_token" not in fields and isinstance(fields.get("authed_user"), dict):
        fields = fields["authed_user"]  # Slack, when only user scopes were granted.
    access, refresh = _text(fields.get("access_token")), _text(fields.get("refresh_token"))
    if not access and _reports_error(fields):
        return _token_failure(provider, reply, fields, now_ms)
    if not access and not refresh:
        if not (named := _token_failure(provider, reply, fields, now_ms)).refused:
            return named  # Some providers refuse with a 200, and name the error in a field of their own.
        # JSON that parses is complete. A form with no declared length may have been truncated.
        framed = "content-length" in reply.headers or "transfer-encoding" in reply.headers
        return Failure(Code.NO_ACCESS_TOKEN, unknown=not framed and not _decode(reply.body).startswith("{"))
    # These two are needed to use the token, so they are kept for every provider.
    usual = {"scope": _scope(fields), "instance_url": _text(fields.get("instance_url"))}
    metadata = kept_fields.pick([*usual, *provider.keep], (whole or {}) | usual, [access, refresh, *sent])
    return Tokens(access, refresh, _lifetime_ms(fields.get("expires_in")), metadata)


def of_revocation(reply: Reply, now_ms: int) -> Failure | None:
    """Return None if the token is now invalid, whether or not this call revoked it."""
    parsed = _fields(reply.body)
    fields = parsed or {}
    if 200 <= reply.status < 300 and not _denies_revocation(fields):
        # Anything else, such as a page of HTML, may be a proxy's answer or a damaged one.
        confirmed = parsed is not None or _CONFIRMATION.fullmatch(_decode(reply.body).strip('".!'))
        return None if confirmed else Failure(Code.PROVIDER_ERROR, unknown=True)
    failure = _failure(reply, fields, now_ms)
    # Slack's `invalid_auth` proves nothing: it is also the answer to an address that is not allowed.
    unknown_token = reply.status < 500 and "invalid_token" in _error_names(fields)
    return None if unknown_token or failure.code == Code.INVALID_GRANT else failure


def _token_failure(provider: OAuthProvider, reply: Reply, fields: dict[str, Any], now_ms: int) -> Failure:
    """Classify a failure, and let the provider's `dead_token` have the last word on a refusal."""
    failure = _failure(reply, fields, now_ms)
    if not provider.dead_token or not (
        failure.refused or failure.code in (Code.INVALID_GRANT, Code.INVALID_CLIENT)
    ):
        return failure
    try:
        dead = copy_context().run(provider.dead_token, reply.status, fields)
    except Exception as error:
        telemetry.log_failure("the provider's dead_token function failed", error)
        return failure
    if dead:
        return Failure(Code.INVALID_GRANT)
    overruled = dead is not None and failure.code == Code.INVALID_GRANT
    return Failure(Code.PROVIDER_ERROR, failure.retry_after_ms, unrecognized=True) if overruled else failure


def _failure(reply: Reply, fields: dict[str, Any], now_ms: int) -> Failure:
    wait_ms = reply.retry_after_ms(now_ms, RETRY_AFTER_CAP_MS)
    if reply.status >= 500:
        return Failure(Code.PROVIDER_ERROR, wait_ms, unknown=reply.status in _MAY_HIDE_SUCCESS)
    if reply.status == 429:
        return Failure(Code.RATE_LIMITED, wait_ms)
    if 300 <= reply.status < 400:
        return Failure(Code.PROVIDER_REDIRECTED, unrecognized=True)
    if code := next((_ERRORS[name] for name in _error_names(fields) if name in _ERRORS), None):
        return Failure(code, wait_ms)
    if reply.status == 401:
        return Failure(Code.INVALID_CLIENT, wait_ms, presumed=True)
    return Failure(Code.PROVIDER_ERROR, wait_ms, unrecognized=reply.status != 408)


def _decode(body: bytes) -> str:
    return body.decode(json.detect_encoding(body), errors="replace").strip()


def _fields(body: bytes) -> dict[str, Any] | None:
    """Parse JSON or a form, whatever the Content-Type. Lenient, since refusing a body would lose tokens."""
    text = _decode(body)
    if _FORM.fullmatch(text):
        return dict(parse_qsl(text))
    try:
        fields = json.loads(text, strict=False, parse_int=_whole_number)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def _reports_error(fields: dict[str, Any]) -> bool:
    return bool(fields.get("error")) or fields.get("ok") in (False, "false")


def _denies_revocation(fields: dict[str, Any]) -> bool:
    """Whether a 2xx says in its fields that it failed. Unlike a token's, it has nothing else to go by."""
    statuses = [str(fields.get(name)).strip().lower() for name in ("status", "code", "statusCode", "result")]
    return (
        _reports_error(fields)
        or any(fields.get(name) in (False, "false") for name in ("success", "revoked"))
        or any(fields.get(name) and fields[name] != "0" for name in ("errors", "error_code", "errorCode"))
        or any(status in _ERRORS or _FAILED_STATUS.fullmatch(status) for status in statuses)
    )


def _whole_number(digits: str) -> int | float:
    return int(digits) if len(digits) < 100 else float(digits)  # `int` refuses one that is very long.


def _error_names(fields: dict[str, Any]) -> list[str]:
    return [(_text(fields.get(name)) or "").strip().lower() for name in _ERROR_FIELDS]


def _scope(fields: dict[str, Any]) -> str | None:
    granted = fields.get("scope", fields.get("scopes"))  # HubSpot sends a list, as `scopes`.
    return _text(" ".join(filter(None, map(_text, granted))) if isinstance(granted, list) else granted)


def _text(value: object) -> str | None:
    return value.encode(errors="replace").decode() if isinstance(value, str) and value.strip() else None


def _lifetime_ms(value: object) -> int | None:
    try:
        seconds = float(str(value)) if isinstance(value, str | int | float) else math.nan
    except ValueError:
        return None
    return int(min(max(seconds, 1) * SECOND, LONGEST_LIFETIME_MS)) if 0 < seconds < math.inf else None
