"""The routes of one environment's connections."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from earmark.api.routes.connections import AccessToken, AuthorizationStarted, ScopeOffboarded
from earmark.client.transport import Transport
from earmark.connections.views import Connection
from earmark.core import bounds


class Connections:
    """One environment's connections. `Client.connections(environment)` returns it."""

    def __init__(self, transport: Transport, environment: str) -> None:
        self._api = transport
        self._base = f"/environments/{bounds.check_id('The environment', environment)}"

    def list(self, *, status: str | None = None, id_prefix: str | None = None) -> Iterator[Connection]:
        return self._api.items(Connection, f"{self._base}/connections", status=status, idPrefix=id_prefix)

    def get(self, connection_id: str) -> Connection:
        return self._api.call(Connection, "GET", self._path(connection_id))

    def put(
        self,
        connection_id: str,
        *,
        provider: str | None = None,
        access_token: str | None = None,
        refresh_token: str | None = None,
        expires_in: float | None = None,
        api_key: str | None = None,
        client_id: str | None = None,
        client_secret: str | None = None,
        scopes: Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> Connection:
        """Store a provider's tokens or client credentials, or an API key. `expires_in` is in seconds.

        A reconnect keeps the client, the scopes, the metadata and a key's `provider`, where it gives none.
        """
        body = {
            "provider": provider,
            "accessToken": access_token,
            "refreshToken": refresh_token,
            "expiresIn": expires_in,
            "apiKey": api_key,
            "clientId": client_id,
            "clientSecret": client_secret,
            "scopes": scopes,
            "metadata": metadata,
        }
        # Safe to repeat: the server recognises the same tokens, and does not restore a spent refresh token.
        return self._api.call(Connection, "PUT", self._path(connection_id), body)

    def token(self, connection_id: str, *, rejected: str | None = None) -> AccessToken:
        """A valid access token. Pass one that the service `rejected` to have it refreshed."""
        path = f"{self._path(connection_id)}/token"
        if rejected is None:
            return self._api.call(AccessToken, "GET", path)
        return self._api.call(AccessToken, "POST", path, {"rejected": rejected})

    def authorize(
        self,
        connection_id: str,
        provider: str,
        *,
        scopes: Sequence[str] | None = None,
        metadata: Mapping[str, Any] | None = None,
        return_url: str | None = None,
    ) -> str:
        """The URL to send the account's owner to."""
        path = f"{self._path(connection_id)}/authorize"
        body = {"provider": provider, "scopes": scopes, "metadata": metadata, "returnUrl": return_url}
        return self._api.call(AuthorizationStarted, "POST", path, body).authorization_url

    def finish_authorization(
        self, *, code: str, state: str, query: Mapping[str, str] | None = None
    ) -> Connection:
        """For an app that receives the provider's redirect itself. `query` is for `issuer` and `keep`."""
        body = {"code": code, "state": state, "query": None if query is None else dict(query)}
        return self._api.call(Connection, "POST", "/oauth/callback", body, repeatable=False)

    def recover(self, connection_id: str) -> Connection:
        """Try the stored refresh token once more, after a refresh whose outcome is unknown."""
        return self._api.call(Connection, "POST", f"{self._path(connection_id)}/recover", repeatable=False)

    def delete(self, connection_id: str) -> Connection:
        """Begin to revoke and erase its tokens."""
        return self._api.call(Connection, "DELETE", self._path(connection_id))

    def offboard(self) -> int:
        """Delete every connection of the environment. Returns how many it disconnected."""
        return self._api.call(ScopeOffboarded, "POST", f"{self._base}/offboard").disconnected

    def _path(self, connection_id: str) -> str:
        return f"{self._base}/connections/{bounds.check_id('The connection id', connection_id)}"
