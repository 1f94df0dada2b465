"""One pass of a workflow function over its journal: finding recorded operations, and adding new ones.

A branch's *frontier* is the first point at which it does something that is not recorded, or has to
wait. Only there is a cancellation raised or time given up, so every replay takes the same path.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from earmark.bookmarks.inbox import Inbox
from earmark.core import bounds, jsontext
from earmark.core.aws import AWS_ERRORS
from earmark.core.catalog import Catalog
from earmark.core.clock import SECOND
from earmark.core.codec import Codec
from earmark.core.codec.encoded import Encoded
from earmark.core.errors import Cancelled, ConfigurationError, Refusal, TooLarge
from earmark.core.runtime import Runtime
from earmark.core.telemetry import log
from earmark.outbox import delivery, items
from earmark.outbox.commands import Command
from earmark.runs import operations, task_tokens, transitions
from earmark.runs.heads import Cancellation, RunState
from earmark.runs.operations import Operation, State
from earmark.storage import payloads
from earmark.storage.rows import Contention, NewerFormat
from earmark.workflows import mistakes
from earmark.workflows.arguments import Arguments
from earmark.workflows.branches import Branch, Scheduler
from earmark.workflows.child_starts import ChildStarts
from earmark.workflows.journal import Journal
from earmark.workflows.kinds import Kind
from earmark.workflows.news import News
from earmark.workflows.outcomes import Aborted, Halt, Interrupted, Restarted, WasCancelled, Yielded
from earmark.workflows.pool import SLOW_MS, Pool
from earmark.workflows.positions import Positions
from earmark.workflows.reporter import Reporter

T = TypeVar("T")

STORAGE_ERRORS = (*AWS_ERRORS, Contention, NewerFormat, payloads.PayloadMissing)
_PLACEHOLDER_TOKEN = f"{task_tokens.PREFIX}dry-run"


class Cancel(Kind):
    """Records the point in a branch at which `Cancelled` was raised, in `arguments_digest`."""

    name = "cancel"


@dataclass
class Site:
    """The place of one operation in the journal."""

    kind: type[Kind]
    name: str
    branch: Branch
    scope: tuple[str, ...]
    identity: str
    """The same on every replay, and after a retry of the run."""
    key: str
    """Where its row is. It differs from `identity` once a retry has set an earlier row aside."""
    occurrence: int = 1
    row: Operation | None = None
    set_aside: Operation | None = None
    """The latest row in this place that a retry has set aside."""
    arguments: Arguments | None = None
    """Those that it is called with now."""
    variant: str = ""
    """Stands for its arguments, if a retry changed them. It then counts as other work."""
    position: int | None = None
    """Set if its place in the order was taken before its row is written."""

    @property
    def scope_label(self) -> str | None:
        return bounds.printable("/".join(self.scope), bounds.NAME_CHARACTERS) or None


class Replay:
    def __init__(self, catalog: Catalog, journal: Journal, rt: Runtime | None, *, after_crash: bool = False):
        """Without a runtime it is a dry run, in which a branch stops where it would first touch the world."""
        self.catalog = catalog
        self.journal = journal
        self.head = journal.head
        self.after_crash = after_crash
        """An earlier invocation may have died in a step."""
        self.positions = Positions(journal)
        self.news = News(journal)
        self.child_starts = ChildStarts(journal)
        self.reporter = Reporter(rt, journal) if rt else None
        self.pool = Pool(lambda: self.rt, self._look_for_news, after_crash=after_crash)
        root = Branch(saw_new_input=not self.head.has_waited, lenders=self.head.inside_of)
        self.scheduler = Scheduler(root, self._wait_for_steps, rt.threads.choose if rt else lambda count: 0)
        self.used_placeholder = False
        """A dry run was asked for a task token, which it cannot make, so arguments may now differ."""
        self.inbox = Inbox(journal.operations.values())
        self.at_limits: dict[str, Any] = {}
        """By a limit's partition, what `admission` keeps about this replay's own steps and holds there."""
        self.event_codecs: dict[str, Codec[Any]] = {}
        self.unread: dict[str, Callable[[], list[Operation]]] = {}
        """By identity, for each step or branch whose answer nobody has had: what a retry would redo of it."""
        self.holds_around: dict[str, tuple[Operation, ...]] = {}
        """By an operation's sort key, the holds that it began inside of. A retry of it takes them again."""
        self.retry_plans = [root.retry_plan]
        self._rt = rt
        self._thread = threading.get_ident()
        self._began_as = (self.head.incarnation, self.head.retries)
        self._bytes = journal.stored_bytes()
        self._working_since_ms: int | None = None
        self._refreshed_at = rt.now() if rt else 0

    @property
    def rt(self) -> Runtime:
        if self._rt is None:
            self.stop_branch()
        return self._rt

    @property
    def dry(self) -> bool:
        return self._rt is None

    @property
    def branch(self) -> Branch:
        """The one that is running. Any `ctx` acts for it."""
        return self.scheduler.current

    @property
    def replaying(self) -> bool:
        return self.positions.is_behind(self.branch) or not self.branch.saw_new_input

    @contextmanager
    def operation(self) -> Iterator[None]:
        """Wraps each call from the workflow. A halt is final, so a `finally` block does nothing durable."""
        scheduler, branch = self.scheduler, self.branch
        self.check_thread()
        if scheduler.halt:
            if isinstance(scheduler.halt.outcome, Restarted):
                self._warn("A call of ctx after ctx.restart, as in a `finally` block, never runs.")
            raise scheduler.halt
        if branch.busy:
            raise ConfigurationError("ctx cannot be used inside a step.")
        branch.busy = True
        try:
            yield
        except Halt as halt:
            scheduler.halt = scheduler.halt or halt
            raise
        except STORAGE_ERRORS as error:
            scheduler.halt = Halt(Aborted(error))
            raise scheduler.halt from None
        finally:
            branch.busy = False

    def check_thread(self) -> None:
        if threading.get_ident() != self._thread:
            raise ConfigurationError(
                "ctx cannot be used inside a step, or from another thread: threads take their turns in "
                "another order on each replay. Use ctx.start, ctx.map or ctx.branch, or move the threads "
                "into a step."
            )

    def site(self, kind: type[Kind], name: str, *, distinct: object = None, counted: bool = True) -> Site:
        """Find an operation by branch, scope, kind, name and occurrence, never by its position alone."""
        branch = self.branch
        series = (branch.scope[branch.outer_scopes :] if counted else (), kind.name, name, distinct)
        branch.occurrences[series] += counted
        identity = jsontext.digest(series, branch.occurrences[series], *filter(None, [branch.path]))
        self.raise_if_cancelled_at(identity)
        if kind.has_effect:
            branch.retry_plan.effect(branch.position)
        return self._locate(
            Site(kind, name, branch, branch.scope, identity, identity, branch.occurrences[series])
        )

    @contextmanager
    def checking_arguments(self, site: Site) -> Iterator[None]:
        """Interrupt the run if the block refuses arguments for an operation that was recorded."""
        try:
            yield
        except (Refusal, TypeError) as error:
            if site.row:
                self.interrupt(site.row, f"is now given arguments that are refused: {error}")
            raise

    def match(self, site: Site, arguments: Arguments) -> None:
        """Check an operation's arguments against the journal."""
        site.arguments = arguments
        while site.row and not self.used_placeholder and (mismatch := arguments.mismatch(site.row)):
            # What was done with a task's old id or token is done again with the new one.
            if site.row.created_at > site.branch.reissued_at:
                self.interrupt(site.row, f"is now called with {mismatch}")
            site.key, site.variant = jsontext.digest(site.key, "again"), arguments.stable_digest
            self._locate(site)

    def payload(self, site: Site, name: str, codec: Codec[Any], value: Any, **others: Any) -> Encoded | None:
        """Check an operation's payload against the journal. Returns it encoded, if the operation is new."""
        with self.checking_arguments(site):
            self.match(site, arguments := Arguments.listed(name, codec, value, **others))
        return None if site.row else codec.encode_valid(arguments.values[name].value)

    def result(self, row: Operation, codec: Codec[T]) -> T:
        try:
            return codec.decode(self.journal.load_encoded(row.result))
        except Refusal as refusal:
            self.interrupt(row, f"has a recorded result that no longer validates. {refusal.detail}")

    def raise_if_cancelled_at(self, point: str) -> None:
        """Raise Cancelled if this is the point at which it was first raised in this branch."""
        branch = self.branch
        record = None if branch.cancelled else self.journal.operations.get(_cancel_key(branch))
        if record and record.arguments_digest == point:
            if not (self.head.cancellation or self.dry):
                raise Halt(Yielded())  # The query read the head before the request, and this row after it.
            self.positions.reach(branch, record.key)
            branch.cancelled, branch.retry_plan.cancelled_at = True, branch.position
            raise Cancelled

    def cancellation_is_due(self) -> bool:
        """Whether this branch has yet to get the run's cancellation."""
        branch = self.branch.runner
        undelivered = not branch.cancelled and _cancel_key(branch) not in self.journal.operations
        return self.head.cancellation is not None and undelivered

    def frontier(self, point: str, *, working: bool = True) -> None:
        """Call before doing anything new, or (not `working`) before waiting."""
        self.refresh_if_stale(working=working)
        if self.cancellation_is_due():
            runner, point = self.branch.host or (self.branch, point)
            with self.scheduler.acting_as(runner):
                self._deliver_cancellation(point)
        if working and not self.has_time():
            self.scheduler.out_of_time = True
            self.stop_branch()
        if working:
            self.begin_work()
            self.branch.saw_new_input = True

    def has_time(self, needed_ms: int = 0) -> bool:
        """Whether to begin more work. A step gets half of the function's timeout, whatever came before it."""
        deadline, since_ms = self.rt.deadline, self._working_since_ms
        # Steps that begin together all come first, or those with the longest timeouts would never overlap.
        if since_ms is None or (needed_ms and deadline.elapsed_ms - since_ms < SLOW_MS):
            # Another invocation would do no better, unless this one is shorter than they usually are.
            whole = (
                deadline.ends_ms - deadline.started_ms
                > self.rt.settings.worker_timeout_seconds * SECOND * 0.9
            )
            return whole or needed_ms <= deadline.remaining_ms
        return deadline.remaining_ms > max(deadline.elapsed_ms, needed_ms)

    def begin_work(self) -> None:
        if self._working_since_ms is None:
            self._working_since_ms = self.rt.deadline.elapsed_ms

    def stop_branch(self) -> NoReturn:
        """Run no more of this branch in this replay. The others go on."""
        while True:
            self.scheduler.block()

    def refresh_if_stale(self, *, working: bool) -> None:
        if self.rt.now() - self._refreshed_at >= SLOW_MS:
            self.refresh(working=working)

    def refresh(self, *, working: bool) -> None:
        """In a slow invocation, notice a cancellation or a rival, and show the run as Executing."""
        head, was = self.head, self.head.cancellation
        if working and head.state is not RunState.EXECUTING:
            transitions.mark_executing(head, self.journal.head_unchanged)
        else:
            head.reload()
        self._refreshed_at = self.rt.now()
        if head.vanished or not head.running or self._began_as != (head.incarnation, head.retries):
            raise Halt(Yielded())
        if head.cancellation is Cancellation.FORCED:
            raise Halt(WasCancelled())
        if head.cancellation is not was:
            self.scheduler.wake_all()

    def draft(self, site: Site, state: State, *, cancellable: bool = True, **fields: Any) -> Operation:
        """The row for a new operation, not yet stored."""
        self.check_new(site)
        if cancellable:
            self.frontier(site.identity)
        return self.row_for(site, state, **fields)

    def check_new(self, site: Site, count: int = 1) -> None:
        """Check that the run may have this many more operations here."""
        old = self.positions.renamed(site.branch, site.kind, site.name, site.scope_label, self.catalog)
        if old and site.key == site.identity:
            advice = "Keep the old name, or guard the change with ctx.patched."
            self.interrupt(old, f"was recorded where the code now has {site.name!r}. {advice}")
        if len(self.journal.operations) + len(self.pool.unfinished) + count > bounds.RUN_OPERATIONS:
            raise TooLarge(
                f"A run has at most {bounds.RUN_OPERATIONS:,} operations. Use ctx.restart or children."
            )
        if self._bytes >= bounds.RUN_BYTES:
            raise TooLarge("A run stores at most 64 MiB. Use ctx.restart or children.")

    def take_position(self, site: Site) -> int:
        """Give an operation its place in its branch's order, if it has none."""
        if site.position is None:
            site.position = site.row.position if site.row else self.positions.take_position(site.branch)
        return site.position

    def row_for(self, site: Site, state: State, **fields: Any) -> Operation:
        now = self._rt.now() if self._rt else 0
        row = Operation(
            self.head.pk,
            operations.sort_key(self._began_as[0], site.key),
            format=2 if site.branch.path else site.kind.format,
            kind=str(site.kind.name),
            name=site.name,
            branch=site.branch.path or None,
            scope=site.scope_label,
            position=self.positions.next_position(site.branch) if site.position is None else site.position,
            state=state,
            created_at=now,
            closed_at=None if state in operations.NOT_CLOSED else now,
            **fields,
        )
        if site.arguments:
            site.arguments.write_to(row)
        return row

    def commit(self, site: Site, row: Operation, commands: Sequence[Command] = ()) -> Operation:
        """Store a new row, and send its commands. The first writer wins, and a loser adopts its row."""
        staged = items.stage(self.rt, row, commands) if commands else []
        marker = row.marker = staged[0].marker if staged else None
        row.create()
        if row.marker == marker:
            delivery.after_commit(self.rt, staged)
        else:
            for item in staged:
                items.remove(item)
        self.adopt(site, row)
        return row

    def adopt(self, site: Site, row: Operation) -> None:
        """Take a row that has just been stored, by this worker or a rival, as the site's."""
        if row.ended_in is not None:
            raise Halt(Yielded())  # The rival is ending the run, so this is no answer for the workflow.
        site.row = row
        self.journal.add(row)
        if site.position is None:
            site.branch.position = max(site.branch.position, row.position)
        if site.arguments and site.arguments.mismatch(row):
            self.interrupt(row, "was recorded by another worker with other arguments.")

    def store(self, row: Operation, value: Any) -> bytes:
        stored = row.store(value)
        self._bytes += payloads.size(stored)
        return stored

    def task_token(self, task_id: str) -> str:
        if self.dry:
            self.used_placeholder = True
            return _PLACEHOLDER_TOKEN
        return task_tokens.issue(self.rt, self.head.tenant, task_id)

    def interrupt(self, row: Operation, problem: str) -> NoReturn:
        raise Halt(Interrupted(bounds.printable(f"The {row.label} {problem}"), row.name))

    def warn_of_direct_call(self, step: str) -> None:
        if not self.branch.busy:
            self._warn(f"The step {step!r} is called without ctx.step, so it runs again on every replay.")

    def _warn(self, problem: str) -> None:
        """Issue a warning, and log it once for each process."""
        message = mistakes.warn(problem)
        if self._rt and message not in (logged := self._rt.cache.setdefault(mistakes.warn, set())):
            logged.add(message)
            log.warning(message, workflow=self.head.workflow)

    def _locate(self, site: Site) -> Site:
        while (row := self.positions.reach(site.branch, site.key)) and row.is_set_aside(self.head.retries):
            site.key, site.set_aside = jsontext.digest(site.key, "again"), row
        site.row = row
        return site

    def _deliver_cancellation(self, point: str) -> NoReturn:
        """Raise Cancelled here once the branch's steps are recorded, so that it undoes nothing under way."""
        branch = self.branch
        while branch.steps_under_way:
            self.scheduler.block()
        site = Site(Cancel, "run", branch, branch.scope, _cancel_key(branch), _cancel_key(branch))
        self.commit(site, self.row_for(site, State.COMPLETED, arguments_digest=point))
        branch.saw_new_input = True
        self.raise_if_cancelled_at(point)
        raise Halt(Yielded())  # A rival worker recorded another point.

    def _wait_for_steps(self) -> bool:
        may_help = self.pool.wait()
        if may_help and self.head.cancellation:  # A branch gets that once its own steps are recorded.
            self.scheduler.wake_all()
        self.scheduler.out_of_time |= not may_help and bool(self.pool.under_way)
        return may_help

    def _look_for_news(self) -> None:
        if not self.scheduler.halt:
            self.refresh(working=True)
            self.news.poll(self.rt)


def _cancel_key(branch: Branch) -> str:
    return jsontext.digest(Cancel.name, branch.path) if branch.path else _ROOT_CANCEL_KEY


_ROOT_CANCEL_KEY = jsontext.digest(Cancel.name)
