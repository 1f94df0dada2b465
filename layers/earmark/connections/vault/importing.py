"""Connecting with what the caller already holds: tokens, client credentials or an API key."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from earmark.connections.lifetimes import LONGEST_LIFETIME_MS
from earmark.connections.records import Address, ConnectionRow
from earmark.connections.vault import connecting, encryption
from earmark.connections.vault.connecting import Consent
from earmark.connections.vault.encryption import ClientCredentials, Secrets
from earmark.core import bounds
from earmark.core.clock import SECOND
from earmark.core.errors import Invalid, TooLarge
from earmark.core.preconditions import Precondition
from earmark.declarations.providers import OAuthProvider
from earmark.runtime import Runtime
from earmark.values import jsontext

SECRET_BYTES = 64 * 1024


def tokens(
    rt: Runtime,
    address: Address,
    provider: OAuthProvider,
    *,
    access_token: str | None,
    refresh_token: str | None,
    expires_in: float | None,
    scopes: Sequence[str] | None,
    metadata: dict[str, Any] | None,
    precondition: Precondition,
) -> ConnectionRow:
    access_token, refresh_token = _secret("accessToken", access_token), _secret("refreshToken", refresh_token)
    if not access_token and not refresh_token:
        raise Invalid("An OAuth connection needs an accessToken, a refreshToken, or both.")
    connecting.check_metadata(metadata)
    identity = jsontext.dump([str(address), provider.name, refresh_token or access_token])
    digest = hashlib.sha256(identity).hexdigest()[:32]
    url_values = connecting.url_values(rt, address, provider, metadata, import_digest=digest)
    keys = (
        encryption.new_key(rt, address, "access"),
        encryption.new_key(rt, address, "refresh") if refresh_token else None,
    )
    secrets = Secrets(*keys, access_token or None, refresh_token or None, url_values)
    lifetime_ms = None if expires_in is None else int(max(0, min(expires_in * SECOND, LONGEST_LIFETIME_MS)))
    expires_at = connecting.expiry(rt, provider, secrets, lifetime_ms)
    consent = Consent(
        provider.name,
        secrets,
        expires_at,
        metadata,
        scopes=scopes,
        scopes_named=scopes is not None,
        import_digest=digest,
    )
    return _connect(rt, address, consent, precondition)


def client_credentials(
    rt: Runtime,
    address: Address,
    provider: OAuthProvider,
    *,
    client_id: str | None,
    client_secret: str | None,
    scopes: Sequence[str] | None,
    metadata: dict[str, Any] | None,
    precondition: Precondition,
) -> ConnectionRow:
    """Connect with the client given, or else the connection's own, or the app's. A refresh gets the token."""
    client = ClientCredentials(_secret("clientId", client_id), _secret("clientSecret", client_secret))
    if bool(client.id) != bool(client.secret):
        raise Invalid("Give clientId and clientSecret together, or neither.")
    connecting.check_metadata(metadata)
    url_values = connecting.url_values(rt, address, provider, metadata)
    keys = encryption.new_key(rt, address, "access"), encryption.new_key(rt, address, "refresh")
    secrets = Secrets(*keys, None, None, url_values, client)
    consent = Consent(
        provider.name, secrets, rt.now(), metadata, scopes=scopes, scopes_named=scopes is not None
    )
    return _connect(rt, address, consent, precondition)


def api_key(
    rt: Runtime,
    address: Address,
    key: str,
    *,
    provider: str | None,
    metadata: dict[str, Any] | None,
    precondition: Precondition,
) -> ConnectionRow:
    """Connect with an API key. `provider` is only a label, and need not be declared."""
    if not (key := _secret("apiKey", key)):
        raise Invalid("apiKey is empty.")
    if provider is not None:
        bounds.check_id("The provider", provider)
    connecting.check_metadata(metadata)
    secrets = Secrets(encryption.new_key(rt, address, "access"), None, key, None)
    return _connect(rt, address, Consent(provider, secrets, None, metadata, is_api_key=True), precondition)


def _connect(rt: Runtime, address: Address, consent: Consent, precondition: Precondition) -> ConnectionRow:
    row = connecting.connect(rt, address, replace(consent, precondition=precondition))
    assert row is not None  # Only an authorization can be withdrawn.
    return row


def _secret(name: str, given: str | None) -> str:
    secret = (given or "").strip()
    if (size := len(secret.encode())) > SECRET_BYTES:
        raise TooLarge(f"{name} is {size:,} bytes; the limit is 64 KiB ({SECRET_BYTES:,}).")
    return secret
