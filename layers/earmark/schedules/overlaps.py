"""Which of a schedule's runs are still going, and so whether its next slot starts one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pynamodb.attributes import BooleanAttribute, UnicodeAttribute

from earmark.core.clock import DAY
from earmark.runs import heads, transitions
from earmark.runs.heads import Head
from earmark.runtime import Runtime
from earmark.starts import owed_starts
from earmark.storage.attributes import IntegerAttribute, optional
from earmark.storage.rows import Key, Row, ttl_at

_DECISION_MS = 800 * DAY
_MOST_RUNS = 50
_TURN = "turn"


class Declaration(NamedTuple):
    """Of an `app.schedule`. It has no name, so an edit of its timing removes one and adds another."""

    identity: str
    target: str
    """A digest of the workflow, and of the tenant or connection that it is started for."""
    current: frozenset[str]
    """The identities of all the schedules that the code now has for that workflow and target."""


class Series(NamedTuple):
    """The runs of one schedule for one tenant or connection."""

    tenant: str
    id: str
    declaration: Declaration | None = None

    @property
    def key(self) -> Key:
        """The declared schedules of one target share a partition, where each finds its other edits."""
        if self.declaration:
            return f"{self.tenant}/schedule/{self.declaration.target}", self.declaration.identity
        return f"{self.tenant}/schedule/{self.id}", _TURN


class Decision(Row, discriminator="schedule-turn"):
    """For one series: the last slot that was decided, and the runs that may still be going."""

    slot_at = IntegerAttribute()
    instance_id = UnicodeAttribute()
    """The run of that slot, or one that it was skipped for."""
    starting = optional(BooleanAttribute())
    """That is the slot's own run, which is started after this row is written."""
    other_ids = optional(UnicodeAttribute())
    """More runs, oldest first, with spaces between."""
    declared_with = optional(UnicodeAttribute())
    """The identities that were declared at that slot, likewise. None of those can have replaced this one."""

    @property
    def others(self) -> list[str]:
        return (self.other_ids or "").split()

    @property
    def siblings(self) -> list[str]:
        return (self.declared_with or "").split()

    @property
    def runs(self) -> list[str]:
        return [*self.others, self.instance_id]


def decide(
    rt: Runtime, series: Series, slot_at: int, overlap: str, run: transitions.Start
) -> Decision | None:
    """Decide once whether a slot runs, so that a second tick cannot start what the first one skipped.

    Returns None if it does not.
    """
    decision, edits = _read(series)
    # Another edit of the schedule has dealt with this slot, or with a later one.
    if any(edit.slot_at == slot_at or (edit.slot_at > slot_at and overlap == "skip") for edit in edits):
        return None
    while decision is None or decision.slot_at < slot_at:
        last = [*edits, decision] if decision else edits
        going, absent = _look_up(series.tenant, [known for earlier in last for known in earlier.runs])
        if overlap == "skip":
            late = [each.instance_id for each in last if each.starting and each.instance_id in absent]
            going += [late_id for late_id in late if not _forestall(rt, series.tenant, late_id, run)]
        starting = overlap == "allow" or not going
        runs = [*going, run.instance_id] if starting else going
        decision = _store(rt, series, decision, slot_at, runs, starting=starting)
    return decision if overlap == "allow" or decision.instance_id == run.instance_id else None


def add_run(rt: Runtime, series: Series, instance_id: str) -> None:
    """Have the next slots wait for one more run."""
    decision = Decision.find(*series.key) or _store(rt, series, None, 0, [instance_id], starting=False)
    while instance_id not in decision.runs:
        # The slot's own run stays, since it may be just about to start.
        going, _ = _look_up(series.tenant, decision.others)
        runs = [*going, instance_id, decision.instance_id]
        decision = _store(rt, series, decision, decision.slot_at, runs, starting=bool(decision.starting))


def _read(series: Series) -> tuple[Decision | None, list[Decision]]:
    """The series' own decision, and those of the declared schedules that it replaced, or that replaced it."""
    if series.declaration is None:
        return Decision.find(*series.key), []
    identity, _, current = series.declaration
    decisions = {decision.sk: decision for decision in Decision.partition(series.key[0])}
    # Up to version 0.2.0, a declared schedule's decision had the key that a tenant's own has.
    own = decisions.pop(identity, None) or Decision.find(*Series(series.tenant, series.id).key)
    strangers = (other for other in decisions.values() if not (own and other.sk in own.siblings))
    edits = (other for other in strangers if identity not in other.siblings)
    return own, [edit for edit in edits if not {identity, edit.sk} <= current]


def _look_up(tenant: str, instance_ids: Sequence[str]) -> tuple[list[str], set[str]]:
    """The runs that are going, and the ids that have no row.

    A run that was merged into another, or displaced by one, counts as that one.
    """
    going: list[str] = []
    asked: set[str] = set()
    stored: set[str] = set()
    while wanted := [run for run in dict.fromkeys(instance_ids) if run not in asked]:
        found = Head.find_many([(heads.partition_key(tenant, run), heads.HEAD) for run in wanted])
        asked.update(wanted)
        stored.update(head.id for head in found)
        going += [head.id for head in found if head.running]
        instance_ids = [run for run in map(_successor, found) if run]
    return going, asked - stored


def _successor(head: Head) -> str | None:
    if head.skipped:
        return None
    return head.alias_of or head.displaced_by or (owed_starts.id_for(head) if head.owed else None)


def _forestall(rt: Runtime, tenant: str, late_id: str, run: transitions.Start) -> bool:
    """Take the id of an earlier slot's run, whose start may be under way. False if that start was first."""
    taken = transitions.alias(rt, tenant, replace(run, instance_id=late_id), run.instance_id, skipped=True)
    return taken.create() or bool(taken.skipped)


def _store(
    rt: Runtime, series: Series, earlier: Decision | None, slot_at: int, runs: list[str], *, starting: bool
) -> Decision:
    """Returns the decision that is stored, which may be a rival's."""
    *others, instance_id = runs[-_MOST_RUNS:]
    decision = Decision(
        *series.key,
        slot_at=slot_at,
        instance_id=instance_id,
        starting=starting or None,
        other_ids=" ".join(others) or None,
        declared_with=earlier.declared_with if earlier else None,
        ttl=ttl_at(rt.now() + _DECISION_MS),
    )
    # The last starts of a schedule can be made by code that no longer has it.
    if (declaration := series.declaration) and declaration.identity in declaration.current:
        decision.declared_with = " ".join(sorted(declaration.current - {declaration.identity})) or None
    decision.create(or_replace=earlier.unchanged if earlier else None)
    return decision
