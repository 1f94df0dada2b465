"""What a program must give, worked out one node after another, with no journal and nothing overlapping.

Each node begins in a round and ends in one. A retried fault and a bad deploy leave no trace here: the run
must come out as if they had not happened.
"""

import heapq
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from unittest.mock import ANY

CANCELLED = "(cancelled)"


class Ambiguous(Exception):
    """Two things happen in one round, and the outcome depends on which is first."""


class Effect(NamedTuple):
    """A step's attempt, or a tag."""

    label: str
    round: float
    is_certain: bool = True


@dataclass
class Result:
    end: float
    value: Any = None
    error: str | None = None
    """The label of the node that failed, or CANCELLED."""
    effects: list[Effect] = field(default_factory=list)

    def shown(self):
        return {"failed": self.error} if self.error else self.value

    def left_open(self, at):
        """Its effects, if nobody waits for it after that round."""
        return [each._replace(is_certain=each.is_certain and each.round < at) for each in self.effects]

    def stopped(self, at):
        """Its effects, if it is cancelled in that round."""
        return [each for each in self.left_open(at) if each.round <= at or self.end <= at]


@dataclass
class Expected:
    state: str
    values: Any
    error: str | None
    certain: set[str]
    possible: set[str]
    rounds: dict[str, float]
    """By its label, the round in which each node ends."""


def expect(program):
    cancel_at = math.inf if program["cancel_after"] is None else program["cancel_after"] + 0.5
    model, values, effects, at = _Model(program["deploy_in"], cancel_at, {}), [], [], 0
    for life in program["lives"]:
        result = model.block(life, at)
        at, is_cancelled = result.end, result.error == CANCELLED
        effects += [each for each in result.effects if is_cancelled or each.round <= at]
        values.append(result.shown())
        if result.error:
            break
    state = "Faulted" if result.error else "Finished"
    if is_cancelled:
        state, values[-1] = "Finished" if program["recovers"] else "Cancelled", CANCELLED
    certain = {each.label for each in effects if each.is_certain}
    return Expected(state, values, result.error, certain, {each.label for each in effects}, model.rounds)


@dataclass
class _Model:
    deploy_in: int | None
    cancel_at: float
    rounds: dict[str, float]
    in_child: bool = False

    def block(self, nodes, at):
        values, effects = [], []
        for node in nodes:
            result = self.node(node, at)
            at, effects = result.end, effects + result.effects
            if result.error:
                return Result(at, None, result.error, effects)
            self.rounds[node["label"]] = at
            values += [] if node["kind"] == "inserted" else [result.value]
        return Result(at, values, None, effects)

    def node(self, node, at):
        if node["kind"] in ("step", "task", "event", "timer", "child"):
            result = self.handle(node, at)
            return self.cancelled(at, result.end, [result]) or result
        return getattr(self, f"_{node['kind']}")(node, at)

    def cancelled(self, at, end, results):
        """The result of a wait from `at` to `end`, if the run's cancellation comes between."""
        if not at < self.cancel_at <= end:
            return None
        return Result(self.cancel_at, None, CANCELLED, [each for r in results for each in r.effects])

    def handle(self, node, at):
        label, end = node["label"], max(at, node.get("round", 0))
        error = label if node.get("fate") == "fails" else None
        match node["kind"]:
            case "step":
                return Result(at, label, error, [Effect(label, at)])
            case "task" | "event":
                return Result(end, label, error)
            case "timer":
                return Result(end)
            case "branch":
                return self.block(node["body"], at)
        child = _Model(self.deploy_in, math.inf, {}, in_child=True).block(node["body"], at)
        ended = [each for each in child.effects if each.round <= child.end]
        child.effects = Result(child.end, effects=ended).left_open(self.cancel_at)
        return child

    def is_deployed(self, at):
        return self.deploy_in is not None and self.deploy_in <= at

    def _inserted(self, node, at):
        effects = [] if self.deploy_in is None else [Effect(node["label"], at, self.is_deployed(at))]
        return Result(at, effects=effects)

    def _patched(self, node, at):
        return Result(at, self.is_deployed(at), effects=[Effect(node["label"], at)] * self.is_deployed(at))

    def _now(self, node, at):
        return Result(at, at, effects=[Effect(node["label"], at)])

    def _uuid(self, node, at):
        return Result(at, node["label"], effects=[Effect(node["label"], at)])

    def _tag(self, node, at):
        return Result(at, effects=[Effect(f"tag-{node['name']}", at)])

    def _raise(self, node, at):
        return Result(at, error=node["label"])

    def _expire(self, node, at):
        return Result(at, "expired")

    def _echo(self, node, at):
        return Result(at, node["label"])

    def _scope(self, node, at):
        return self.block(node["body"], at)

    _hold = _scope

    def _try(self, node, at):
        result = self.block(node["body"], at)
        return (
            result if result.error == CANCELLED else Result(result.end, result.shown(), None, result.effects)
        )

    def _guard(self, node, at):
        result, first, last = self.block(node["body"], at), f"undo-{node['label']}", f"undid-{node['label']}"
        if self.in_child:  # Its parent may cancel it.
            result.effects += [Effect(first, at, is_certain=False), Effect(last, at, is_certain=False)]
        elif result.error == CANCELLED:
            end = max(result.end, node["round"] or 0)
            result.effects += [Effect(first, result.end), Effect(last, end)]
            result.end = end
        return result

    def _detach(self, node, at):
        """Once it has begun nothing stops it, so all that it does counts from then."""
        child = _Model(self.deploy_in, math.inf, {}).handle(node | {"kind": "child"}, at)
        return Result(at, effects=[each._replace(round=at) for each in child.effects])

    def _all(self, node, at):
        results = [self.handle(each, at) for each in node["handles"]]
        failed = self.earliest([result for result in results if result.error])
        end = failed.end if failed else max(result.end for result in results)
        if cancelled := self.cancelled(at, end, results):
            return cancelled
        if failed is None:
            return Result(
                end, [r.value for r in results], None, [each for r in results for each in r.effects]
            )
        rest = Result.stopped if node["tidies"] and node["kind"] == "all" else Result.left_open
        others = [each for r in results if r is not failed for each in rest(r, end)]
        return Result(end, None, failed.error, failed.effects + others)

    def _wait(self, node, at):
        """It reads each handle as that closes, and gives their order too."""
        result = self._all(node, at)
        if not result.error:
            ends = [self.handle(each, at).end for each in node["handles"]]
            order = [ends.index(end) if ends.count(end) == 1 else ANY for end in sorted(ends)]
            result.value = [order, result.value]
        return result

    def _first(self, node, at):
        results = [self.handle(each, at) for each in node["handles"]]
        winner = self.earliest(results)
        if cancelled := self.cancelled(at, winner.end, results):
            return cancelled
        losers = [each for r in results if r is not winner for each in r.stopped(winner.end)]
        index = next(index for index, result in enumerate(results) if result is winner)
        return Result(winner.end, [index, winner.value], winner.error, winner.effects + losers)

    def _drop(self, node, at):
        dropped, body = self.handle(node["handle"], at), self.block(node["body"], at)
        if body.error:
            rest = dropped.effects if body.error == CANCELLED else dropped.left_open(body.end)
            return Result(body.end, None, body.error, body.effects + rest)
        shown = dropped.shown() if dropped.end < body.end else ANY if dropped.end == body.end else CANCELLED
        return Result(body.end, [shown, body.value], None, body.effects + dropped.stopped(body.end))

    def _remind(self, node, at):
        result = self.handle(node["handle"], at)
        result.value = [not node["patient"] and (ANY if result.end == at else True), result.value]
        return self.cancelled(at, result.end, [result]) or result

    def _map(self, node, at):
        results, free_at = [], [at] * node["concurrency"]
        for item in node["items"]:
            if (begins := heapq.heappop(free_at)) < self.cancel_at:
                results.append(self.handle(item, begins))
            heapq.heappush(free_at, results[-1].end)
        failures = [r for r in results if r.error and r.end < self.cancel_at and not node["tolerant"]]
        if failed := self.earliest(failures):
            others = [each for r in results if r is not failed for each in r.stopped(failed.end)]
            return Result(failed.end, None, failed.error, failed.effects + others)
        end = max((result.end for result in results), default=at)
        if cancelled := self.cancelled(at, end, results):
            cancelled.end = end if node["of"] == "branch" else cancelled.end
            return cancelled
        return Result(end, [r.shown() for r in results], None, [each for r in results for each in r.effects])

    def earliest(self, results):
        ordered = sorted(results, key=lambda result: result.end)
        if len(ordered) > 1 and ordered[0].end == ordered[1].end < self.cancel_at:
            raise Ambiguous
        return ordered[0] if ordered else None
