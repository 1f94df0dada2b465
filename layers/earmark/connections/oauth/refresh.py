"""Refreshing a token, in four stages: claimed, call started, staged and published.

Each stage is stored before the next begins, so whoever finds the lease expired knows what happened:

    claimed                         nothing was sent; try again
    call started, no generation     the outcome is unknown; resend only within the provider's grace
    call started, a generation      it is staged, and only needs publishing
"""

from collections.abc import Callable
from dataclasses import replace

from earmark import telemetry
from earmark.connections import changes, lifetimes, scopes
from earmark.connections.oauth import calls, transitions
from earmark.connections.oauth.replies import Failure, Tokens
from earmark.connections.records import (
    CandidateOutcome,
    Code,
    ConnectionRow,
    Generation,
    Pause,
    RefreshPhase,
    Status,
    VaultRow,
)
from earmark.connections.vault import encryption
from earmark.connections.vault.encryption import Secrets
from earmark.core.clock import SECOND
from earmark.declarations.providers import OAuthProvider
from earmark.runtime import Runtime
from earmark.storage.rows import FAILED_CALL


def refresh(rt: Runtime, row: ConnectionRow, *, force: bool = False) -> CandidateOutcome:
    """Refresh a connection that no refresh has claimed. `force` sends the token even if it may be spent."""
    address, was, now = row.address, row.status, rt.now()
    if late := publish_late(rt, row):
        return late
    assert row.generation is not None  # Only a disconnected connection has none.
    provider = rt.catalog.providers.get(row.provider or "")
    last_start, must_end = lifetimes.resend_window(rt, row)
    resending = row.unknown_since is not None and not force
    keys = [address.generation(row.generation), Pause.key(row.tenant, row.provider)]
    found = VaultRow.find_many(keys, Generation, Pause)
    current = next((item for item in found if isinstance(item, Generation)), None)
    paused_ms = max((item.until - now for item in found if isinstance(item, Pause)), default=0)

    if resending and now >= last_start:
        transitions.require_recovery(rt, row, Code.REFRESH_OUTCOME_UNKNOWN)
    elif not row.refreshable:
        expired = row.expires_at is not None and row.expires_at <= now
        code = Code.CREDENTIAL_EXPIRED if expired else Code.CREDENTIAL_REJECTED
        transitions.require_recovery(rt, row, code)
    elif provider is None:
        transitions.fail(rt, row, Failure(Code.PROVIDER_NOT_DECLARED))
    elif current is None:
        transitions.fail(rt, row, Failure(Code.VAULT_UNAVAILABLE))
    elif paused_ms > 0:
        transitions.fail(rt, row, Failure(Code.RATE_LIMITED, paused_ms))
    elif not calls.time_for_a_call(rt):
        return CandidateOutcome.OUT_OF_TIME
    else:
        row.fence += 1
        row.phase, row.lease_ends_at = RefreshPhase.CLAIMED, now + calls.lease_ms(rt)
        if not changes.save(rt, row, was):
            return CandidateOutcome.LOST_RACE
        return _Refresh(rt, row, provider).run(current, must_end if resending else None)
    return CandidateOutcome.RESCHEDULED.if_saved(changes.save(rt, row, was))


def finish_expired(rt: Runtime, row: ConnectionRow) -> CandidateOutcome:
    """Finish a refresh whose lease has expired, without calling the provider."""
    was = row.status
    if row.phase == RefreshPhase.CLAIMED:
        row.phase = None
    elif staged := row.find_generation(row.fence):
        transitions.publish(rt, row, staged)
    else:
        transitions.fail(rt, row, Failure(Code.PROVIDER_UNREACHABLE, unknown=True))
        # Its holder may be slow rather than dead. Cleanup publishes anything that it stages late.
        row.cleanup_at = rt.now() + rt.settings.writer_lifetime_ms
    return CandidateOutcome.DONE.if_saved(changes.save(rt, row, was))


def publish_late(rt: Runtime, row: ConnectionRow) -> CandidateOutcome | None:
    """Publish a generation that was staged after its outcome was recorded as unknown, if there is one."""
    if row.unknown_since is None:
        return None
    newest = max(row.stored_generations(), key=lambda item: item.number, default=None)
    # A number above the fence means that this copy of the connection is out of date.
    if newest is None or newest.number > row.fence or row.phase is not None:
        return None
    if not transitions.may_publish(row, newest.number, rt.now()):
        return None
    was = row.status
    transitions.publish(rt, row, newest)
    return CandidateOutcome.REFRESHED.if_saved(changes.save(rt, row, was))


class _Refresh:
    """One refresh, run by the holder of its lease."""

    def __init__(self, rt: Runtime, row: ConnectionRow, provider: OAuthProvider) -> None:
        self.rt, self.row, self.provider = rt, row, provider
        self.address, self.fence, self.grant = row.address, row.fence, row.grant
        self.doubted_before = row.unknown_since is not None

    @property
    def held(self) -> bool:
        return self.row.fence == self.fence and self.row.phase is not None

    def run(self, current: Generation, must_end: int | None) -> CandidateOutcome:
        rt, row = self.rt, self.row
        try:
            secrets = encryption.unseal(rt, self.address, current)
        except Exception as error:
            telemetry.log_failure("a refresh token could not be decrypted", error)
            return self._fail(Failure(Code.VAULT_UNAVAILABLE))
        request = calls.refresh_request(self.provider, secrets, scopes.named(row))
        if isinstance(request, Failure):
            return self._fail(request)
        try:
            if not changes.revise(rt, row, self._start_call):
                return CandidateOutcome.LOST_RACE
        except FAILED_CALL:
            # The write may have landed. Only this holder knows that no call followed it.
            return self._fail(Failure(Code.VAULT_UNAVAILABLE))

        sent_at, limit_ms = rt.now(), calls.call_limit_ms(rt)
        if must_end is not None:
            limit_ms = min(limit_ms, must_end - sent_at)
        # The writes above can be slow. The call must end inside the lease, the invocation and the grace.
        if limit_ms <= 0 or sent_at + limit_ms + SECOND > min(row.lease_ends_at, rt.deadline.ends_ms):
            self._save_outcome(self._release)
            return CandidateOutcome.OUT_OF_TIME
        answer = calls.ask_for_tokens(rt, request, limit_ms)
        if isinstance(answer, Failure):
            return self._fail(answer)
        if secrets.client:
            answer = replace(answer, refresh_token=None)  # The next token is asked for like the first.
        return self._publish(self._stage(current, secrets, answer, sent_at))

    def _start_call(self) -> bool:
        if held := self.held:
            self.row.phase, self.row.call_started_at = RefreshPhase.CALL_STARTED, self.rt.now()
            self.row.lease_ends_at = self.rt.now() + calls.lease_ms(self.rt)
        return held

    def _release(self) -> bool:
        if self.held:
            self.row.phase = self.row.call_started_at = None
            return True
        return self._clear_doubt()

    def _clear_doubt(self) -> bool:
        """Undo the unknown outcome that another writer recorded for this call, which spent nothing."""
        row = self.row
        if self.doubted_before:
            return False
        if row.doubted_fence == self.fence:
            row.doubted_generation = row.doubted_fence = None
            return True
        if ours := row.fence == self.fence and row.unknown_since is not None:
            transitions.clear_doubt(row)
        return ours

    def _save_outcome(self, change: Callable[[], bool]) -> bool:
        """Store that no token was issued, with retries: if that is not stored, the outcome is unknown."""
        rt, row = self.rt, self.row
        return changes.retry_until(rt.deadline, lambda: row.reload() and changes.revise(rt, row, change))

    def _fail(self, failure: Failure) -> CandidateOutcome:
        row = self.row

        def change() -> bool:
            applies = self.held or (not failure.unknown and self._clear_doubt())
            if applies and row.grant == self.grant:
                transitions.fail(self.rt, row, failure)
            return applies

        recorded = self._save_outcome(change) and row.grant == self.grant
        telemetry.log.warning("refresh failed", error_code=row.error_code if recorded else failure.code)
        calls.report_failure(self.rt, row, self.provider.name, failure)
        return CandidateOutcome.RESCHEDULED.if_saved(recorded)

    def _stage(self, current: Generation, old: Secrets, tokens: Tokens, sent_at: int) -> Generation:
        """Store the new tokens, even if the lease has expired: this may be their only copy."""
        secrets = replace(
            old,
            access_token=tokens.access_token or old.access_token,
            refresh_token=tokens.refresh_token or old.refresh_token,
        )
        generation = encryption.seal(self.rt, self.address, self.fence, secrets)
        generation.provider, generation.renewed = self.provider.name, tokens.access_token is not None
        lifetime_ms = tokens.lifetime_ms or lifetimes.default_lifetime_ms(self.provider)
        # The token was issued at some point during the call. Assume the start, to be safe, unless
        # the call was so slow that the token would already count as expired.
        generation.issued_at = max(sent_at, self.rt.now() - lifetime_ms // 4)
        generation.expires_at = (
            generation.issued_at + lifetime_ms if generation.renewed else current.expires_at
        )
        generation.rotated = secrets.refresh_token != old.refresh_token
        generation.news = transitions.news(self.row, tokens.metadata) or None
        changes.retry_until(self.rt.deadline, generation.put)
        return generation

    def _publish(self, generation: Generation) -> CandidateOutcome:
        row = self.row

        def publish() -> bool:
            if allowed := transitions.may_publish(row, generation.number, self.rt.now()):
                transitions.publish(self.rt, row, generation)
            return allowed

        def note_conflict() -> bool:
            if shown := row.grant == self.grant and row.status == Status.ACTIVE and not row.error_code:
                row.error_code = Code.GENERATION_PUBLISH_CONFLICT
            return shown

        if changes.revise(self.rt, row, publish) or row.generation == generation.number:
            return CandidateOutcome.REFRESHED if generation.renewed else CandidateOutcome.RESCHEDULED
        # Offboarding revokes what is left here after a disconnect, and cleanup removes it otherwise.
        telemetry.log.warning("refresh not published", error_code=Code.GENERATION_PUBLISH_CONFLICT)
        changes.revise(self.rt, row, note_conflict)
        return CandidateOutcome.LOST_RACE
