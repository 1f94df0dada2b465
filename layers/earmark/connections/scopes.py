"""A connection's OAuth scopes: those that it has, and those to ask for when it reconnects."""

import json
from collections.abc import Sequence

from earmark.connections.records import ConnectionRow
from earmark.declarations.providers import OAuthProvider

# Slack's and HubSpot's. What they grant is listed with the rest, and must not be asked for in `scope`.
_OTHER_SCOPE_PARAMETERS = ("user_scope", "optional_scope")


def split(text: object) -> list[str]:
    """Read a provider's `scope`. The standard joins with spaces; Slack, GitHub and Shopify with commas."""
    return text.replace(",", " ").split() if isinstance(text, str) else []


def held(row: ConnectionRow) -> list[str]:
    if row.scopes is None and row.from_code_flow:
        return split(json.loads(row.metadata).get("scope"))  # Where version 0.1.0 kept them.
    return split(row.scopes)


def named(row: ConnectionRow) -> list[str] | None:
    return None if row.named_scopes is None else row.named_scopes.split()


def of_client(provider: OAuthProvider, named_scopes: Sequence[str] | None) -> Sequence[str]:
    """The scopes that the client credentials grant asks for."""
    if named_scopes is not None:
        return named_scopes
    return (
        provider.token_parameters["scope"].split()
        if "scope" in provider.token_parameters
        else provider.scopes
    )


def to_ask_for(provider: OAuthProvider, row: ConnectionRow | None) -> Sequence[str]:
    """The scopes for a flow that names none: all that the connection asked for or was granted before.

    Neither is enough alone: a provider may grant more than was asked, or not list `offline_access`.
    """
    if row is None or row.provider != provider.name:
        return provider.scopes
    asked = provider.scopes if row.named_scopes is None else row.named_scopes.split()
    if any(scope.endswith("/.default") for scope in asked):
        return asked  # Microsoft's name for all of an API's scopes, which it refuses beside any one of them.
    apart = split(" ".join(provider.authorize_parameters.get(name, "") for name in _OTHER_SCOPE_PARAMETERS))
    return list(dict.fromkeys([*asked, *(scope for scope in held(row) if scope not in apart)]))
