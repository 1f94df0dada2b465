"""Connecting: store new credentials as the connection's current generation, in one transaction."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from earmark.connections import changes, lifetimes, records, scopes
from earmark.connections.records import Address, Authorization, ClientOwner, Code, ConnectionRow, Status
from earmark.connections.vault import encryption, replacing
from earmark.core import url_templates
from earmark.core.errors import Conflict, Invalid, Refusal, TooLarge
from earmark.core.preconditions import Precondition
from earmark.declarations.providers import OAuthProvider
from earmark.runtime import Runtime
from earmark.storage.rows import Contention, Row, Transaction
from earmark.values import jsontext

METADATA_BYTES = 16 * 1024


@dataclass(frozen=True)
class Consent:
    provider: str | None
    secrets: encryption.Secrets
    expires_at: int | None
    metadata: dict[str, Any] | None = None
    """Replaces the stored metadata, unless it is None."""
    provider_metadata: dict[str, Any] = field(default_factory=dict)
    """What the provider said about the tokens. It is added to the metadata."""
    scopes: Sequence[str] | None = None
    """The OAuth scopes that were asked for. If None, an import keeps the connection's."""
    scopes_named: bool = False
    """Whether the caller named them."""
    is_api_key: bool = False
    import_digest: str | None = field(default=None, repr=False)
    kept: Sequence[str] = ()
    """The fields of the stored metadata that describe the earlier consent, and go with it."""
    precondition: Precondition = field(default_factory=Precondition)


def connect(
    rt: Runtime, address: Address, given: Consent, *, using: Authorization | None = None
) -> ConnectionRow | None:
    """Store the consent and close the authorization `using`. Return None if that was withdrawn or closed."""
    for _ in range(changes.TRIES):
        row, now = ConnectionRow.find(*address.key), rt.now()
        was = row.status if row else None
        overtaken = overtaken_link() if using and using.is_overtaken(row) else None
        if refusal := overtaken or unmet(rt, given.precondition, address, row):
            # Its own write may have landed, and lost its reply.
            if holder := find_holder(address, given.secrets):
                return holder
            raise refusal
        consent = _completed(rt, row, given)
        if row and _repeats_import(rt, row, consent):
            if consent.metadata is None or json.loads(row.metadata) == consent.metadata:
                return row
            row.metadata = jsontext.dump(consent.metadata).decode()
            if changes.save(rt, row, was):
                return row
            continue
        if row:
            _check_still_refreshable(row, consent)
        row = row or ConnectionRow(*address.key, created_in=address.key[0], created_at=now)
        generation = encryption.seal(rt, address, row.fence + 1, consent.secrets)
        generation.provider, generation.issued_at = None if consent.is_api_key else consent.provider, now
        generation.expires_at = consent.expires_at
        _apply_consent(rt, row, consent)
        lifetimes.plan(rt.settings, row, generation, imported=using is None)
        # Overwriting is safe: if the connection is unchanged, no other writer has this number.
        along = Transaction().create(generation, or_replace=Row.pk.exists())
        if using:
            along.change(using, [Authorization.outcome.set(Authorization.CONNECTED)], using.unchanged)
        if changes.save(rt, row, was, along):
            return row
        if using and (not using.reload() or using.outcome):
            return None
    raise Contention("A connection kept changing.")


def unmet(
    rt: Runtime, precondition: Precondition, address: Address, row: ConnectionRow | None
) -> Refusal | None:
    version = row.version if row and not row.expired(rt.now()) else None
    if precondition.holds_for(version):
        return None
    return precondition.refusal(f"The connection {address.id!r}", version)


def overtaken_link() -> Refusal:
    """Tokens that such a link brought are not revoked: at some providers that would end the newer ones."""
    return Refusal(
        "The connection was connected after this link was made, and stays as it is. To replace its account, "
        "start the authorization again.",
        code="invalid_state",
    )


def find_holder(address: Address, secrets: encryption.Secrets) -> ConnectionRow | None:
    """Return the connection if it holds these secrets. A write that seemed to fail may have succeeded."""
    row = ConnectionRow.find(*address.key)
    current = row.find_generation(row.generation) if row else None
    return row if current and current.access_key == secrets.access_key.wrapped else None


def expiry(
    rt: Runtime, provider: OAuthProvider, secrets: encryption.Secrets, lifetime_ms: int | None
) -> int | None:
    if not secrets.access_token:
        return rt.now()
    if lifetime_ms is None and secrets.refresh_token:
        lifetime_ms = lifetimes.default_lifetime_ms(provider)
    return None if lifetime_ms is None else rt.now() + lifetime_ms


def provider_named(rt: Runtime, name: str) -> OAuthProvider:
    if name not in rt.catalog.providers:
        # The name is not repeated: a caller who mixed up two fields has put a token there.
        declared = ", ".join(sorted(rt.catalog.providers)) or "none"
        raise Invalid(f"The app declares no such provider. It declares: {declared}.")
    return rt.catalog.providers[name]


def url_names(provider: OAuthProvider) -> list[str]:
    return url_templates.names(
        provider.token_url, provider.authorize_url, provider.revoke_url, provider.issuer
    )


def url_values(
    rt: Runtime,
    address: Address,
    provider: OAuthProvider,
    metadata: dict[str, Any] | None,
    *,
    import_digest: str | None = None,
) -> dict[str, str]:
    """What fills the provider's URLs for a new consent: from the given metadata, or else as before.

    Importing the stored tokens again is the way to change the metadata, and must not move them.
    """
    wanted = url_names(provider)
    row = records.find(address, rt.now()) if wanted else None
    before = (row.url_values or {}) if row and row.provider == provider.name else {}
    same_tokens = row and row.status == Status.ACTIVE and import_digest and row.import_digest == import_digest
    if metadata is None or same_tokens:
        metadata = (metadata or {}) | before
    return url_templates.values(wanted, metadata)


def check_metadata(metadata: dict[str, Any] | None) -> None:
    jsontext.check_payload("The metadata", metadata)
    if (size := len(jsontext.dump(metadata))) > METADATA_BYTES:
        raise TooLarge(f"The metadata is {size:,} bytes of JSON; the limit is 16 KiB ({METADATA_BYTES:,}).")


def _completed(rt: Runtime, row: ConnectionRow | None, consent: Consent) -> Consent:
    """The consent, with what the caller left out and the connection still has."""
    if consent.is_api_key:
        label = row.provider if row and row.is_api_key else None
        return replace(consent, provider=consent.provider or label)
    provider, secrets = rt.catalog.providers[consent.provider or ""], consent.secrets
    if secrets.client and not secrets.client.id:
        client = replacing.client_to_keep(rt, row, provider, secrets.url_values)
        if client is None and not provider.client_id:
            raise Invalid(
                f"The provider {provider.name!r} declares no client. Give a clientId and clientSecret."
            )
        return replace(consent, secrets=replace(secrets, client=client or secrets.client))
    if not (row and consent.import_digest and consent.import_digest == row.import_digest):
        return consent
    # The same tokens again, which is how the metadata is changed. What is known of them still holds.
    if consent.expires_at is None:
        consent = replace(consent, expires_at=row.expires_at)
    if consent.metadata is not None:
        stored = json.loads(row.metadata)
        said = {name: stored[name] for name in ("instance_url", *provider.keep) if name in stored}
        consent = replace(consent, metadata=said | consent.metadata)
    return consent


def _apply_consent(rt: Runtime, row: ConnectionRow, consent: Consent) -> None:
    if row.fence:
        row.cleanup_at = rt.now() + rt.settings.writer_lifetime_ms
    if row.offboarded_at:
        row.revocation = row.offboard_error = None
    if consent.import_digest is None or consent.import_digest != row.import_digest:
        replacing.keep_for_revocation(rt, row, consent.provider)
    _apply_scopes(rt, row, consent)
    row.drop_credential()
    row.grant = row.generation = row.fence = row.fence + 1
    row.status, row.is_api_key = Status.ACTIVE, consent.is_api_key
    row.provider, row.import_digest = consent.provider, consent.import_digest
    client = consent.secrets.client
    row.refreshable, row.used_at = consent.secrets.refreshable, rt.now()
    row.client = None if client is None else ClientOwner.TENANT if client.id else ClientOwner.APP
    row.url_values = dict(consent.secrets.url_values) or None
    metadata = consent.metadata
    if metadata is None:
        metadata = {
            name: value for name, value in json.loads(row.metadata).items() if name not in consent.kept
        }
    row.metadata = jsontext.dump(metadata | consent.provider_metadata).decode()


def _apply_scopes(rt: Runtime, row: ConnectionRow, consent: Consent) -> None:
    held: Sequence[str] = scopes.held(row)
    if consent.is_api_key or row.provider != consent.provider:
        held, row.named_scopes = (), None
    if consent.scopes_named:
        row.named_scopes = " ".join(consent.scopes or ())
    if consent.secrets.client:
        held = scopes.of_client(rt.catalog.providers[consent.provider or ""], scopes.named(row))
    elif consent.scopes is not None:
        held = scopes.split(consent.provider_metadata.get("scope")) or consent.scopes
    row.scopes = " ".join(held)


def _repeats_import(rt: Runtime, row: ConnectionRow, consent: Consent) -> bool:
    """Whether the connection already uses this import's refresh token, or its successor.

    Raises if the import would put back a single-use token that is, or may be, spent.
    """
    provider = rt.catalog.providers.get(consent.provider or "")
    if consent.import_digest is None or provider is None or not provider.single_use:
        return False
    same = consent.import_digest == row.import_digest
    spent = consent.import_digest in (row.spent_imports or "").split()
    if not spent and not (same and row.in_doubt):
        return False
    if same and row.status == Status.ACTIVE:
        return True
    if same and row.error_code == Code.REFRESH_OUTCOME_UNKNOWN:
        raise Conflict(
            "This refresh token may have been spent, and sending it again could end the consent. "
            "Connect with new tokens, or take that risk with POST .../recover.",
            code="recovery_required",
        )
    raise Conflict(
        "This refresh token was imported before, and has been sent to the provider since. "
        "It works only once: connect with new tokens.",
        code="refresh_token_spent",
    )


def _check_still_refreshable(row: ConnectionRow, consent: Consent) -> None:
    """Refuse to lose a refresh token. It cannot be kept: the new access token may be another account's."""
    refreshable = row.status == Status.ACTIVE and row.refreshable and row.provider == consent.provider
    if refreshable and not consent.is_api_key and not consent.secrets.refreshable:
        raise Conflict(
            "The new consent has no refresh token, so it would end with its access token. The connection "
            "keeps the one that it has. Ask the provider for offline access, or disconnect first.",
            code="no_refresh_token",
        )
