"""Beginning and withdrawing the authorization code flow. `callback` ends it.

A state identifies one stored authorization, which fixes the tenant, environment, connection, provider and
URLs. A disconnect deletes that row, and connecting requires it, so a late callback cannot undo a disconnect.
The row also names the consent that the flow is to replace, so an abandoned link cannot replace a newer one.
"""

import hashlib
import hmac
from collections.abc import Sequence
from string import punctuation
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from earmark.connections import records, scopes
from earmark.connections.records import Address, Authorization
from earmark.connections.vault import connecting, encryption
from earmark.core import base64url, outbound, url_templates
from earmark.core.clock import MINUTE
from earmark.core.errors import ConfigurationError, Conflict, Invalid
from earmark.core.preconditions import Precondition
from earmark.declarations.providers import CALLBACK_PATH, OAuthProvider
from earmark.runtime import Runtime
from earmark.storage.rows import Key, ttl_at
from earmark.values import jsontext

STATE_LIFETIME_MS = 10 * MINUTE

_PREFIX = "authorization/"


def begin(
    rt: Runtime,
    address: Address,
    provider_name: str,
    *,
    named_scopes: Sequence[str] | None,
    metadata: dict[str, Any] | None,
    return_url: str | None,
    precondition: Precondition,
) -> tuple[str, int]:
    """Start a flow. Return the URL to send the user to, and when it expires."""
    provider = connecting.provider_named(rt, provider_name)
    if provider.grant == "client_credentials":
        raise Invalid(f"The provider {provider.name!r} uses client credentials. Connect with PUT.")
    if not provider.authorize_url:
        raise Invalid(f"The provider {provider.name!r} has no authorize_url. Import its tokens with PUT.")
    connecting.check_metadata(metadata)
    return_url = _checked_return_url(return_url) if return_url else None
    url_values = connecting.url_values(rt, address, provider, metadata)
    redirect_uri, asked = _redirect_uri(rt, provider), named_scopes
    row = records.find(address, rt.now())
    if refusal := connecting.unmet(rt, precondition, address, row):
        raise refusal
    if asked is None:
        asked = scopes.to_ask_for(provider, row)
    state = f"{base64url.encode(str(address).encode())}.{base64url.encode(rt.random.randbytes(24))}"
    key, expires_at = encryption.new_key(rt, address, "refresh"), rt.now() + STATE_LIFETIME_MS
    Authorization(
        *_key(address, state),
        provider=provider.name,
        redirect_uri=redirect_uri,
        wrapped_key=key.wrapped,
        pkce=provider.pkce,
        metadata=jsontext.dump(metadata).decode(),
        url_values=url_values or None,
        scopes=" ".join(asked),
        scopes_named=named_scopes is not None,
        return_url=return_url,
        replaces=(row.consent_id if row else None) or Authorization.NO_CONSENT,
        expires_at=expires_at,
        ttl=ttl_at(expires_at + rt.settings.writer_lifetime_ms),
    ).create()
    challenge = base64url.encode(hashlib.sha256(verifier(key).encode()).digest())
    parameters = {
        **provider.authorize_parameters,
        **({"scope": provider.scope_separator.join(asked)} if asked else {}),
        "response_type": "code",
        "client_id": provider.client_id,
        "redirect_uri": redirect_uri,
        "state": state,
        **({"code_challenge": challenge, "code_challenge_method": "S256"} if provider.pkce else {}),
    }
    return with_query(url_templates.fill(provider.authorize_url, url_values), parameters), expires_at


def find(state: str) -> tuple[Address, Authorization] | None:
    try:
        tenant, environment, name = base64url.decode(state.split(".")[0]).decode().split("/")
        address = Address(tenant, environment, name)
    except (ValueError, Invalid):
        return None
    flow = Authorization.find(*_key(address, state))
    return None if flow is None else (address, flow)


def is_abandoned(rt: Runtime, address: Address, flow: Authorization) -> bool:
    """Whether the link is unused, and the connection has been connected in another way since it was made."""
    overtaken = not flow.used and flow.is_overtaken(records.find(address, rt.now()))
    return overtaken and flow.reload() and not flow.used  # Or else its own callback has just connected it.


def withdraw(tenant: str, environment: str, connection_id: str | None = None) -> int:
    """Delete the authorizations of a connection, or of a whole environment. Return their number."""
    prefix = _PREFIX if connection_id is None else f"{_PREFIX}{connection_id}/"
    rows = Authorization.partition(records.environment_key(tenant, environment), prefix)
    keys = [(row.pk, row.sk) for row in rows]
    Authorization.remove_many(keys)
    return len(keys)


def verifier(key: encryption.DataKey) -> str:
    return base64url.encode(hmac.digest(key.plain, b"pkce", "sha256"))


def with_query(url: str, parameters: dict[str, str]) -> str:
    """Set these parameters in the URL, and leave the rest of its query as it was written."""
    parts = urlsplit(url)
    others = [pair for pair in parts.query.split("&") if pair and pair.partition("=")[0] not in parameters]
    return parts._replace(query="&".join([*others, urlencode(parameters)])).geturl()


def _checked_return_url(url: str) -> str:
    """The URL in ASCII, as a Location header needs it. Browsers read a backslash as a slash."""
    try:
        return outbound.check_url("returnUrl", quote(url.strip(), safe=punctuation.replace("\\", "")))
    except ConfigurationError as refusal:
        raise Invalid(str(refusal)) from None


def _redirect_uri(rt: Runtime, provider: OAuthProvider) -> str:
    """Take the URI from configuration, never from the request, whose Host header can be forged."""
    uri = provider.redirect_uri or CALLBACK_PATH
    if not uri.startswith("/"):
        return uri
    if not rt.settings.public_url:
        raise Conflict(
            f"No redirect URI is configured: set EARMARK_PUBLIC_URL, or redirect_uri on {provider.name!r}.",
            code="no_redirect_uri",
        )
    return rt.settings.public_url.rstrip("/") + uri


def _key(address: Address, state: str) -> Key:
    digest = hashlib.sha256(state.encode(errors="replace")).hexdigest()
    return address.key[0], f"{_PREFIX}{address.id}/{digest}"
