"""Takes a queued event to its end: closing waits, starting workflows, or the dead letters.

An event closes a wait in the same transaction that records the event as taken. So a second try,
after any crash, neither loses the event nor hands it out twice. Nothing here runs a workflow's code.
"""

from collections.abc import Iterator
from itertools import islice, takewhile

from pynamodb.expressions.update import Action

from earmark.bookmarks import mailboxes, offers, queued_events, targets
from earmark.bookmarks.mailboxes import Listed, QueuedEvent, Stage, is_open
from earmark.bookmarks.queued_events import Mismatch
from earmark.bookmarks.targets import Handed
from earmark.core import bounds
from earmark.core.errors import Refusal
from earmark.core.runtime import Runtime
from earmark.limits import starts
from earmark.messaging import jobs, queues
from earmark.messaging.sweeps import Outcome
from earmark.runs import heads, transitions
from earmark.runs.heads import Head
from earmark.runs.operations import Operation
from earmark.storage import due, payloads
from earmark.storage.attributes import assign
from earmark.storage.due import Lane
from earmark.storage.rows import Row, Transaction

_FEW = 10
_BATCH = 25


def match(rt: Runtime, event: QueuedEvent) -> Outcome:
    """Move the event on, stage by stage. What is left when time is up goes to another invocation."""
    stages = {Stage.FRESH: _assign, Stage.ASSIGNED: _distribute, Stage.KEPT: _keep, Stage.REJECTED: _give_up}
    while not event.vanished:
        if outcome := stages[event.stage](rt, event):
            return outcome
        if rt.deadline.near and not event.vanished:
            queues.notify(rt, event.pk, event.sk)
            return Outcome.DEFERRED
    return Outcome.DELIVERED


def match_before_timeout(rt: Runtime, wait: Operation) -> bool:
    """Before a wait times out, serve it the events that were sent in time. False if it must not yet."""
    if wait.offered:
        offers.wake_run(rt, wait, unless_due=True)
        return False
    queued = mailboxes.queued(mailboxes.of(wait)[0])
    for event in takewhile(lambda event: event.in_time_for(wait.deadline), queued):
        if rt.deadline.near:
            return False
        _serve_one_run(rt, event, wait)
        if offers.is_claimed_by(event, wait):
            wait.reload()
            if is_open(wait):
                offers.offer(rt, event, wait)
                offers.wake_run(rt, wait, unless_due=True)
            return False
    wait.reload()
    targets.fill(rt, wait)
    if wait.offered and is_open(wait):
        offers.wake_run(rt, wait, unless_due=True)
    return not wait.offered


def _serve_one_run(rt: Runtime, event: QueuedEvent, wait: Operation) -> None:
    """Do a wait's part of an event that is late. Thousands of timeouts must not each do all of it."""
    while event.stage is Stage.FRESH and not event.vanished:
        _assign(rt, event)
    if event.stage is Stage.ASSIGNED and not (event.vanished or event.handed_out):
        runs = _targets(event)
        if wait.pk in runs and not event.sole_run:
            targets.hand_assigned(rt, event, wait.pk, runs[wait.pk])
        if len(runs) <= _FEW:
            match(rt, event)


def _assign(rt: Runtime, event: QueuedEvent) -> None:
    """Freeze the event's targets: the runs that are waiting now."""
    runs = {} if event.only_workflow else mailboxes.waiting_runs(event)
    workflows = _workflows(rt, event)
    if not (runs or workflows):
        queued_events.keep(rt, event)
        return
    # A wait that has only just begun is owed the events that were here before this one.
    for earlier in list(islice(mailboxes.queued(event.pk), _FEW)) if runs else []:
        if earlier.stage is Stage.KEPT:
            match(rt, earlier)
    frozen, guard = queued_events.store_guarded(rt, event.pk, runs)
    sole_run = next(iter(runs)) if len(runs) == 1 and not workflows else None
    actions: list[Action] = [
        QueuedEvent.stage.set(Stage.ASSIGNED),
        QueuedEvent.targets.set(frozen),
        assign(QueuedEvent.sole_run, sole_run),
        QueuedEvent.handed_out.remove(),
        *jobs.forget_place(),
    ]
    if guard is None:
        event.change(actions, event.unchanged)
        return
    if not queued_events.release(guard, Transaction().change(event, actions, event.unchanged)).commit():
        queued_events.discard(guard)
    event.reload()


def _distribute(rt: Runtime, event: QueuedEvent) -> Outcome | None:
    """Hand the event to each target, and conclude it once all have given their verdicts."""
    if event.sole_run:
        listed = _targets(event).get(event.sole_run)
        if listed and targets.hand_assigned(rt, event, event.sole_run, listed):
            return _await_verdicts(rt, event)
        if event.reload() and event.stage is Stage.ASSIGNED:
            queued_events.keep(rt, event)
        return None
    unfinished = not event.handed_out or _is_late(rt, event)
    if unfinished and (outcome := _hand_out(rt, event)) is not Outcome.DELIVERED:
        return outcome
    outcomes, mismatches = _start_workflows(rt, event)
    # The waits have had an event that is replayed for one workflow, so it is not kept for them again.
    started = any(outcome != "skipped" or event.only_workflow for outcome in outcomes)
    if (event.place or not event.handed_out) and offers.has_claims(event):
        done: list[Action] = [QueuedEvent.handed_out.set(True), *jobs.forget_place()]
        if not event.change(done + ([QueuedEvent.taken.set(True)] if started else []), event.unchanged):
            return Outcome.DEFERRED
    # Asked after that write, as a worker asks for it after its verdict: one of the two sees the other.
    if event.handed_out and offers.has_claims(event):
        return _await_verdicts(rt, event)
    if not event.reload() or event.stage is not Stage.ASSIGNED:
        return None
    if outcomes or event.taken:
        for mismatch in mismatches:
            queued_events.write_letter(rt, event, "Invalid", mismatch)
        if started or event.taken or next(offers.misfits(event), None):
            return _remove(rt, event, Outcome.DELIVERED, with_letters=True)
        queued_events.keep(rt, event, skipped=True)
        return None
    if first := next(offers.misfits(event), None) or next(iter(mismatches), None):
        queued_events.reject(rt, event, "Invalid", first.detail)
    else:
        queued_events.keep(rt, event)
    return None


def _hand_out(rt: Runtime, event: QueuedEvent) -> Outcome:
    """Walk the targets. After the first time, walk only those whose claims remain."""
    runs = _targets(event)

    def runs_after(key: str) -> Iterator[tuple[str, str]]:
        return offers.claimants(event, key) if event.handed_out else _in_order(runs, key)

    def hand(run_pk: str) -> None:
        if run_pk in runs:
            targets.hand_assigned(rt, event, run_pk, runs[run_pk])
        else:
            offers.drop_claim(event, run_pk)

    # Side by side only after a first page, or all would contend to record the event as taken.
    concurrency = rt.settings.batch_concurrency if event.place else 1
    return jobs.walk(rt, event, runs_after, hand, concurrency=concurrency)


def _await_verdicts(rt: Runtime, event: QueuedEvent) -> Outcome:
    """The event stays due, so that an offer is made again if a crash came before its wake."""
    if _is_late(rt, event) and not event.vanished:
        until = min(offers.next_look(rt, event.sent_at), rt.resend_at() + offers.QUIET_MS)
        event.amend(due.at(event, Lane.EVENT, until), event.unchanged)
    return Outcome.DEFERRED


def _start_workflows(rt: Runtime, event: QueuedEvent) -> tuple[list[str], list[Mismatch]]:
    """Start the event's workflows. Returns the outcomes, and those that refuse it. It may be repeated."""
    outcomes: list[str] = []
    mismatches = []
    for name in _workflows(rt, event):
        try:
            bounds.check_depth(event.depth)
            request = transitions.Start(
                workflow=name,
                instance_id=heads.derived_id(event.id, name),
                input=rt.catalog.workflow(name).input.admit(payloads.load_encoded(event.pk, event.payload)),
                correlation_id=event.correlation_id,
                depth=event.depth,
                from_handler=event.from_handler,
                sent_at=event.sent_at,
            )
            with rt.catalog.tracer.continuing(event.trace):
                outcomes.append(starts.start(rt, event.tenant, request).outcome)
        except Refusal as refusal:
            mismatches.append(Mismatch(refusal.detail, workflow=name))
    return outcomes, mismatches


def _keep(rt: Runtime, event: QueuedEvent) -> Outcome | None:
    """Offer a kept event to the waits once more. Only then is its due time put off until it expires."""
    runs, handed = mailboxes.waiting_runs(event), {Handed.NO}

    def runs_after(key: str) -> Iterator[tuple[str, str]]:
        return takewhile(lambda _: not handed & {Handed.TAKEN, Handed.OFFERED}, _in_order(runs, key))

    def hand(run_pk: str) -> None:
        handed.add(targets.hand_kept(rt, event, run_pk, runs[run_pk]))

    outcome = jobs.walk(rt, event, runs_after, hand)
    if Handed.TAKEN in handed:
        event.reload()
        return None
    offered = handed != {Handed.NO}
    if outcome is not Outcome.DELIVERED:
        return outcome
    if Handed.OFFERED in handed and not (_is_late(rt, event) or event.place):
        return Outcome.DEFERRED
    head = _addressee(event)
    if event.instance_id and not (head and (head.running or head.retryable)):
        queued_events.reject(rt, event, "Expired", "The run ended without waiting for the event.")
        return None
    until = event.expires_at or 0
    if until <= rt.now():
        if event.skipped:
            return _remove(rt, event, Outcome.DELIVERED, with_letters=False)
        if not (head and head.running):
            queued_events.reject(rt, event, "Expired", "No run waited for the event in time.")
            return None
        until = queued_events.expiry(rt)
    until = min(until, offers.next_look(rt, event.sent_at)) if offered else until
    event.amend([*due.at(event, Lane.EVENT, until), *jobs.forget_place()], event.unchanged)
    return Outcome.DEFERRED


def _addressee(event: QueuedEvent) -> Head | None:
    """The run that a signal is for, if it still exists. It is told where the signal is kept."""
    head = heads.find(event.tenant, event.instance_id) if event.instance_id else None
    if head is None:
        return None
    transitions.note_signal(head, event.mailbox_id)
    same_run = mailboxes.for_signal(head.tenant, head.id, head.nonce, event.name) == event.pk
    return head if same_run and not head.vanished else None


def _give_up(rt: Runtime, event: QueuedEvent) -> Outcome | None:
    assert event.reason and event.detail
    mismatch = Mismatch(event.detail, event.instance_id, event.only_workflow)
    queued_events.write_letter(rt, event, event.reason, mismatch)
    return _remove(rt, event, Outcome.DEAD_LETTERED, with_letters=False)


def _remove(rt: Runtime, event: QueuedEvent, outcome: Outcome, *, with_letters: bool) -> Outcome | None:
    """Remove the event, after its misfits. Those that are gone are done, so there is no place to save."""
    misfits = offers.misfits(event) if event.targets and not event.sole_run else iter(())
    while batch := list(islice(misfits, _BATCH)):
        for misfit in batch if with_letters else []:
            mismatch = Mismatch(misfit.detail, instance_id=heads.instance_id_of(misfit.sk))
            queued_events.write_letter(rt, event, "Invalid", mismatch)
        Row.remove_many((misfit.pk, misfit.sk) for misfit in batch)
        if rt.deadline.near:
            return None
    queued_events.removing(event).commit()
    return outcome


def _targets(event: QueuedEvent) -> dict[str, Listed]:
    runs: dict[str, Listed] = payloads.load(event.pk, event.targets)
    return runs


def _in_order(runs: dict[str, Listed], after: str) -> Iterator[tuple[str, str]]:
    """The runs beyond a key, the one that has waited longest first."""
    return iter(sorted((listed[0][1], run_pk) for run_pk, listed in runs.items() if listed[0][1] > after))


def _is_late(rt: Runtime, event: QueuedEvent) -> bool:
    return rt.now() - event.sent_at >= rt.settings.resend_after_ms


def _workflows(rt: Runtime, event: QueuedEvent) -> list[str]:
    if event.only_workflow:
        return [event.only_workflow]
    return [w.name for w in rt.catalog.workflows.values() if event.starts and w.on_event == event.name]
