"""Ending the authorization code flow: checking the provider's redirect, and exchanging its code."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from pynamodb.exceptions import TransactWriteError

from earmark import telemetry
from earmark.connections import changes, records
from earmark.connections.oauth import authorization, calls, kept_fields
from earmark.connections.oauth.replies import Failure
from earmark.connections.records import Address, Authorization, Code, ConnectionRow, Status
from earmark.connections.vault import connecting, encryption
from earmark.core import url_templates
from earmark.core.aws import AWS_ERRORS
from earmark.core.clock import SECOND
from earmark.core.errors import Conflict, Refusal, Unavailable
from earmark.declarations.providers import CALLBACK_PATH, OAuthProvider
from earmark.runtime import Runtime
from earmark.storage.rows import FAILED_CALL, Contention
from earmark.tenants import closed_ids

# A redirect without a code, by outcome. The provider's own text is never shown.
_NO_CODE = {
    "authorization_denied": "The provider sent no code: access was not granted.",
    "invalid_scope": "The provider sent no code: it does not accept the scopes (invalid_scope).",
    "provider_error": "The provider sent no code: it failed, or does not accept this app's request.",
}
_DECLINED = ("", "access_denied", "user_denied", "user_cancelled_login", "user_cancelled_authorize")
_OUTCOMES = {"invalid_scope": "invalid_scope", **dict.fromkeys(_DECLINED, "authorization_denied")}

_Keys = tuple[encryption.DataKey, encryption.DataKey]


@dataclass(frozen=True)
class Redirect:
    """What the provider sent the user back with."""

    state: str = field(repr=False)
    code: str | None = field(repr=False)
    issuer: str | None
    query: Mapping[str, str] = field(repr=False)


def open_flow(
    rt: Runtime, redirect: Redirect, *, tenant: str | None = None, path: str | None = None
) -> "Flow":
    """Find the state's flow. `tenant` is the API key's, and `path` is where a browser arrived."""
    if (found := authorization.find(redirect.state)) and not closed_ids.is_closed(rt, found[0].tenant):
        address, pending = found
        own_path = f"{CALLBACK_PATH}/{pending.provider}"
        # A provider with a path of its own is not taken on the shared one, where others' codes arrive.
        paths = (
            (None, own_path) if pending.redirect_uri.endswith(own_path) else (None, own_path, CALLBACK_PATH)
        )
        if tenant in (None, address.tenant) and path in paths and not pending.expired(rt.now()):
            return Flow(rt, address, pending, redirect)
    raise _bad_state()


@dataclass
class Flow:
    rt: Runtime
    address: Address
    pending: Authorization
    redirect: Redirect

    def finish(self) -> ConnectionRow:
        """Exchange the code and connect. A failure is noted as the `outcome`, for whoever awaits it."""
        rt, address, pending, code = self.rt, self.address, self.pending, self.redirect.code
        if pending.used or pending.expires_at <= rt.now():
            raise _bad_state()
        if pending.is_overtaken(records.find(address, rt.now())):
            raise connecting.overtaken_link()
        try:
            request, keys = self._prepare()
        except Refusal as refusal:
            # The state is not spent, so a later callback may still connect.
            self._note("wrong_issuer" if refusal.code == "wrong_issuer" else "unavailable")
            raise
        if not pending.change(
            [Authorization.used.set(True), Authorization.outcome.remove()], pending.unchanged
        ):
            raise _bad_state()
        if not code:
            error = self.redirect.query.get("error", "")
            self._note(outcome := _OUTCOMES.get(error, "provider_error"))
            raise Refusal(_NO_CODE[outcome], code="authorization_denied")
        try:
            return _store(rt, address, request.provider, self._exchange(request, keys), pending)
        except Refusal as refusal:
            self._note(refusal.code)
            raise

    def _prepare(self) -> tuple[calls.Request, _Keys]:
        """Do all that can fail before the state and the code are spent."""
        rt, address, pending = self.rt, self.address, self.pending
        provider = connecting.provider_named(rt, pending.provider)
        url_values = url_templates.values(url_templates.names(provider.issuer), pending.url_values or {})
        if provider.issuer and self.redirect.issuer != url_templates.fill(provider.issuer, url_values):
            detail = f"The callback's `iss` is missing, or is not the issuer of {provider.name!r}."
            raise Refusal(detail, code="wrong_issuer")
        refresh_key = encryption.unwrap(rt, address, "refresh", pending.wrapped_key)
        keys = encryption.new_key(rt, address, "access"), refresh_key
        verifier = authorization.verifier(refresh_key) if pending.pkce else None
        request = calls.code_request(
            provider, self.redirect.code or "", verifier, pending.redirect_uri, pending.url_values or {}
        )
        if isinstance(request, Failure):
            raise Unavailable(f"The code cannot be exchanged at the moment ({request.code}).")
        return request, keys

    def _exchange(self, request: calls.Request, keys: _Keys) -> connecting.Consent:
        rt, pending, provider = self.rt, self.pending, request.provider
        tokens = calls.ask_for_tokens(rt, request, calls.call_limit_ms(rt))
        if isinstance(tokens, Failure):
            refusal = Refusal if tokens.code == Code.INVALID_GRANT else Unavailable
            detail = f"The provider did not exchange the code ({tokens.code}). Start the authorization again."
            raise refusal(detail, code="code_exchange_failed")
        secrets = encryption.Secrets(
            *keys, tokens.access_token, tokens.refresh_token, pending.url_values or {}
        )
        hidden = [self.redirect.state, tokens.access_token, tokens.refresh_token, *request.secrets]
        return connecting.Consent(
            provider.name,
            secrets,
            connecting.expiry(rt, provider, secrets, tokens.lifetime_ms),
            json.loads(pending.metadata),
            # The user can edit the query, so the provider's own answer wins.
            kept_fields.pick(provider.keep, self.redirect.query, hidden) | tokens.metadata,
            (pending.scopes or "").split(),
            pending.scopes_named,
            kept=provider.keep,
        )

    def _note(self, outcome: str) -> None:
        """Remember how the flow ended. If that fails, only a reload of the page is less precise."""
        unspent = Authorization.used.is_in(False)
        is_ours_to_say = Authorization.outcome.does_not_exist() if self.pending.used else unspent
        with suppress(*FAILED_CALL):
            if not self.rt.deadline.near:
                self.pending.amend([Authorization.outcome.set(outcome)], is_ours_to_say)
        self.pending.outcome = outcome


def _store(
    rt: Runtime,
    address: Address,
    provider: OAuthProvider,
    consent: connecting.Consent,
    pending: Authorization,
) -> ConnectionRow:
    """Connect with the issued tokens. On failure revoke them, but only if they are certainly not stored."""
    secrets, may_have_landed = consent.secrets, False

    def store() -> ConnectionRow | None:
        nonlocal may_have_landed
        try:
            row = connecting.connect(rt, address, consent, using=pending)
        except (TransactWriteError, Contention):
            may_have_landed = True
            raise
        return row or connecting.find_holder(address, secrets)

    try:
        # The code is spent. The rest of the time is for revoking what could not be stored.
        if row := changes.retry_until(rt.deadline.share(3 / 4), store):
            return row
    except FAILED_CALL as error:
        telemetry.log_failure("issued tokens could not be stored", error)
        with suppress(*AWS_ERRORS):
            if row := connecting.find_holder(address, secrets):
                return row
            may_have_landed = False
        if not may_have_landed:
            _revoke_unstored(rt, address, provider, secrets)
        detail = "The provider's tokens could not be stored. Start the authorization again."
        raise Unavailable(detail, code="tokens_not_stored") from None
    _revoke_unstored(rt, address, provider, secrets)
    raise Conflict("The connection was disconnected while it was being authorized.", code="disconnected")


def _revoke_unstored(
    rt: Runtime, address: Address, provider: OAuthProvider, secrets: encryption.Secrets
) -> None:
    """Try once to revoke tokens that were not stored. A failure is harmless, since nobody holds them."""
    try:
        row = records.find(address, rt.now())
        reconnected = row is not None and row.status != Status.DISCONNECTED
    except AWS_ERRORS:
        reconnected = True  # Assume so, rather than risk ending a newer consent.
    if provider.revoke_url and not (reconnected and provider.revoke_ends_later_grants):
        requests = calls.revocation_requests(provider, secrets)
        for request in () if isinstance(requests, Failure) else requests:
            if (limit_ms := min(calls.call_limit_ms(rt), rt.deadline.remaining_ms - SECOND)) > 0:
                calls.revoke(rt, request, limit_ms)


def _bad_state() -> Refusal:
    return Refusal(
        "The state is unknown, was used already or is over ten minutes old. Start the authorization again.",
        code="invalid_state",
    )
