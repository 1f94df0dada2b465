"""Changing something only if it is still as the caller saw it: HTTP's If-Match and If-None-Match."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self
from urllib.parse import quote

from earmark.core.errors import Refusal

IF_MATCH = {"If-Match": "The `version` that you read. If it is no longer that, the answer is 412."}
IF_NONE_MATCH = {"If-None-Match": "`*`, to get 412 rather than replace one that exists."}


class Changed(Refusal):
    status, code = 412, "changed"


@dataclass(frozen=True)
class Precondition:
    """Each is a header's versions, among which `*` is any. The default always holds."""

    one_of: frozenset[str] | None = None
    none_of: frozenset[str] = frozenset()

    @classmethod
    def from_headers(cls, headers: Mapping[str, str]) -> Self:
        one_of = _versions(headers["If-Match"]) if "If-Match" in headers else None
        return cls(one_of, _versions(headers.get("If-None-Match", "")))

    def holds_for(self, version: str | None) -> bool:
        """`version` is None for what does not exist."""
        names = {version, "*"} if version else set()
        return not names & self.none_of and (self.one_of is None or bool(names & self.one_of))

    def refusal(self, what: str, version: str | None) -> Changed:
        if version is None:
            return Changed(f"{what} has been deleted since you read it, or never existed. Make it anew.")
        if "*" in self.none_of:
            return Changed(f"{what} exists already. Change that one, or choose another id.")
        return Changed(f"{what} has changed since you read it. Read it again, and redo your change.")


def as_headers(if_version: str | None, *, if_absent: bool = False) -> dict[str, str]:
    headers = {} if if_version is None else {"If-Match": f'"{quote(if_version)}"'}
    return headers | ({"If-None-Match": "*"} if if_absent else {})


def _versions(header: str) -> frozenset[str]:
    """The quotes around each may be left out."""
    return frozenset(version.strip().strip('"') for version in header.split(","))
