"""Draws a program over all of `ctx` from a seed, with what is to happen to its run.

A program is JSON. Its time goes in *rounds*: each wait closes in the round that its node names, or at once if
that has passed, and all else takes no time. So a kill, which costs minutes, changes no outcome.
"""

import random
from dataclasses import dataclass, replace
from itertools import count

from tests.programs import model

ROUNDS = 6

_WAITS = ("task", "event", "timer")
_INSTANT = ("step", "step", "step", "expire", "echo", "uuid", "steps", "contended")
_NESTING = ("all", "all", "wait", "map", "map", "child", "scope", "hold", "guard", "detach")
_TIMED = ("now", "patched", "first", "first", "drop", "remind", "try", "try")


@dataclass(frozen=True)
class _Place:
    """Where in the program a node stands, which limits what it may be."""

    depth: int = 0
    in_child: bool = False
    is_caught: bool = False
    """A failure here need not fault the run, so nobody would retry it."""
    may_begin_again: bool = False
    """It is in a child that a retry starts from scratch, in a later round. Nothing may depend on the time."""


def generate(seed, *, may_share=True):
    """The first of the seed's programs that has one right outcome."""
    chance = random.Random(seed)
    while True:
        program = _Generator(chance, may_share).program()
        try:
            model.expect(program)
        except model.Ambiguous:
            continue
        return program


class _Generator:
    def __init__(self, chance, may_share):
        self.chance, self.numbers, self.nodes_left = chance, count(), chance.randint(12, 30)
        self.shares, self.is_flaky = may_share and self.often(0.4), self.often(0.4)

    def often(self, share):
        return self.chance.random() < share

    def round(self):
        return self.chance.randint(1, ROUNDS)

    def program(self):
        lives = [self.block(_Place(), 3) for _ in range(1 + self.often(0.25))]
        return {
            "lives": lives,
            "shares": self.shares,
            "recovers": self.often(0.5),
            "cancel_after": self.round() - 1 if self.often(0.3) else None,
            "deploy_in": self.round() if self.often(0.6) else None,
            "bad_deploy_in": self.round() if self.often(0.2) else None,
        }

    def block(self, place, least=1):
        nodes = []
        for _ in range(self.chance.randint(least, least + 2)):
            # A new step at a fork lets another branch go first, which changes what shared state they see.
            follows_an_outcome = nodes and nodes[-1]["kind"] in (*_WAITS, "step")
            if (follows_an_outcome or not self.shares) and self.often(0.25):
                nodes.append(self.node("inserted", place))
            nodes.append(self.node(self.kind(place), place))
        return nodes

    def kind(self, place):
        kinds = [*_WAITS, *_WAITS, *_INSTANT, *(() if place.in_child else ("tag",))]
        if place.depth < 3 and self.nodes_left > 0 and self.often(0.7 - 0.15 * place.depth):
            kinds = [*_NESTING, *(() if place.may_begin_again else _TIMED)]
        return "raise" if self.fate(place) == "fails" and self.often(0.3) else self.chance.choice(kinds)

    def fate(self, place):
        if not place.may_begin_again and self.often(0.2 if place.is_caught else 0.015):
            return "fails"
        return "flaky" if self.is_flaky and not place.is_caught and self.often(0.2) else "works"

    def handle(self, place):
        return self.node(self.chance.choice([*_WAITS, "step", "child", "branch", "branch", "branch"]), place)

    def node(self, kind, place):
        self.nodes_left -= 1
        node = {"kind": kind, "label": f"{kind}-{next(self.numbers)}"}
        return node | self.fields(kind, place, replace(place, depth=place.depth + 1))

    def fields(self, kind, place, inner):
        chance, few = self.chance, range(self.chance.randint(2, 3))
        caught = replace(inner, is_caught=True)
        in_child = replace(inner, in_child=True, may_begin_again=self.is_flaky)
        match kind:
            case "step":
                how = chance.choice(["plain", "plain", "async", "stumbling", "limited", "large"])
                return {"how": how, "fate": self.fate(place)}
            case "task":
                return {"round": self.round(), "fate": self.fate(place), "tells": self.often(0.4)}
            case "event":
                how = chance.choice(["event", "event", "signal"])
                typed = self.often(0.6)
                return {
                    "round": self.round(),
                    "how": how,
                    "typed": typed,
                    "misfit": typed and self.often(0.3),
                }
            case "timer":
                return {"round": self.round()}
            case "expire":
                return {"how": chance.choice(["task", "event", "sleep"])}
            case "echo":
                return {"how": chance.choice(["publish", "signal"]), "early": self.often(0.5)}
            case "tag":
                return {"name": chance.choice("abcd")}
            case "steps":
                items = [self.node("step", place) for _ in range(chance.randint(0, 5))]
                return self.mapping(items, place) | {"kind": "map", "of": "step"}
            case "map":
                of, tolerant = chance.choice(["branch", "branch", "child"]), self.often(0.3)
                items = [self.node(of, replace(place, is_caught=place.is_caught or tolerant)) for _ in few]
                return self.mapping(items, place) | {"of": of, "tolerant": tolerant}
            case "contended":
                return {"kind": "hold", "key": "common", "body": [self.node("step", place)]}
            case "hold":
                return {"key": f"own-{next(self.numbers)}", "body": self.block(inner)}
            case "branch" | "scope":
                return {"body": self.block(inner)}
            case "try":
                return {"body": self.block(caught)}
            case "guard":
                pause = None if place.in_child or self.often(0.5) else self.round()
                return {"body": self.block(inner), "round": pause}
            case "child":
                return {"body": self.block(in_child)}
            case "detach":
                return {"body": self.block(replace(in_child, is_caught=True))}
            case "all" | "wait" | "first":
                many = range(6) if self.often(0.1) else ()
                handles = [self.node(chance.choice(_WAITS), place) for _ in many]
                handles = handles or [self.handle(place) for _ in few]
                return {"handles": handles, "tidies": place.is_caught and self.often(0.5)}
            case "drop":
                return {"handle": self.handle(replace(place, is_caught=True)), "body": self.block(inner)}
            case "remind":
                return {"handle": self.handle(place), "patient": self.often(0.3)}
        return {}

    def mapping(self, items, place):
        tolerant = place.is_caught and self.often(0.5)
        return {"items": items, "concurrency": self.chance.choice([1, 2, 10]), "tolerant": tolerant}
