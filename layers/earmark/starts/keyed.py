"""Starts of a workflow that has a key: queue the run, merge it into the one that waits, or skip it.

A key is a limit of one place, which a run holds from its beginning to its end: see `turns`. This module
only decides whether a start makes a run. Each decision is one transaction with the row that takes its id.
"""

from contextlib import suppress
from functools import partial

from earmark.core.clock import SECOND, milliseconds
from earmark.core.errors import Invalid
from earmark.declarations import limits
from earmark.declarations.catalog import WorkflowSpec
from earmark.declarations.limits import Keyed, Target
from earmark.limits import claims, turns
from earmark.limits.claims import Claim
from earmark.limits.places import Places, run_of
from earmark.messaging import queues
from earmark.runs import heads, transitions
from earmark.runs.heads import Head, Turn
from earmark.runs.transitions import Start
from earmark.runtime import Runtime
from earmark.starts import owed_starts
from earmark.starts.started import Started
from earmark.storage import payloads
from earmark.storage.rows import FAILED_CALL, Contention, Transaction
from earmark.values.codec.encoded import Encoded

_TRIES = 60


def start(rt: Runtime, tenant: str, workflow: WorkflowSpec, keyed: Keyed, request: Start) -> Started:
    target = Target(workflow.name, key_for(workflow, keyed, request.input), of_workflow=True)
    return _start(rt, tenant, target, keyed, request)


def start_owed(rt: Runtime, child: Head) -> None:
    """Make the start that gave way to a child, as that ends without having begun. It may be repeated."""
    if not child.displaced_by and (request := owed_starts.held_by(child)):
        workflow = rt.catalog.workflows.get(child.workflow)
        keyed = (workflow and workflow.keyed) or Keyed(None, "latest", None, None)
        target = Target(child.workflow, child.turn_key or "", of_workflow=True)
        # It has been accepted, so it is not skipped now.
        _start(rt, child.tenant, target, keyed._replace(overlap="latest"), request, instead_of=child)


def _start(
    rt: Runtime, tenant: str, target: Target, keyed: Keyed, request: Start, instead_of: Head | None = None
) -> Started:
    for tries in range(_TRIES):
        if taken := Head.find(heads.partition_key(tenant, request.instance_id), heads.HEAD):
            return Started.earlier(taken)
        (claim,) = claims.read(rt, tenant, {target: 1})
        if ancestor := next((h for _, h in claim.places.everyone() if h.claimant in request.lenders), None):
            holder = run_of(ancestor.claimant)
            raise Invalid(
                f"The child {target.name!r} has the key of its ancestor {holder}, and could never begin."
            )
        with suppress(Contention, payloads.PayloadMissing):  # A merge removes the input that it replaces.
            if started := _decide(rt, claim, keyed, request, instead_of):
                return started
        if rt.deadline.near:
            break
        # Transactions on one row exclude each other, so a burst spreads itself out.
        rt.clock.sleep(rt.random.uniform(0, min(0.01 * 2**tries, 0.3)))
    raise Contention("The runs of a key kept changing.")


def key_for(workflow: WorkflowSpec, keyed: Keyed, input: Encoded) -> str:
    if keyed.key is None:
        return ""
    return limits.key_of(f"the workflow {workflow.name!r}", partial(keyed.key, workflow.input.decode(input)))


def _decide(
    rt: Runtime, claim: Claim, keyed: Keyed, request: Start, instead_of: Head | None
) -> Started | None:
    """None if a row has changed, and the decision must be made again."""
    places = claim.places
    if not keyed.merges and keyed.overlap == "queue":
        return _create(rt, claim, request, None)
    seen = places.newest_run
    last = None if instead_of and instead_of.id == seen else _of_key(places, seen)
    newest = last if last and last.running else None
    if newest and newest.id == request.instance_id:
        return None
    if keyed.merges and last and _has_newer_input(last, request):
        return _give_way(rt, last, request)
    waiting = (
        newest if newest and keyed.merges and newest.turn is Turn.FIRST and not newest.cancellation else None
    )
    owed = owed_starts.behind(waiting) if waiting and request.parent else None
    # A run whose turn has come, and which no worker has begun yet, is going all the same. But `replace`
    # would then cancel it before it began.
    replaced = owed and keyed.overlap == "replace"
    if waiting and not (keyed.debounce or replaced) and turns.is_held_by(places, waiting):
        waiting = owed = None
    if keyed.overlap == "skip" and not waiting:
        holders = (_of_key(places, run_of(holder.claimant)) for _, holder in places.everyone())
        if going := newest or next((head for head in holders if head and head.running), None):
            alias = transitions.alias(rt, places.tenant, request, going.id, skipped=True)
            return Started("skipped", alias) if request.anonymous or alias.create() else None
    since = (waiting and waiting.turn_since) or (instead_of and instead_of.turn_since) or rt.now()
    if keyed.debounce:
        longest = keyed.max_delay or 10 * keyed.debounce
        quiet_at = min(rt.now() + milliseconds(keyed.debounce), since + milliseconds(longest))
        # Rounded, so that the starts of one second share one write.
        if quiet_at > rt.now():
            claims.pause(rt, claim, -(-quiet_at // SECOND) * SECOND)
    # A parent must hear of its own child, so a child neither gives its input to another run nor takes one.
    if waiting and not (waiting.parent_pk or request.parent):
        return _merge(rt, waiting, request)
    claims.ensure_stored(rt, claim)
    if places.newest_run != seen:
        return None
    return _create(rt, claim, request, Transaction(), waiting, since, owed)


def _of_key(places: Places, instance_id: str | None) -> Head | None:
    head = heads.find(places.tenant, instance_id) if instance_id else None
    return head if head and head.turns_at == places.pk else None


def _has_newer_input(head: Head, request: Start) -> bool:
    never_begins = head.turn is Turn.FIRST and head.cancellation is not None
    return request.sent_at is not None and request.sent_at < (head.input_at or 0) and not never_begins


def _give_way(rt: Runtime, newer: Head, request: Start) -> Started | None:
    """Count a start that comes late as merged."""
    alias = transitions.alias(rt, newer.tenant, request, newer.id, skipped=False)
    if newer.parent_pk and newer.turn is Turn.FIRST:
        owed = owed_starts.held_by(newer)
        if owed is None or (owed.sent_at or 0) < (request.sent_at or 0):
            transaction = Transaction().create(alias)
            transitions.owe(newer, owed_starts.store(newer, request), transaction)
            return Started("merged", alias) if transaction.commit() else None
    return Started("merged", alias) if alias.create() else None


def _merge(rt: Runtime, waiting: Head, request: Start) -> Started | None:
    alias = transitions.alias(rt, waiting.tenant, request, waiting.id, skipped=False)
    merged = transitions.merge(rt, waiting, request, None if request.anonymous else alias)
    return Started("merged", alias) if merged else None


def _create(
    rt: Runtime,
    claim: Claim,
    request: Start,
    transaction: Transaction | None,
    displaced: Head | None = None,
    since: int | None = None,
    owed: Start | None = None,
) -> Started | None:
    """With a transaction, the run becomes the key's newest, unless another has meanwhile."""
    places = claim.places
    head = transitions.draft(rt, places.tenant, request)
    head.turn, head.turns_at, head.turn_since = Turn.FIRST, places.pk, since or head.created_at
    head.turn_key, head.input_at = places.key, request.sent_at or head.created_at
    head.owed = owed_starts.store(head, owed) if owed else None
    nonce = head.nonce
    if transaction is None:
        created = head.create() or head.nonce == nonce
    else:
        seen = places.newest_run
        still_newest = Places.newest_run == seen if seen else Places.newest_run.does_not_exist()
        keep, as_kept = places.kept_until(rt.now())
        transaction.create(head).change(
            places, [Places.newest_run.set(head.id), *keep], still_newest & as_kept
        )
        if displaced:
            transitions.displace(rt, displaced, head.id, transaction)
        created = transaction.commit()
    if not created:
        return None
    transitions.note_start(head)
    has_turn = False
    # Its worker would do this too. Done here, it keeps the order of the starts, and tells the caller.
    with suppress(*FAILED_CALL):
        has_turn = turns.ask(rt, head, claim)
    queues.wake(rt, head)
    if displaced:
        queues.send_wake(rt, displaced.pk, rt.new_id(24))
    return Started("started" if has_turn else "queued", head)
