"""Envelope encryption: AES-GCM, under data keys that KMS wraps for one connection and one purpose.

Each connect makes an access key and a refresh key, which its later generations share. The access key is
also stored inside the refresh envelope. A refresh therefore calls KMS only once, before the provider,
and an outage of KMS cannot stop a rotated token from being stored.
"""

import json
from collections.abc import Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import TYPE_CHECKING, Literal

from earmark.connections.records import Address, Generation
from earmark.runtime import Runtime

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

Purpose = Literal["access", "refresh"]

_KEY_BYTES = 32
_NONCE_BYTES = 12


@dataclass(frozen=True)
class DataKey:
    plain: bytes = field(repr=False)
    wrapped: bytes = field(repr=False)


@dataclass(frozen=True)
class ClientCredentials:
    """A tenant's own client. Without an id, it stands for the one in the provider's declaration."""

    id: str = ""
    secret: str = field(default="", repr=False)


@dataclass(frozen=True)
class Secrets:
    """A generation's keys and tokens, decrypted."""

    access_key: DataKey
    refresh_key: DataKey | None
    access_token: str | None = field(repr=False)
    refresh_token: str | None = field(repr=False)
    url_values: Mapping[str, str] = field(default_factory=dict)
    client: ClientCredentials | None = None

    @property
    def refreshable(self) -> bool:
        return self.refresh_token is not None or self.client is not None

    @property
    def revocable(self) -> str:
        """The token to revoke. Revoking a refresh token ends its access tokens (RFC 7009, section 2.1)."""
        return self.refresh_token or self.access_token or ""


def new_key(rt: Runtime, address: Address, purpose: Purpose) -> DataKey:
    made = rt.aws.client("kms").generate_data_key(
        KeyId=rt.settings.connections_key_id, KeySpec="AES_256", EncryptionContext=_context(address, purpose)
    )
    return DataKey(made["Plaintext"], made["CiphertextBlob"])


def seal(rt: Runtime, address: Address, number: int, secrets: Secrets) -> Generation:
    """Encrypt secrets as a new, unsaved generation. This makes no AWS call, so no outage can fail it."""
    generation = Generation(*address.generation(number), access_key=secrets.access_key.wrapped)
    generation.url_values, generation.holds_client = (
        dict(secrets.url_values) or None,
        bool(secrets.client) or None,
    )

    def encrypt(key: DataKey, content: bytes) -> bytes:
        nonce = rt.random.randbytes(_NONCE_BYTES)
        return nonce + _cipher(key).encrypt(nonce, content, _binding(generation))

    if secrets.access_token:
        generation.sealed_access = encrypt(secrets.access_key, secrets.access_token.encode())
    renews = json.dumps(astuple(secrets.client)) if secrets.client else secrets.refresh_token
    if secrets.refresh_key and renews:
        generation.refresh_key = secrets.refresh_key.wrapped
        generation.sealed_refresh = encrypt(secrets.refresh_key, secrets.access_key.plain + renews.encode())
    return generation


def access_token(rt: Runtime, address: Address, generation: Generation) -> str | None:
    """Decrypt the access token alone, which is all that the worker's role may decrypt."""
    if generation.sealed_access is None:
        return None
    key = unwrap(rt, address, "access", generation.access_key)
    return _decrypt(key, generation, generation.sealed_access).decode()


def unseal(rt: Runtime, address: Address, generation: Generation) -> Secrets:
    refresh_key = refresh_token = None
    if generation.sealed_refresh is None:
        access_key = unwrap(rt, address, "access", generation.access_key)
    else:
        assert generation.refresh_key is not None  # `seal` sets both or neither.
        refresh_key = unwrap(rt, address, "refresh", generation.refresh_key)
        content = _decrypt(refresh_key, generation, generation.sealed_refresh)
        access_key = DataKey(content[:_KEY_BYTES], generation.access_key)
        refresh_token = content[_KEY_BYTES:].decode()
    sealed = generation.sealed_access
    access = _decrypt(access_key, generation, sealed).decode() if sealed else None
    secrets = Secrets(access_key, refresh_key, access, refresh_token, generation.url_values or {})
    if generation.holds_client:
        return replace(
            secrets, refresh_token=None, client=ClientCredentials(*json.loads(refresh_token or ""))
        )
    return secrets


def unwrap(rt: Runtime, address: Address, purpose: Purpose, wrapped: bytes) -> DataKey:
    opened = rt.aws.client("kms").decrypt(
        KeyId=rt.settings.connections_key_id,
        CiphertextBlob=wrapped,
        EncryptionContext=_context(address, purpose),
    )
    return DataKey(opened["Plaintext"], wrapped)


def _decrypt(key: DataKey, generation: Generation, sealed: bytes) -> bytes:
    return _cipher(key).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], _binding(generation))


def _context(address: Address, purpose: Purpose) -> dict[str, str]:
    return {
        "tenant": address.tenant,
        "environment": address.environment,
        "connection": address.id,
        "purpose": purpose,
    }


def _binding(generation: Generation) -> bytes:
    """The associated data. It ties a ciphertext to its row, so a spent token cannot be copied forward."""
    hosts = json.dumps(generation.url_values, sort_keys=True) if generation.url_values else ""
    return f"{generation.pk}/{generation.sk}{hosts}".encode()


def _cipher(key: DataKey) -> "AESGCM":
    # Imported here, since most runs use no connection and every cold start would pay for it.
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key.plain)
