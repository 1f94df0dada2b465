"""The breaks that CHANGELOG.md lists for the next release.

A row of its table names each as the snapshot checks word it, in a comment that readers do not see.
"""

import re
from pathlib import Path

PATH = Path(__file__).parents[2] / "CHANGELOG.md"


def unlisted(breaks: list[str], text: str | None = None) -> list[str]:
    listed = _listed(PATH.read_text(encoding="utf-8") if text is None else text)
    return [line for line in breaks if line not in listed]


def _listed(text: str) -> set[str]:
    table = _section(_section(text, "##", r".*\(unreleased\)"), "###", "Breaks")
    listed = set()
    for row in table.splitlines():
        match re.split(r"(?<!\\)\|", row.strip()):
            case ["", change, upgrade_step, ""] if upgrade_step.strip():
                listed |= set(re.findall(r"<!-- (.+?) -->", change.replace(r"\|", "|")))
    return listed


def _section(text: str, level: str, heading: str) -> str:
    found = re.search(rf"^{level} {heading}\n((?s:.*?))(?=^{level} |\Z)", text, re.MULTILINE)
    return found[1] if found else ""
