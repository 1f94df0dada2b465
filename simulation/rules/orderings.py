"""The orderings that docs/architecture.md numbers."""

from simulation.rules.mutation import Mutation, before

MUTATIONS = (
    Mutation(
        "1a",
        "A closed bookmark is made due by a second write",
        "rivals",
        "bookmarks/closing.py",
        {"closed + needs_wake(rt, bookmark)": "closed + due.never()"}
        | before(
            "    if due.lane_of(bookmark) == Lane.RESUME and not by_worker:\n",
            "    bookmark.amend(needs_wake(rt, bookmark), bookmark.unchanged)",
        ),
    ),
    Mutation(
        "1b",
        "The worker clears `due` before the replay",
        "rivals",
        "workflows/worker.py",
        before("    try:\n        _advance(", "    [due.clear(row) for row in replay.journal.needs]"),
    ),
    Mutation(
        "2a",
        "A caller past the deadline is answered from the clock",
        "rivals",
        "bookmarks/tasks.py",
        before(
            "    if closing.answer(rt, task, state,",
            "    if task.overdue(rt.now()):\n        raise Gone('Too late.')",
        ),
    ),
    Mutation(
        "2b",
        "A bookmark that was not read is closed whatever its state",
        "rivals",
        "bookmarks/closing.py",
        {"condition & as_guessed & readable": "as_guessed & readable"},
    ),
    Mutation(
        "3a",
        "A worker suspends a run without checking that it is still running",
        "racing",
        "runs/transitions.py",
        {"actions, head.still_current & as_read, along)": "actions, Head.pk.exists(), along)"},
    ),
    Mutation(
        "3b",
        "The head's `due` is cleared whatever its version",
        "fanning_out",
        "runs/transitions.py",
        {"actions, head.still_current & as_read, along)": "actions, head.still_current, along)"},
    ),
    Mutation(
        "4a",
        "Every attempt to stage a command uses one marker",
        "rivals",
        "outbox/items.py",
        {"marker = rt.new_id()": "marker = owner.key + str(on_cancel)"},
    ),
    Mutation(
        "4b",
        "An item whose owner is missing is an orphan at once",
        "restarting",
        "outbox/items.py",
        {"return CommitStatus.UNDECIDED": "return CommitStatus.ORPHAN"},
    ),
    Mutation(
        "4c",
        "A replay does not look for a child whose start was left unmade",
        "fanning_out",
        "workflows/child_starts.py",
        {"if self._label(len(self._found)) == self._recorded:": "if True:"},
    ),
    Mutation(
        "4d",
        "A child's start that fails gets no item",
        "fanning_out",
        "outbox/delivery.py",
        {"_record_failure(rt, items.committed_by(rt, owner, command), _explained(error))": "pass"},
    ),
    Mutation(
        "5a",
        "An item is deleted before its dead letter is written",
        "restarting",
        "outbox/delivery.py",
        before("    dead_letters.create(", "    items.remove(item)"),
    ),
    Mutation(
        "5b",
        "A replayed dead letter needs a marker",
        "restarting",
        "outbox/redrive.py",
        before(
            "            _record_replay(rt, letter, Transaction().create(item))",
            "            item.owner_sk = 'op/gone/gone'",
        ),
    ),
    Mutation(
        "6a",
        "A wait takes a kept event, and the event is removed by a second write",
        "broadcasting",
        "bookmarks/inbox.py",
        {
            "offers.taking(rt, event, transaction, wait.pk).commit()": (
                "transaction.commit() and offers.taking(rt, event, type(transaction)(), wait.pk).commit()"
            )
        },
    ),
    Mutation(
        "6b",
        "A new wait looks for events before it enters the mailbox",
        "broadcasting",
        "bookmarks/inbox.py",
        {
            "            mailboxes.enter(wait)\n": "",
            "        if ended := ": "        mailboxes.enter(wait)\n        if ended := ",
        },
    ),
    Mutation(
        "6c",
        "A transaction is tried again under a new token",
        "signalling",
        "storage/rows.py",
        {", client_request_token=token)": ")"},
    ),
    Mutation(
        "6d",
        "A wait times out while an event awaits its verdict",
        "judging",
        "bookmarks/timers.py",
        {
            "matching.match_before_timeout(rt, bookmark)": (
                "bookmark.amend([Operation.offered.remove()], bookmark.unchanged)"
            )
        },
    ),
    Mutation(
        "6e",
        "An event is concluded before every run has given its verdict",
        "judging",
        "bookmarks/offers.py",
        before("    return any(True for _ in Claim.partition(", "    return False"),
    ),
    Mutation(
        "6f",
        "An event passes by a run whose only wait has an offer",
        "judging",
        "bookmarks/targets.py",
        {"if is_open(wait) and event.suits(wait):": "if is_open(wait) and wait.offered in (None, event.sk):"},
    ),
    Mutation(
        "6g",
        "An offer takes a wait's due time from its deadline",
        "judging",
        "bookmarks/offers.py",
        {
            "first and wait.deadline is None and": "first and",
            "    if wait.deadline is not None:": "    if False:",
        },
    ),
    Mutation(
        "6h",
        "A misfit is dropped without a dead letter",
        "judging",
        "bookmarks/offers.py",
        {
            'elif queued_events.reject(rt, event, "Invalid", detail):': (
                "elif queued_events.removing(event).commit():"
            )
        },
    ),
    Mutation(
        "6i",
        "The worker takes an event whatever its type",
        "judging",
        "bookmarks/inbox.py",
        {"if codec.annotation is Any else": "if True else"},
    ),
    Mutation(
        "7a",
        "Cancelling a child is tried once",
        "fanning_out",
        "workflows/ending.py",
        before("        delivery.after_commit(rt, staged)", "        items.remove(staged[0])"),
    ),
    Mutation(
        "7b",
        "Cancelling a child that does not exist yet does nothing",
        "fanning_out",
        "outbox/execution.py",
        before("        placeholder = transitions.Start(", "        return"),
    ),
    Mutation(
        "8a",
        "`first` and `wait` do not record their answer",
        "racing",
        "workflows/joining.py",
        {"return replay.commit(site, row)": "return row"},
    ),
    Mutation(
        "8b",
        "Only the replay that records the answer closes the losers",
        "racing",
        "workflows/operations/race.py",
        before("    if (row := site.row) is None:", "    fresh = site.row is None")
        | {"if kind is First else []": "if kind is First and fresh else []"},
    ),
    Mutation(
        "9",
        "Every run has the same incarnation id",
        "reusing_an_id",
        "runs/transitions.py",
        {"nonce = rt.new_id(heads.NONCE_CHARACTERS)": "nonce = '0' * heads.NONCE_CHARACTERS"},
    ),
    Mutation(
        "10a",
        "A purge does not deliver committed commands",
        "restarting",
        "workflows/purge.py",
        {"    if not _deliver(rt,": "    if False and not _deliver(rt,"},
    ),
    Mutation(
        "10b",
        "A purge does not wait for live workers",
        "racing",
        "workflows/purge.py",
        {"self.last_write_at + rt.settings.writer_lifetime_ms": "0"},
    ),
    Mutation(
        "10c",
        "A purge deletes the head first",
        "rivals",
        "workflows/purge.py",
        before("    while batch:", "    _remove_head(rt, head)"),
    ),
    Mutation(
        "10d",
        "A purge leaves no tombstone for a late start",
        "fanning_out",
        "runs/transitions.py",
        {"    if not head.derived:": "    if True:"},
    ),
    Mutation(
        "10e",
        "A run that can be retried is purged without being hidden",
        "failing",
        "workflows/purge.py",
        {" and not head.retryable": ""},
    ),
    Mutation(
        "11a",
        "A failure's commands are stored after the head",
        "failing",
        "runs/transitions.py",
        {
            "transaction.create(row)": "pass",
            "won = transaction.commit()": "won = transaction.commit(); [row.put() for row in along if won]",
        },
    ),
    Mutation(
        "11b",
        "A failure's commands are stored before the head",
        "failing",
        "runs/transitions.py",
        {"transaction.create(row)": "row.put()"},
    ),
    Mutation(
        "11c",
        "A run that a handler's event started starts a handler",
        "failing",
        "bookmarks/matching.py",
        {"from_handler=event.from_handler,": ""},
    ),
    Mutation(
        "11d",
        "A child does not know that its parent has its fault",
        "failing",
        "workflows/ending.py",
        {", fault_mark=head.fault_mark)": ")"},
    ),
)
