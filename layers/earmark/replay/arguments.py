"""An operation's arguments, and whether they are the ones that it was recorded with."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from earmark.declarations.catalog import StepSpec
from earmark.runs.journal import Operation
from earmark.values import digests, jsontext
from earmark.values.codec import Codec, Validated
from earmark.values.codec.encoded import Encoded

Passed = Callable[..., Any] | None
"""What a workflow gave in place of a step's declared function: that as a bound method, or a wrapper."""

_PLAIN: Codec[Any] = Codec(Any, "An argument")
_NAMED = 5


class Arguments:
    """Each is recorded as digests of only what its caller gave, so that no default counts."""

    uncompared: Collection[str] = ()
    """Those that may differ, since a dry run cannot know them."""

    def __init__(self, values: Mapping[str, Validated[Any]], *, matched: bool = True) -> None:
        self.values = values
        self.given = {name: each.codec.given(each.value) for name, each in values.items()}
        found = {name: digests.digests_of(given) for name, given in self.given.items()}
        self._digests = found if matched else None

    @classmethod
    def of(cls, name: str, codec: Codec[Any], value: Any, **plain: Any) -> "Arguments":
        """One typed value, then any that are JSON already."""
        return cls(
            {name: codec.validated(value)} | {key: _PLAIN.validated(part) for key, part in plain.items()}
        )

    @classmethod
    def plain(cls, **values: Any) -> "Arguments":
        return cls({name: _PLAIN.validated(value) for name, value in values.items()})

    @property
    def recorded(self) -> dict[str, list[str]] | None:
        if self._digests is None:
            return None
        return {name: found + digests.sketch_of(self.given[name][0]) for name, found in self._digests.items()}

    @property
    def digest(self) -> str:
        return jsontext.digest({name: readings[0] for name, readings in self.given.items()})[:16]

    def encode(self, name: str) -> Encoded:
        return self.values[name].codec.encode_valid(self.values[name].value)

    def differing(self, operation: Operation) -> list[str] | None:
        """The names of those that are known to differ from the operation's. None if they all match."""
        recorded = operation.opening.arguments
        if recorded == self._digests or recorded is None or self._digests is None:
            return None
        if isinstance(recorded, dict):
            return digests.differing(recorded, self._digests) or None
        from earmark.upgrade import arguments  # Here, so that no other run pays for loading it.

        return arguments.differing(operation.opening, self.values)

    def mismatch(self, operation: Operation) -> str | None:
        """How they differ from the operation's, in words. None if they do not."""
        names = self.differing(operation)
        if names is None or (self.uncompared and all(name in self.uncompared for name in names)):
            return None
        recorded = operation.opening.arguments
        places = [
            path
            for name in names
            if name not in self.uncompared
            for path in self._differing_paths(name, recorded)
        ]
        listed = ", ".join(map(repr, places[:_NAMED])) + (" and others" if places[_NAMED:] else "")
        which = f": {listed} {'differs' if len(places) == 1 else 'differ'}"
        return f"other arguments than it was recorded with{which if places else ''}."

    def _differing_paths(self, name: str, recorded: Any) -> list[str]:
        """The fields in which an argument differs, or else its name."""
        is_comparable = name in self.given and isinstance(recorded, dict)
        paths = digests.differing_fields(recorded.get(name, ()), self.given[name][0]) if is_comparable else []
        return sorted(".".join((name, *path)) for path in paths) or [name]


def bind(
    spec: StepSpec, passed: Passed, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[partial[Any], Arguments]:
    """The call of a step, with its arguments validated. A wrapper may supply some of them itself."""
    signature = spec.signature
    if inspect.ismethod(passed) and not inspect.ismethod(spec.function):
        signature = signature.replace(parameters=list(signature.parameters.values())[1:])
    bound = signature.bind_partial(*args, **kwargs) if passed else signature.bind(*args, **kwargs)
    checked = {name: spec.parameters[name].validated(value) for name, value in bound.arguments.items()}
    valid = {name: argument.value for name, argument in checked.items()}
    bound.arguments.update(valid)
    keywords, args, kwargs = set(kwargs), bound.args, bound.kwargs
    if passed and not spec.replacement:  # A wrapper may look for a keyword among its keywords.
        by_keyword = [name for name in list(valid)[: len(args)] if name in keywords]
        args, kwargs = (
            args[: len(args) - len(by_keyword)],
            {name: valid[name] for name in by_keyword} | kwargs,
        )
    call = partial(spec.replacement or passed or spec.function, *args, **kwargs)
    return call, Arguments(checked) if spec.match_arguments else Arguments({}, matched=False)
