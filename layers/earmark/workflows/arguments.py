"""An operation's arguments, and whether they are the ones that it was recorded with."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from earmark.core import jsontext
from earmark.core.codec import Codec, Validated
from earmark.core.errors import Invalid
from earmark.runs.operations import Operation

_PLAIN: Codec[Any] = Codec(Any, "An argument")


@dataclass(frozen=True)
class Arguments:
    """They match a row by either of two digests.

    `digest` is format 1's, and covers all of them at once. A model's random default changes it, so each
    argument also has a digest of only what its caller gave, which names the one that differs too.
    """

    values: Mapping[str, Validated[Any]]
    layout: Callable[[dict[str, Any]], Any] = dict
    """How format 1 arranges their fingerprints."""
    as_pydantic: bool = False
    """Whether the values are as pydantic alone validates them."""

    @classmethod
    def listed(cls, name: str, codec: Codec[Any], value: Any, **plain: Any) -> "Arguments":
        """One typed value, then any that are JSON already."""
        values = {name: codec.validated(value)} | {key: _PLAIN.validated(part) for key, part in plain.items()}
        return cls(values, lambda fingerprints: list(fingerprints.values()))

    @classmethod
    def single(cls, name: str, value: Any) -> "Arguments":
        return cls({name: _PLAIN.validated(value)}, lambda fingerprints: fingerprints[name])

    @cached_property
    def digest(self) -> str | None:
        """None if format 1 has no way to write them."""
        try:
            fingerprints = {
                name: v.codec.fingerprint(v.value, as_pydantic=self.as_pydantic)
                for name, v in self.values.items()
            }
        except Invalid:
            return None
        return jsontext.digest(self.layout(fingerprints))[:16]

    @cached_property
    def given(self) -> dict[str, list[Any]]:
        return {name: v.codec.given(v.value, as_pydantic=self.as_pydantic) for name, v in self.values.items()}

    @cached_property
    def given_digests(self) -> dict[str, list[str]]:
        digests = {name: {jsontext.digest(r)[:10] for r in readings} for name, readings in self.given.items()}
        return {name: sorted(digests[name]) for name in digests}

    @property
    def stable_digest(self) -> str:
        """The same on every replay. For arguments with no defaults in them, it equals `digest`."""
        return jsontext.digest(self.layout({name: readings[0] for name, readings in self.given.items()}))[:16]

    def write_to(self, row: Operation) -> None:
        row.arguments_digest = self.digest or self.stable_digest
        row.given_digests = json.dumps(self.given_digests, separators=(",", ":")) if self.values else None
        if self.digest is None:
            row.format = 2

    def mismatch(self, row: Operation) -> str | None:
        """How they differ from the row's, in words. None if they do not."""
        if (names := self.differing(row)) is None or self._match_as_pydantic(row):
            return None
        which = (
            f": {', '.join(map(repr, names))} {'differs' if len(names) == 1 else 'differ'}" if names else ""
        )
        return f"other arguments than it was recorded with{which}."

    def differing(self, row: Operation) -> list[str] | None:
        """Those that are known to differ from the row's. None if they all match."""
        if self.digest == row.arguments_digest:
            return None
        if row.given_digests is None:
            return list(self.values) if len(self.values) == 1 else []
        recorded, now = json.loads(row.given_digests), self.given_digests
        names = [name for name in recorded | now if set(recorded.get(name, ())).isdisjoint(now.get(name, ()))]
        return names or None

    def _match_as_pydantic(self, row: Operation) -> bool:
        """Rows of earlier versions have the digests of what pydantic alone made of the arguments."""
        try:
            plain = {
                name: v._replace(value=v.codec.validated_by_pydantic(v.given))
                for name, v in self.values.items()
            }
            return Arguments(plain, self.layout, as_pydantic=True).differing(row) is None
        except Invalid:
            return False
