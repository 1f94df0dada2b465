"""One pass of a workflow function over its journal: finding recorded operations, and opening new ones."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from types import TracebackType
from typing import Any, NoReturn, TypeVar

from earmark.core import bounds
from earmark.core.errors import Cancelled, ConfigurationError, Refusal, TooLarge
from earmark.declarations.catalog import Catalog
from earmark.history import History
from earmark.replay import compensations, mistakes
from earmark.replay.arguments import Arguments
from earmark.replay.attempts.pool import Pool
from earmark.replay.changed_code import Coverage
from earmark.replay.endings import Aborted, Ending, Halt, Interrupted, Restarted, Suspended
from earmark.replay.order import Order
from earmark.replay.reporter import Reporter
from earmark.replay.scheduler import Branch, Scheduler
from earmark.replay.waits import Waits
from earmark.replay.writer import Writer
from earmark.runs import entries
from earmark.runs.entries import Closed, Opening
from earmark.runs.journal import Operation, State, key_after
from earmark.runtime import Runtime
from earmark.storage import payloads
from earmark.storage.rows import FAILED_CALL, NewerFormat
from earmark.telemetry import log
from earmark.values import jsontext
from earmark.values.codec import Codec

T = TypeVar("T")

STORAGE_ERRORS = (*FAILED_CALL, NewerFormat, payloads.PayloadMissing)


class Site:
    """Where in the code an operation is called, and what the journal has there."""

    operation: Operation | None = None
    superseded: Operation | None = None
    """The latest operation here that a retry has done away with."""
    arguments: Arguments | None = None
    variant = ""
    """Makes it other work: it stands for what a redo replaced, or for arguments that a retry changed."""

    def __init__(self, kind: type[Opening], name: str, branch: Branch, identity: str, occurrence: int):
        self.kind, self.name, self.branch, self.occurrence = kind, name, branch, occurrence
        self.identity = self.key = identity
        """`identity` is the same on every replay, and after a retry. `key` is the latest operation's."""
        self.path, self.scope, self.point = branch.item or (branch.path, branch.scope, identity)

    @property
    def scope_label(self) -> str | None:
        return bounds.printable("/".join(self.scope), bounds.NAME_CHARACTERS) if self.scope else None


class Replay:
    """`with replay:` wraps the workflow's calls. A halt is final, so `finally` does nothing durable."""

    def __init__(
        self,
        catalog: Catalog,
        history: History,
        rt: Runtime | None,
        go_on: Callable[["Replay"], None],
        *,
        after_crash: bool = False,
    ) -> None:
        """`go_on` is called when the journal has no outcome to give. Without a runtime it is a dry run."""
        self.catalog, self.history, self.rt, self.after_crash = catalog, history, rt, after_crash
        self.head, self.journal = history.head, history.journal
        self.order = Order(self.journal)
        self.writer = Writer(history)
        self.coverage = Coverage(history, catalog, self.writer)
        self.redoing = self.coverage.redoing
        self.waits = Waits(history, rt.deadline.started_ms if rt else 0)
        self.pool = Pool(self.writer, after_crash=after_crash)
        self.reporter = Reporter(rt, history) if rt else None
        self.scheduler = Scheduler(self.new_branch("", lenders=self.head.inside_of), self._when_blocked)
        self.futures: dict[str, Any] = {}
        """By key, those that are open."""
        self.requests: dict[str, Any] = {}
        """By key, the waits for requests. One that has closed unread can still be cancelled."""
        self.unread: dict[str, Callable[[], list[Operation]]] = {}
        """By identity, for each step or branch whose answer nobody has had: what a retry would redo of it."""
        self.memory: dict[Any, Any] = {}
        """What the modules of the operations keep for the length of the replay."""
        self.look_ahead: Callable[[], Ending | None] | None = None
        """Gives the end of a dry run of the same code."""
        self._go_on = go_on
        self._on_closing: dict[str, list[Callable[[], None]]] = {}
        self._thread = threading.get_ident()
        self._given: set[str] = set()
        self._given_bytes = 0
        """The size of the results that the workflow has been given, all of which it may still hold."""

    @property
    def branch(self) -> Branch:
        """The one that is running. Any `ctx` acts for it."""
        return self.scheduler.current

    @property
    def replaying(self) -> bool:
        """Whether an earlier wake got past this point."""
        return self.order.is_replaying or bool(self.branch.ahead)

    def now(self) -> int:
        return self.rt.now() if self.rt else 0

    def __enter__(self) -> None:
        self.check_thread()
        halt, branch = self.scheduler.halt, self.scheduler.current
        if halt:
            if isinstance(halt.ending, Restarted):
                self.warn("A call of ctx after ctx.restart, as in a `finally` block, never runs.")
            raise halt
        if branch.busy:
            raise ConfigurationError("ctx cannot be used inside a step.")
        branch.busy = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        scheduler = self.scheduler
        scheduler.current.busy = False
        if isinstance(error, Halt):
            scheduler.halt = scheduler.halt or error
        elif isinstance(error, STORAGE_ERRORS):
            scheduler.halt = Halt(Aborted(error))
            raise scheduler.halt from None

    def check_thread(self) -> None:
        if threading.get_ident() != self._thread:
            raise ConfigurationError(
                "ctx cannot be used inside a step, or from another thread: threads take their turns in "
                "another order on each replay. Use ctx.start, ctx.map, ctx.branch or an async workflow, or "
                "move the threads into a step."
            )

    def new_branch(self, path: str, **inherited: Any) -> Branch:
        branch = Branch(path, ahead=self.coverage.ahead_of(path), **inherited)
        if self.head.cancellation:
            branch.cancellation = self._cancellation_site(branch).operation
        return branch

    def site(
        self,
        kind: type[Opening],
        name: str,
        *,
        distinct: object = None,
        counted: bool = True,
        optional: bool = False,
    ) -> Site:
        """Find an operation by branch, scope, kind, name and occurrence, never by its position alone.

        An `optional` one is not always opened, so to find none does not show that the code is new.
        """
        branch = self.scheduler.current
        series = (branch.scope[branch.outer_scopes :] if counted else (), kind.tag, name, distinct)
        if branch.item:
            occurrence, identity = 1, jsontext.digest(((), *series[1:]), 1, branch.item.path)
        else:
            occurrence = branch.occurrences[series] = branch.occurrences.get(series, 0) + counted
            identity = jsontext.digest(series, occurrence, *((branch.path,) if branch.path else ()))
        self.stop_if_cancelled_at(identity)
        if kind.has_effect and (causes := branch.retry_plan.note_effect(branch.position)):
            compensations.tell_children(self.history, self.writer, causes)
        return self.find(Site(kind, name, branch, identity, occurrence), optional=optional)

    def find(self, site: Site, *, optional: bool = False) -> Site:
        """Come to the operation that has the site's key, or to the one that has taken its place."""
        operation = self.latest(site).operation
        if site.branch.holds and not issubclass(site.kind, entries.Value | entries.Fork | entries.BranchEnd):
            for ensure_held in site.branch.holds:
                ensure_held(site, operation is None and not optional)
        if operation:
            self.coverage.reach(site.branch, operation)
        return site

    def latest(self, site: Site) -> Site:
        while (operation := self.journal.operations.get(site.key)) and operation.superseded:
            site.key, site.superseded = key_after(site.key), operation
            site.variant = operation.key if operation.redone else site.variant
        site.operation = operation
        return site

    def match(self, site: Site, make: Callable[[], Arguments]) -> Arguments:
        """Check an operation's arguments against their types, and against the journal."""
        try:
            site.arguments = arguments = make()
        except (Refusal, TypeError) as error:
            if site.operation:
                self.interrupt(site.operation, f"is now given arguments that are refused: {error}")
            raise
        while site.operation and (how := arguments.mismatch(site.operation)):
            if self.redoing.lets_stand(site.operation):
                break
            if self.redoing.covers(site.operation) and key_after(site.key) not in self.journal.operations:
                self.redoing.replace(site.operation, how)
            # What was done with a task's old id or token is done again with the new one.
            elif site.operation.opening.at <= site.branch.reissued_at:
                site.key, site.variant = key_after(site.key), arguments.digest
            else:
                self.interrupt(site.operation, f"is now called with {how}")
            self.find(site)
        if site.superseded and not site.operation:
            self._match_retried(site, site.superseded, arguments)
        return arguments

    def _match_retried(self, site: Site, failed: Operation, arguments: Arguments) -> None:
        """A redo has changed what a retry would go on with. A step may keep its key; a child cannot."""
        if not failed.redone and self.redoing.covers(failed) and (how := arguments.mismatch(failed)):
            goes_on = isinstance(failed.opening, entries.Child) and failed.ended_as(State.FAILED)
            if goes_on or self.redoing.is_named(failed):
                self.redoing.replace(failed, how)
                site.variant = failed.key

    def open(self, site: Site, value: Any = None, *, cancellable: bool = True, **fields: Any) -> Operation:
        """Record a new operation. `value` gives what its entry stores, if anything."""
        branch = site.branch
        if branch.doomed and not (site.superseded and site.superseded.redone):
            self.stop_branch()
        self.check_new(site)
        if cancellable and not branch.ahead:
            self.stop_if_cancellation_is_due(site.point)
        if self.rt and self.writer.is_full:
            self.writer.flush(self.rt)
        opening = site.kind(
            site.key,
            self.now(),
            value and self.store(value()),
            site.name,
            site.arguments and site.arguments.recorded,
            site.path,
            site.scope_label,
            site.occurrence,
            self.replaying,
            **fields,
        )
        self.writer.record(opening, urgent=opening.is_instant and not isinstance(opening, entries.Fork))
        site.operation = self.journal.operations[site.key]
        self.coverage.reach(branch, site.operation)
        return site.operation

    def check_new(self, site: Site, count: int = 1) -> None:
        """Check that the run may have this many more operations here."""
        if site.key == site.identity:
            self.coverage.check_not_renamed(site.branch, site.kind, site.name, site.scope_label)
            if not site.branch.cancelled:
                self.redoing.check_may_add(site.kind, site.name)
        if len(self.journal.operations) - self.journal.forks + count > bounds.RUN_OPERATIONS:
            raise TooLarge(
                f"A run has at most {bounds.RUN_OPERATIONS:,} operations. Use ctx.restart or children."
            )
        if self.history.held_bytes >= bounds.RUN_BYTES:
            raise TooLarge("A run holds at most 128 MiB. Use ctx.restart or children.")

    def check_what_follows(self) -> None:
        """Call it before an effect that cannot wait for the replay to come to the end of the journal.

        Code that is interrupted further on must have done nothing, so that a rollback finds the run whole.
        """
        if self.look_ahead and (self.replaying or self.coverage.has_unreached_calls):
            look_ahead, self.look_ahead = self.look_ahead, None
            if isinstance(ending := look_ahead(), Interrupted):
                raise Halt(ending)

    def close(self, outcome: Closed, *, urgent: bool = True) -> None:
        """Record an outcome. The workflow is given it in its turn."""
        operation = self.journal.operations[outcome.key]
        if isinstance(operation.opening, entries.Step):
            outcome.after = self.order.predecessor_of(operation)
        self.writer.record(outcome, urgent=urgent)
        self.order.note_turn(operation)
        for then in self._on_closing.pop(outcome.key, ()):
            then()

    def once_closed(self, operations: Sequence[Operation], then: Callable[[], None]) -> None:
        """Call `then` as soon as they all have outcomes, whether or not the workflow has been given them."""
        if waited := next((operation for operation in operations if not operation.closed), None):
            self._on_closing.setdefault(waited.key, []).append(partial(self.once_closed, operations, then))
        else:
            then()

    def store(self, value: Any) -> bytes:
        return self.history.store(value) if self.rt else payloads.inline(value)

    def result(self, operation: Operation, codec: Codec[T]) -> T:
        """What was opened below the run's limit may close above it. That is recorded, and never loaded."""
        assert operation.outcome
        if operation.outcome.value and operation.key not in self._given:
            if self._given_bytes >= bounds.RUN_BYTES:
                raise TooLarge(
                    f"The result of the {operation.label} cannot be read: a run holds at most 128 MiB. "
                    "Use ctx.restart or children."
                )
            self._given.add(operation.key)
            self._given_bytes += payloads.size(operation.outcome.value)
        try:
            return codec.decode(self.history.result_of(operation))
        except Refusal as refusal:
            self.interrupt(operation, f"has a recorded result that no longer validates. {refusal.detail}")

    def block(self, point: str | None) -> None:
        """Wait to be woken. The run's cancellation may be raised at `point`, and with None not at all."""
        branch = self.scheduler.current
        branch.point = point
        if point and self.is_cancelled_at(point):
            self._expect_cancellation(branch)
        try:
            self.scheduler.block()
        finally:
            branch.point = None
        if branch.cancellation and branch.cancellation_has_come and not branch.cancelled:
            self.coverage.reach(branch, branch.cancellation)
            branch.cancelled, branch.retry_plan.cancelled_at = True, branch.position
            raise Cancelled

    def is_cancelled_at(self, point: str) -> bool:
        """Whether the journal says that `Cancelled` is raised in this branch there."""
        branch = self.scheduler.current
        opening = branch.cancellation and branch.cancellation.opening
        return isinstance(opening, entries.Cancellation) and opening.point == point and not branch.cancelled

    def stop_if_cancelled_at(self, point: str) -> None:
        branch = self.scheduler.current
        while branch.cancellation and not branch.is_task and self.is_cancelled_at(point):
            self.block(point)

    def stop_if_cancellation_is_due(self, point: str) -> None:
        """Do nothing more here if this branch has yet to get the run's cancellation. A task first awaits."""
        branch = self.scheduler.current
        if self.head.cancellation and not (branch.cancelled or branch.cancellation or branch.is_task):
            while True:
                self.block(point)

    def cancel_a_branch(self, *, anew: bool = False) -> bool:
        """Give the run's cancellation to the youngest branch that can have it now, if there is one.

        Its attempts are recorded first, so that it undoes nothing that is under way. With `anew`, a branch
        gets it also if the code no longer comes to the point at which it did before. An inserted step goes
        first, or the branch would get it short of the code that undoes what it has done.
        """
        if not (self.head.cancellation and self.order.is_caught_up) or self.pool.holds_back():
            return False
        for branch in (*reversed(self.scheduler.branches), self.scheduler.root):
            is_busy = self.pool.under_way if branch.is_task else branch.attempts_under_way
            if (
                branch.point is None
                or is_busy
                or branch.ended
                or branch.cancelled
                or (branch.cancellation and not anew)
            ):
                continue
            if branch.cancellation:
                self.writer.record(entries.Superseded("", keys=[branch.cancellation.key]))
            key, now = self._cancellation_site(branch).key, self.now()
            opening = entries.Cancellation(key, now, name="run", branch=branch.path, point=branch.point or "")
            self.writer.record(opening)
            branch.cancellation = self.journal.operations[key]
            self._expect_cancellation(branch)
            self.close(Closed(key, now))
            return True
        return False

    def stop_branch(self) -> NoReturn:
        """Run no more of this branch in this replay. The others go on, unless they are tasks."""
        if self.branch.is_task:
            raise Halt(Suspended())
        while True:
            self.block(None)

    def live(self) -> Runtime:
        """For what a dry run cannot do. The branch stops there."""
        if self.rt is None:
            self.stop_branch()
        return self.rt

    def stand_in(self) -> str:
        """Text for what a dry run cannot make, and can go on without."""
        raise NotImplementedError

    def interrupt(self, operation: Operation, problem: str) -> NoReturn:
        self.interrupt_with(f"The {operation.label} {problem}", operation.opening.name)

    def interrupt_with(self, message: str, name: str) -> NoReturn:
        raise Halt(Interrupted(bounds.printable(message), name))

    def warn_of_direct_call(self, step: str) -> None:
        if not self.branch.busy:
            self.warn(f"The step {step!r} is called without ctx.step, so it runs again on every replay.")

    def warn(self, problem: str, at: tuple[str, int] | None = None) -> None:
        """Issue a warning, and log it once for each process. `at` is a file and a line."""
        message = mistakes.warn_at(problem, *at) if at else mistakes.warn(problem)
        if self.rt and message not in (logged := self.rt.cache.setdefault(mistakes.warn, set())):
            logged.add(message)
            log.warning(message, workflow=self.head.workflow)

    def _when_blocked(self) -> None:
        if not self.order.deliver(held_before=self.pool.holds_back() if self.rt else 0):
            if self.order.is_caught_up:
                self.redoing.end_if_through(self.coverage.has_more_ahead)
                self.journal.seen = self.journal.length
            self._go_on(self)

    def _cancellation_site(self, branch: Branch) -> Site:
        identity = jsontext.digest(entries.Cancellation.tag, *((branch.path,) if branch.path else ()))
        return self.latest(Site(entries.Cancellation, "run", branch, identity, 1))

    def _expect_cancellation(self, branch: Branch) -> None:
        def arrive() -> None:
            branch.cancellation_has_come = True
            self.scheduler.wake(branch)

        assert branch.cancellation
        self.order.expect(branch.cancellation, arrive)
