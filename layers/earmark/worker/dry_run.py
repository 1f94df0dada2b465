"""Dry runs, which replay a run with no side effect, so that `earmark check` and a test can try a change.

A dry run has *stand-ins* for what it cannot know: a task's token, and what an export has masked. An argument
that depends on one cannot be compared. Most hold its text. If there is a problem all the same, the run is
replayed with two sets of stand-ins, and whatever differs between the two is left uncompared. An export that
has masks has no digests of arguments, so of those only the names are compared.
"""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from earmark.authoring.contexts import context_for
from earmark.core import bounds
from earmark.core.errors import Invalid, Refusal
from earmark.declarations.catalog import Catalog, payload_codec, result_codec
from earmark.history import History
from earmark.lifecycle import snapshots
from earmark.lifecycle.exports import Export, Masks
from earmark.lifecycle.snapshots import RunSnapshot
from earmark.replay import live
from earmark.replay.arguments import Arguments
from earmark.replay.endings import (
    Aborted,
    Ending,
    Faulted,
    Finished,
    Halt,
    Interrupted,
    Restarted,
    Suspended,
    WasCancelled,
    Yielded,
)
from earmark.replay.execution import execute
from earmark.replay.replay import Replay, Site
from earmark.replay.scheduler import Branch
from earmark.runs import entries
from earmark.runs.heads import RunState
from earmark.runs.journal import Operation, State, key_after
from earmark.values import jsontext
from earmark.values.codec import Codec
from earmark.values.codec.encoded import Encoded
from earmark.values.masking import STAND_INS

T = TypeVar("T")

_Source = RunSnapshot | Export | Replay
_ArgumentId = tuple[str, str]
"""An operation's identity, and the name of an argument."""
_OUTPUT: _ArgumentId = ("", "output")
_QUOTED_CHARACTERS = 60
_MASKS_MAY_MATTER = " The export has masked secrets. If the code depends on one, export it with them."
_NO_DIGESTS = "The export has masked secrets, so arguments were not compared. For that, export it with them."


@dataclass(frozen=True, kw_only=True)
class Verdict:
    interruption: str | None = None
    """Why this code would interrupt the run."""
    other_ending: str | None = None
    """How this code ends, if the run has ended in another way."""
    gaps: tuple[str, ...] = ()
    """What could not be followed or compared."""
    ending: Ending


def follow(catalog: Catalog, source: _Source) -> Verdict:
    """Replay a run as far as it is recorded, and read its other values against today's types."""
    first = _DryRun(catalog, source)
    verdict = first.judge()
    if not (first.has_stand_ins and (verdict.interruption or verdict.other_ending)):
        return verdict
    one, other = probes = [_DryRun(catalog, source, stand_ins=which, ignored=None) for which in (0, 1)]
    for probe in probes:
        probe.judge()
    dependent = {place for place, digest in one.seen.items() if other.seen.get(place) != digest}
    return _DryRun(catalog, source, ignored=dependent).judge() if dependent else verdict


class _DryRun(Replay):
    def __init__(
        self,
        catalog: Catalog,
        source: _Source,
        *,
        stand_ins: int = 0,
        ignored: Container[_ArgumentId] | None = (),
    ) -> None:
        """With None, every argument is left uncompared."""
        self._masks: Masks = {}
        history: History
        if isinstance(source, Export):
            history, self._masks = source.history(stand_ins)
        elif isinstance(source, Replay):
            history = _as_known_to(source)
        else:
            history = snapshots.history_of(source)
        self.seen: dict[_ArgumentId, str] = {}
        """Digests of what the code has made, once it has had a stand-in."""
        self.has_stand_ins = bool(self._masks)
        self._stand_in, self._ignored = STAND_INS[stand_ins], ignored
        self._recorded = history.journal.length
        self._branches: dict[str, Branch] = {}
        self._found: list[Site] = []
        self._codecs: dict[str, Codec[Any]] = {}
        """By key, the types that the code has for the operations that it has come to."""
        self._read: set[str] = set()
        self._gaps: dict[str, None] = {}
        """Why the replay could not go on."""
        self._uncompared: dict[str, None] = {}
        """What it let pass on its way."""
        self._stopped_at: str | None = None
        self._unseen: list[Operation] = []
        super().__init__(catalog, history, None, self._when_nothing_is_left)

    def judge(self) -> Verdict:
        workflow = self.catalog.workflows.get(self.head.workflow)
        if workflow and self._is_spoiled("The input", self.history.log.input, workflow.input):
            return Verdict(gaps=tuple(self._gaps), ending=Suspended())
        ending = execute(self, context_for)
        if isinstance(ending, Aborted):
            raise ending.error
        advice = _MASKS_MAY_MATTER if self._masks else ""
        if isinstance(ending, Interrupted):
            return Verdict(interruption=ending.message + advice, ending=ending)
        has_ended = isinstance(ending, Finished | Faulted | Restarted | WasCancelled)
        if isinstance(ending, Yielded):
            self._gaps["A redo of it is under way."] = None
        if not has_ended:
            self._note_where_it_stopped()
            if misfit := next(self._misfits(), None):
                return Verdict(interruption=misfit, ending=ending)
        other = self._other_ending(ending) if has_ended else None
        gaps = (*self._gaps, *self._uncompared)
        return Verdict(other_ending=other and other + advice, gaps=gaps, ending=ending)

    @property
    def replaying(self) -> bool:
        return super().replaying or not self.head.running

    def stand_in(self) -> str:
        self.has_stand_ins = True
        return self._stand_in

    def new_branch(self, path: str, **inherited: Any) -> Branch:
        self._branches[path] = super().new_branch(path, **inherited)
        return self._branches[path]

    def find(self, site: Site, *, optional: bool = False) -> Site:
        self._found.append(site)
        return super().find(site, optional=optional)

    def match(self, site: Site, make: Callable[[], Arguments]) -> Arguments:
        def comparable() -> Arguments:
            arguments = make()
            given = arguments.given.items() if self.has_stand_ins else ()
            uncompared = {
                name for name, (data, _) in given if self._is_uncomparable((site.identity, name), data)
            }
            arguments.uncompared = uncompared | (self._without_digests(site) & arguments.given.keys())
            return arguments

        # Only the journal can say that a retry did this again with a task's new id or token.
        while (
            self.has_stand_ins
            and site.operation
            and site.operation.opening.at <= site.branch.reissued_at
            and key_after(site.key) in self.journal.operations
        ):
            site.key = key_after(site.key)
            self.find(site)
        arguments = super().match(site, comparable)
        is_unrecorded = self._masks and site.operation and site.operation.opening.arguments is None
        if self._without_digests(site) or (is_unrecorded and arguments.given):
            self._uncompared[_NO_DIGESTS] = None
        elif (
            site.operation
            and arguments.uncompared
            and (names := arguments.differing(site.operation)) is not None
        ):
            which = ", ".join(map(repr, names)) or "arguments"
            self._note_stand_in(f"The {site.operation.opening.tag} {site.name!r} is given {which}")
        return arguments

    def _without_digests(self, site: Site) -> set[str]:
        recorded = site.operation and site.operation.opening.arguments
        return (
            {name for name, found in recorded.items() if not found} if isinstance(recorded, dict) else set()
        )

    def result(self, operation: Operation, codec: Codec[T]) -> T:
        self._read.add(operation.key)
        assert operation.outcome
        if self._is_spoiled(f"The result of the {operation.label}", operation.outcome.value, codec):
            self._stop()
        return super().result(operation, codec)

    def stop_branch(self) -> NoReturn:
        if self.branch.is_task:
            self._stop()
        super().stop_branch()

    def _when_blocked(self) -> None:
        self._note_found()
        super()._when_blocked()

    def _when_nothing_is_left(self, _: Replay) -> None:
        try:
            live.go_on(self)
        except Halt:
            self._stop()

    def _stop(self) -> NoReturn:
        """The halt ends every branch, so what lies ahead of them is noted first."""
        self._note_found()
        self._unseen = self._not_come_to()
        raise Halt(Suspended())

    def _note_found(self) -> None:
        for site in self._found:
            if future := self.futures.get(site.key):
                self._codecs[site.key] = future.codec
            is_new = site.operation is None or site.operation.position >= self._recorded
            if is_new and (future or site.kind in (entries.Now, entries.Uuid, entries.Link)):
                self._stopped_at = self._stopped_at or f"{site.kind.tag} {site.name!r}"
        self._found.clear()

    def _not_come_to(self) -> list[Operation]:
        """The recorded operations that lie ahead of a branch. Those behind it, the code has dropped."""
        furthest: dict[Branch, int] = {}
        unreached = []
        for operation in self.journal.operations.values():
            if operation.superseded or not operation.opening.marks_progress:
                continue
            path, original = operation.opening.branch, operation.original
            while path not in self._branches:
                path = path.rpartition("/")[0]
            branch = self._branches[path]
            if operation.key in self.coverage.unreached:
                unreached += [] if branch.ended else [(operation, branch)]
            elif original.position < self._recorded and not original.opening.inserted:
                furthest[branch] = max(furthest.get(branch, -1), original.position)
        return [each for each, branch in unreached if each.original.position > furthest.get(branch, -1)]

    def _note_where_it_stopped(self) -> None:
        at = f"the {self._stopped_at}, which the run has not recorded" if self._stopped_at else "a wait"
        if self._unseen:
            self._gaps[f"The replay stops at {at}. The calls after it were not compared."] = None
        elif self.head.state in (RunState.FINISHED, RunState.FAULTED) and not self._gaps:
            self._gaps[f"The replay stops at {at}. Its end was not compared."] = None

    def _misfits(self) -> Iterator[str]:
        """The recorded results that the code has yet to read, and could not."""
        ahead = {each.key for each in self._unseen}
        for key, operation in self.journal.operations.items():
            is_dropped = operation.superseded or (key in self.coverage.unreached and key not in ahead)
            row, outcome = self.history.bookmarks.get(key), operation.outcome
            if is_dropped or key in self._read or not (codec := self._codec_of(operation)):
                continue
            if outcome and outcome.state == State.COMPLETED:
                stored = outcome.value
            elif not outcome and row and row.state is State.COMPLETED and not row.typed:
                stored = row.result
            else:
                continue
            if not self._is_spoiled(f"The result of the {operation.label}", stored, codec):
                try:
                    codec.decode(self.history.load(stored))
                except Refusal as refusal:
                    problem = f"has a recorded result that no longer validates. {refusal.detail}"
                    yield bounds.printable(f"The {operation.label} {problem}")

    def _codec_of(self, operation: Operation) -> Codec[Any] | None:
        """Only the code that waits for an event has its type."""
        catalog, name = self.catalog, operation.opening.name
        match operation.opening:
            case entries.Step() if name in catalog.steps:
                return catalog.steps[name].output
            case entries.Task() if kind := catalog.task_kind(name):
                return result_codec(kind)
            case entries.Child() if name in catalog.workflows:
                return catalog.workflows[name].output
            case entries.Request() if name in catalog.requests:
                return payload_codec(catalog.requests[name])
            case entries.Event():
                return self._codecs.get(operation.key)
        return None

    def _is_spoiled(self, what: str, stored: bytes | None, codec: Codec[Any]) -> bool:
        """Whether a value's type refuses it for its masks alone. That is noted."""
        if stored not in self._masks:
            return False
        try:
            codec.decode(self.history.load(stored))
        except Invalid as refusal:
            locations = [set(map(str, mistake["location"])) for mistake in refusal.errors]
            fields = self._masks[stored]
            if fields is None or (locations and all(not each or each & fields for each in locations)):
                self._gaps[f"{what} does not validate with its secrets masked. {refusal.detail}"] = None
                return True
        return False

    def _other_ending(self, ending: Ending) -> str | None:
        """A cancellation may have cut the run short anywhere, so its end says nothing about the code."""
        head, load = self.head, self.history.load
        if head.state not in (RunState.FINISHED, RunState.FAULTED):
            return None
        error = load(head.error).json if head.state is RunState.FAULTED else None
        if isinstance(ending, Finished) and not error:
            return self._other_output(load(head.output), ending.output)
        if isinstance(ending, Faulted) and error:
            same_source = error.get("operationId") in (None, ending.error.get("operationId"))
            if same_source and error["type"] == ending.error["type"]:
                return None
        then = f"failed with {error['type']}: {error['message']}" if error else "finished"
        now = {Finished: "finishes", Restarted: "restarts", WasCancelled: "is cancelled"}.get(type(ending))
        if isinstance(ending, Faulted):
            now = f"fails with {ending.error['type']}: {ending.error['message']}"
        return bounds.printable(f"The run {then.rstrip('.')}. With this code it {(now or '').rstrip('.')}.")

    def _other_output(self, recorded: Encoded, output: Encoded) -> str | None:
        """They are compared as people see them, and then as values, in which a set has no order."""
        is_uncomparable = self.has_stand_ins and self._is_uncomparable(_OUTPUT, output.shown)
        if jsontext.digest(recorded.json) == jsontext.digest(output.json):
            return None
        codec = self.catalog.workflows[self.head.workflow].output
        with suppress(Exception):  # The type may have changed, or its values may have no `==`.
            if codec.decode(Encoded(recorded.json)) == codec.decode(Encoded(output.json)):
                return None
        if is_uncomparable:
            self._note_stand_in("The workflow returns an output")
            return None
        path, then, now = _difference(recorded.shown, output.shown)
        at = f" at {'.'.join(path)}" if path else ""
        return bounds.printable(f"The run returned {then}{at}, and this code returns {now}.")

    def _is_uncomparable(self, argument: _ArgumentId, data: Any) -> bool:
        self.seen[argument] = jsontext.digest(data)
        return self._ignored is None or argument in self._ignored or self._stand_in in repr(data)

    def _note_stand_in(self, what: str) -> None:
        source = "a masked secret or a task's token" if self._masks else "a task's token"
        self._uncompared[f"{what}, made from {source}. That was not compared."] = None


def _as_known_to(replay: Replay) -> History:
    """The run as it is stored, and the attempts that a replay under way has yet to record."""
    history = History.read(replay.head.pk, with_settled=replay.after_crash)
    if history is None or history.head.append_id != replay.head.append_id or replay.history.log.is_lost:
        raise Halt(Yielded())
    history.values = replay.history.values
    for entry in replay.writer.unwritten_attempts:
        history.journal.add(entry)
    return history


def _difference(then: Any, now: Any) -> tuple[list[str], str, str]:
    """The path to the first part in which two JSON values differ, and that part of each in words."""
    path: list[str] = []
    while type(then) is type(now) and isinstance(then, dict | list):
        old, new = (each if isinstance(each, dict) else dict(enumerate(each)) for each in (then, now))
        key = next((key for key in old | new if old.get(key, ...) != new.get(key, ...)), None)
        if key is None:
            break
        path, then, now = [*path, str(key)], old.get(key, ...), new.get(key, ...)
    return path, _quoted(then), _quoted(now)


def _quoted(data: Any) -> str:
    return "nothing" if data is ... else bounds.printable(jsontext.dump(data).decode(), _QUOTED_CHARACTERS)
