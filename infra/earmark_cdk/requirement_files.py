"""Joins a requirements file and those that it includes, so that uv checks every `--hash` in them.

Left to itself, uv passes over a hash in a file that is included with `-c`, and one on a range of versions.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from earmark_cdk.target import BuildError

_PATH_OPTION = re.compile(r"(?:-([rcf])|--(r|c|f)(?:equirement|onstraint|ind-link)s?)[\s=]*(?P<path>.+)")
_NAMED = re.compile(r"[\w.-]+\s*(\[.*\])?\s*(?P<versions>[<>=!~].*)?")
_ARCHIVES = (".whl", ".tar.gz", ".zip")


@dataclass(frozen=True)
class Line:
    text: str
    is_constraint: bool


def read(file: Path, *, is_constraint: bool = False, within: tuple[Path, ...] = ()) -> Iterator[Line]:
    if not file.is_file():
        raise BuildError(f"The requirements include {file}, which is no file. Correct that path.")
    if file not in within:
        content = file.read_bytes()
        # PowerShell writes UTF-16 for `pip freeze > requirements.txt`.
        encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
        text = content.decode(encoding, errors="replace")
        yield from parse(text, file.parent, is_constraint=is_constraint, within=(*within, file))


def parse(
    text: str, folder: Path, *, is_constraint: bool = False, within: tuple[Path, ...] = ()
) -> Iterator[Line]:
    """The lines of a requirements file in that folder, with each included file in its line's place."""
    joined = re.sub(r"\\\r?\n", " ", re.sub(r"(?m)(^|[ \t])#.*", "", text))
    for line in filter(None, map(str.strip, joined.splitlines())):
        option = _PATH_OPTION.fullmatch(line)
        if option and "://" not in (named := os.path.expandvars(option["path"].strip("'\""))):
            kind, path = option[1] or option[2], (folder / named).resolve()
            if kind == "f":
                yield Line(f"--find-links {path.as_uri()}" if path.exists() else line, is_constraint)
            else:
                yield from read(path, is_constraint=is_constraint or kind == "c", within=within)
        elif line != "--require-hashes":  # It would refuse Earmark's own requirements.
            _check_hash_is_pinned(line)
            yield Line(line, is_constraint)


def _check_hash_is_pinned(line: str) -> None:
    requirement = line.partition("--hash")[0].partition(";")[0].strip()
    named = "--hash" in line and not requirement.endswith(_ARCHIVES) and _NAMED.fullmatch(requirement)
    if named and not re.fullmatch(r"===?[^,*]+", named["versions"] or ""):
        raise BuildError(
            f"The requirement `{requirement}` has a --hash, which can be checked only against one version. "
            "Name that version with ==."
        )
