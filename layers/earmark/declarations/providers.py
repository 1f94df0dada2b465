"""The declaration of an OAuth provider."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any, Literal

from earmark.core import bounds, outbound, url_templates
from earmark.core.errors import ConfigurationError, Invalid

CALLBACK_PATH = "/oauth/callback"
SECRET_FIELD = re.compile(
    r"(token|secret|password|verifier|(api|private)[_-]?key)s?$|^(code|state)$", re.IGNORECASE
)
"""Finds the name of a field that is never kept."""

_TOKEN_FIELDS = frozenset(
    {"grant_type", "code", "code_verifier", "refresh_token", "client_id", "client_secret"}
)
_FLOW_PARAMETERS = frozenset(
    {"response_type", "client_id", "redirect_uri", "state", "code_challenge", "code_challenge_method"}
)


@dataclass(frozen=True)
class OAuthProvider:
    """An authorization server, and this app's client at it. `earmark.presets` has well-known ones.

    The defaults are cautious: a refresh token counts as spent once it has been sent. A `{name}` in a
    URL is filled with one DNS label from the metadata that is given on connecting.
    """

    name: str
    _: KW_ONLY
    token_url: str
    client_id: str
    client_secret: str | Callable[[], str] = field(repr=False)
    """A string, or a function that is called for each request. Empty for a public client."""
    authorize_url: str | None = None
    revoke_url: str | None = None
    reuse_grace: timedelta | None = None
    """How long the provider accepts a spent refresh token again."""
    single_use: bool = True
    """False if a refresh token stays valid however often it is sent."""
    refresh_ends_access_token: bool = False
    """True if a refresh invalidates the old access token. Callers then wait for the new one."""
    client_auth: Literal["basic", "body"] = "basic"
    body_format: Literal["form", "json"] = "form"
    default_lifetime: timedelta = timedelta(hours=1)
    """The lifetime of an access token that comes without a usable `expires_in`."""
    redirect_uri: str | None = None
    """By default, /oauth/callback under the `public_url` setting. "/oauth/callback/NAME" is under it too."""
    scopes: Sequence[str] = ()
    """The OAuth scopes to ask for when an authorization names none."""
    scope_separator: str = " "
    authorize_parameters: Mapping[str, str] = field(default_factory=dict, hash=False)
    revoke_is_repeatable: bool = True
    """True under RFC 7009. If False, a revocation whose outcome is unknown is reported, not sent again."""
    revoke_ends_later_grants: bool = False
    """True if revoking one token ends all of that user's. Revocation is then skipped after a reconnect."""
    revoke_style: Literal["rfc7009", "json", "bearer"] = "rfc7009"
    """With "json" the token is sent as JSON. With "bearer" each token is sent alone, as Bearer."""
    revoke_ends_access_token: bool = True
    """False if an access token outlives its refresh token. A revocation is then pending until it expires."""
    pkce: bool = True
    grant: Literal["authorization_code", "client_credentials"] = "authorization_code"
    """With client credentials, `client_id` may be empty if every tenant brings a client of its own."""
    token_parameters: Mapping[str, str] = field(default_factory=dict, hash=False, repr=False)
    """Sent with every token request."""
    keep: Sequence[str] = ()
    """Fields of the callback's query and of token responses to copy into the metadata, such as "team.id"."""
    dead_token: Callable[[int, dict[str, Any]], bool | None] | None = None
    """Given a refusal's status and JSON, says whether the user must reconnect. None leaves it to Earmark."""
    issuer: str | None = None
    """What the callback's `iss` must be (RFC 9207)."""

    def __post_init__(self) -> None:
        try:
            bounds.check_id("A provider's name", self.name)
        except Invalid as refusal:
            raise ConfigurationError(refusal.detail) from None
        self._check_urls()
        self._check_choices()
        self._check_fields()
        grace, lifetime, secret = self.reuse_grace, self.default_lifetime, self.client_secret
        has_client = self.client_id != "" or self.grant == "client_credentials"
        self._require(isinstance(self.client_id, str) and has_client, "client_id", "some text")
        self._require(isinstance(secret, str) or callable(secret), "client_secret", "a string or a function")
        self._require(
            grace is None or (isinstance(grace, timedelta) and grace >= timedelta(0)),
            "reuse_grace",
            "a timedelta, zero or more",
        )
        self._require(
            isinstance(lifetime, timedelta) and lifetime >= timedelta(seconds=1),
            "default_lifetime",
            "a timedelta of at least a second",
        )
        self._require(self.dead_token is None or callable(self.dead_token), "dead_token", "a function")

    def _check_urls(self) -> None:
        for setting in ("token_url", "authorize_url", "revoke_url", "redirect_uri", "issuer"):
            url, what = getattr(self, setting), f"The {setting} of the provider {self.name!r}"
            if url is None and setting != "token_url":
                continue
            self._require(isinstance(url, str), setting, "a string")
            if (setting, url) != ("redirect_uri", f"{CALLBACK_PATH}/{self.name}"):
                url_templates.check(what, outbound.check_url(what, url))
        self._require(not url_templates.names(self.redirect_uri), "redirect_uri", "fixed, with no {name}")

    def _check_choices(self) -> None:
        for setting, choices in {
            "client_auth": ("basic", "body"),
            "body_format": ("form", "json"),
            "revoke_style": ("rfc7009", "json", "bearer"),
            "grant": ("authorization_code", "client_credentials"),
        }.items():
            self._require(getattr(self, setting) in choices, setting, " or ".join(map(repr, choices)))

    def _check_fields(self) -> None:
        self._require(not isinstance(self.scopes, str), "scopes", "a list of strings, not one string")
        self._require(not isinstance(self.keep, str), "keep", "a list of strings, not one string")
        self._require(all(isinstance(name, str) and name for name in self.keep), "keep", "a list of strings")
        secrets = ", ".join(filter(SECRET_FIELD.search, self.keep))
        self._require(not secrets, "keep", f"without {secrets}: metadata is not encrypted")
        for setting, own in {
            "authorize_parameters": _FLOW_PARAMETERS,
            "token_parameters": _TOKEN_FIELDS,
        }.items():
            taken = ", ".join(sorted(own.intersection(getattr(self, setting))))
            self._require(not taken, setting, f"without {taken}, which the flow sets itself")
        texts = all(isinstance(text, str) for pair in self.token_parameters.items() for text in pair)
        self._require(texts, "token_parameters", "names and values that are strings")

    def _require(self, holds: bool, setting: str, expected: str) -> None:
        if not holds:
            raise ConfigurationError(f"The {setting} of the provider {self.name!r} must be {expected}.")
