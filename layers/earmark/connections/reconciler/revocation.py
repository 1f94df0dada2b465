"""Revoking a disconnected connection's tokens at the provider, and then erasing them.

The range of generations that the disconnect listed shrinks as they are revoked. Nothing in it is erased.
The consents that reconnects replaced come after that range, so that none can delay the latest one.
"""

from collections.abc import Callable

from earmark import telemetry
from earmark.connections import changes, lifetimes
from earmark.connections.oauth import calls
from earmark.connections.oauth.replies import Failure
from earmark.connections.records import CandidateOutcome, Code, ConnectionRow, Generation, Pause, Revocation
from earmark.connections.vault import encryption
from earmark.connections.vault.encryption import Secrets
from earmark.core.clock import DAY
from earmark.declarations.providers import OAuthProvider
from earmark.runtime import Runtime

GIVE_UP_AFTER_MS = 30 * DAY

_UNFINISHED = (CandidateOutcome.LOST_RACE, CandidateOutcome.OUT_OF_TIME, CandidateOutcome.RESCHEDULED)
_UNCONFIRMED = {
    Revocation.UNKNOWN: CandidateOutcome.UNKNOWN_OFFBOARDING,
    Revocation.FAILED: CandidateOutcome.FAILED_OFFBOARDING,
}
_GRAVITY = {revocation: rank for rank, revocation in enumerate(Revocation)}


def advance(rt: Runtime, row: ConnectionRow) -> CandidateOutcome:
    """Revoke one generation. When none is left to revoke, erase them all."""
    stored = row.stored_generations()
    waiting = [generation for generation in stored if row.awaits_revocation(generation.number)]
    waiting.sort(key=lambda generation: row.replaced_consent(generation.number) is not None)
    through = row.revoke_through
    outcome = _Attempt(rt, row, waiting[0]).run(stored) if waiting else CandidateOutcome.DONE
    if outcome in _UNFINISHED:
        return outcome
    if any(row.awaits_revocation(item.number) for item in stored) or (row.offboard_at or 0) > rt.now():
        return outcome
    Generation.remove_many((item.pk, item.sk) for item in stored if item.number < (row.revoke_from or 0))

    def complete() -> bool:
        if ours := row.revoke_through == through and row.offboard_at is not None:
            row.offboard_at, row.offboarded_at = None, rt.now()
            row.replaced = tuple(consent for consent in row.replaced if consent.last > through)
            # A refresh that outlived its lease may still stage a token. Cleanup checks after it has ended.
            row.cleanup_at = rt.now() + rt.settings.writer_lifetime_ms
        return ours

    changes.revise(rt, row, complete)
    return outcome


class _Attempt:
    """One attempt to revoke one generation."""

    def __init__(self, rt: Runtime, row: ConnectionRow, generation: Generation) -> None:
        self.rt, self.row, self.generation, self.number = rt, row, generation, generation.number
        self.called = False
        self.done = (row.revoked_parts or "").split()
        self.replaced = row.replaced_consent(self.number)

    def run(self, stored: list[Generation]) -> CandidateOutcome:
        rt, row, generation = self.rt, self.row, self.generation
        provider = rt.catalog.providers.get(generation.provider or "")
        if self.replaced and self.replaced.expired(rt.now()):
            return self._end(None)  # Nothing is left to revoke, and its client's secret may be void by now.
        if generation.provider is None or (provider and not provider.revoke_url):
            return self._end(Revocation.NOT_SUPPORTED)
        if provider and not provider.revoke_is_repeatable and row.revoking == self.number:
            return self._end(Revocation.UNKNOWN, Code.OFFBOARDING_OUTCOME_UNKNOWN)
        too_old = row.disconnected_at and rt.now() >= row.disconnected_at + GIVE_UP_AFTER_MS
        if row.offboard_attempts and too_old:
            return self._end(Revocation.FAILED, row.offboard_error)
        if provider is None:
            return self._retry(Failure(Code.PROVIDER_NOT_DECLARED))
        later = [item for item in stored if item.number > self.number]
        try:
            secrets = encryption.unseal(rt, row.address, generation)
            tokens = {item.number: encryption.unseal(rt, row.address, item).revocable for item in later}
        except Exception as error:
            telemetry.log_failure("a token could not be decrypted for revocation", error)
            return self._retry(Failure(Code.VAULT_UNAVAILABLE))
        same = [number for number, token in tokens.items() if token == secrets.revocable]
        if any(number <= row.revoke_through for number in same):
            return self._end(None)  # A later generation has the same token, and answers for it.
        reconnected = row.generation is not None and row.provider == provider.name
        if same or (reconnected and provider.revoke_ends_later_grants):
            return self._end(Revocation.SUPERSEDED)
        pause = Pause.find(*Pause.key(row.tenant, provider.name))
        if pause and (paused_ms := pause.until - rt.now()) > 0:
            return self._retry(Failure(Code.RATE_LIMITED, paused_ms))
        doubted, fence = (
            (self.replaced.doubted, self.replaced.last)
            if self.replaced
            else (row.doubted_generation, row.doubted_fence or 0)
        )
        successor_lost = doubted == self.number and not any(item.number <= fence for item in later)
        return self._revoke(provider, secrets, may_have_successor=provider.single_use and successor_lost)

    def _revoke(
        self, provider: OAuthProvider, secrets: Secrets, *, may_have_successor: bool
    ) -> CandidateOutcome:
        """End the generation's tokens. Revoking a spent one succeeds, but may leave its successor valid."""
        rt, row = self.rt, self.row
        requests = calls.revocation_requests(provider, secrets)
        if isinstance(requests, Failure):
            return self._retry(requests)
        expires_at = self.generation.expires_at or 0
        parts = {f"{self.number}/{position}": request for position, request in enumerate(requests)}
        failure = None
        for part in [part for part in parts if part not in self.done]:
            if not calls.time_for_a_call(rt):
                return self._wait_until(rt.now()) if self.called else CandidateOutcome.OUT_OF_TIME
            row.revoking, row.offboard_at = self.number, rt.now() + calls.lease_ms(rt)
            if not changes.save(rt, row, row.status):
                return CandidateOutcome.LOST_RACE
            answer, self.called = calls.revoke(rt, parts[part], calls.call_limit_ms(rt)), True
            if answer is None or self._was_dead(provider, answer, is_access_token=not part.endswith("/0")):
                self.done.append(part)
                continue
            failure = answer
            if not failure.refused:
                break  # After a mere refusal, the other token may still be revoked.
        if failure and not (failure.unknown and not provider.revoke_is_repeatable):
            outcome = self._retry(failure)
            calls.report_failure(rt, row, provider.name, failure)
            return outcome
        if failure or may_have_successor:
            return self._end(Revocation.UNKNOWN, Code.OFFBOARDING_OUTCOME_UNKNOWN)
        if not provider.revoke_ends_access_token and expires_at > rt.now():
            return self._wait_until(expires_at)
        return self._end(Revocation.REVOKED)

    def _was_dead(self, provider: OAuthProvider, failure: Failure, *, is_access_token: bool) -> bool:
        """Whether a refusal that gives no known reason is about a token that is known to have ended."""
        expires_at = self.generation.expires_at
        expired = (
            is_access_token
            and expires_at is not None
            and self.generation.issued_at < expires_at <= self.rt.now()
        )
        ended_with_the_latest = (
            self.replaced is not None
            and provider.revoke_ends_later_grants
            and self.row.revocation == Revocation.REVOKED
        )
        return failure.refused and (expired or ended_with_the_latest)

    def _wait_until(self, at_ms: int) -> CandidateOutcome:
        def change() -> None:
            self.row.offboard_at, self.row.offboard_error = at_ms, None

        return CandidateOutcome.RESCHEDULED.if_saved(self._save(change))

    def _end(self, revocation: Revocation | None, code: str | None = None) -> CandidateOutcome:
        row = self.row
        if self.replaced and self.replaced.earlier_lost and revocation not in _UNCONFIRMED:
            revocation, code = Revocation.UNKNOWN, Code.OFFBOARDING_OUTCOME_UNKNOWN

        def change() -> None:
            row.revoke_from, row.offboard_at = max(row.revoke_from or 0, self.number + 1), self.rt.now()
            if replaced := row.replaced_consent(self.number):
                replaced.first = self.number + 1
            row.revoked_parts = None
            row.offboard_attempts += self.called
            if row.revocation not in _UNCONFIRMED:
                row.offboard_error = None
            # Revoking this generation must not hide that another one was not revoked.
            if revocation and _GRAVITY[revocation] >= _GRAVITY[row.revocation or Revocation.PENDING]:
                row.revocation, row.offboard_error = revocation, code

        if not self._save(change):
            return CandidateOutcome.LOST_RACE
        if code:
            telemetry.log.warning("token erased without a confirmed revocation", error_code=code)
        return _UNCONFIRMED.get(revocation or Revocation.REVOKED, CandidateOutcome.DONE)

    def _retry(self, failure: Failure) -> CandidateOutcome:
        rt, row = self.rt, self.row

        def change() -> None:
            row.offboard_attempts += 1
            pause_ms = lifetimes.jittered_backoff_ms(rt, row.offboard_attempts)
            row.offboard_at = rt.now() + max(pause_ms, failure.retry_after_ms)
            if row.revocation not in _UNCONFIRMED:
                row.offboard_error = failure.code

        telemetry.log.warning("revocation failed", error_code=failure.code)
        return CandidateOutcome.RESCHEDULED.if_saved(self._save(change))

    def _save(self, change: Callable[[], None]) -> bool:
        """Save a call's result even if the row has changed since, and any other decision only if not."""
        row, as_read = self.row, self.row.write_id

        def if_still_open() -> bool:
            if still := row.awaits_revocation(self.number) and (self.called or row.write_id == as_read):
                row.revoking, row.revoked_parts = None, " ".join(self.done) or None
                change()
            return still

        return changes.revise(self.rt, row, if_still_open)
