"""Reads the lock files of a pyproject.toml, whichever tool wrote them."""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from earmark_cdk.target import BuildError, uv

NAMES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")


@dataclass(frozen=True)
class Locked:
    """A package as a lock file has it. Local folders and files are left out: they are taken as they are."""

    name: str
    version: str | None
    url: str | None
    hashes: tuple[str, ...]
    marker: str | None = field(compare=False)

    @property
    def is_from_git(self) -> bool:
        return self.url is not None and self.url.startswith("git+")

    def requirement(self, extras: str = "") -> str:
        which = f" @ {self.url}" if self.url else f"=={self.version}"
        marker = f" ; {self.marker}" if self.marker else ""
        return f"{self.name}{extras}{which}{marker}" + "".join(f" --hash={each}" for each in self.hashes)


def find(requirements: Path) -> list[Path]:
    """The lock files beside a pyproject.toml. A uv workspace has one for all of its members."""
    if requirements.name != "pyproject.toml":
        return []
    folder = requirements.parent
    workspace = Path(uv("workspace", "dir", cwd=folder).stdout.strip() or folder)
    files = [(workspace if name == "uv.lock" else folder) / name for name in NAMES]
    return [file for file in files if file.is_file()]


def read(file: Path, project: Path) -> list[Locked]:
    """The packages that the file locks for the project in that folder."""
    text = _export(file, project) if file.name == "uv.lock" else file.read_text("utf-8")
    reader = {"poetry.lock": _of_poetry, "pdm.lock": _of_pdm}.get(file.name, _of_pylock)
    try:
        packages = list(reader(tomllib.loads(text)))
    except (tomllib.TOMLDecodeError, KeyError) as error:
        raise BuildError(f"{file} cannot be read ({error!r}). Write it anew, or delete it.") from None
    choices: dict[str, set[Locked]] = defaultdict(set)
    for package in packages:
        choices[package.name].add(package)
    # A marker matters only to choose among versions. It may name groups, which a requirement cannot.
    return [
        package if len(choices[package.name]) > 1 else replace(package, marker=None)
        for package in packages
        if package.name != "earmark"
    ]


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _export(file: Path, project: Path) -> str:
    """uv keeps its own format private, and gives it in the standard one."""
    done = uv("export", "--locked", "--format", "pylock.toml", cwd=project)
    if done.returncode:
        raise BuildError(f"{file} cannot be followed.\n{done.stderr.strip()}\nRun `uv lock`, and test again.")
    return done.stdout


def _of_pylock(lock: dict[str, Any]) -> Iterator[Locked]:
    for package in lock.get("packages", ()):
        archive, vcs = package.get("archive", {}), package.get("vcs")
        if "directory" in package or "path" in archive:
            continue
        url = archive.get("url")
        if vcs:
            url = _git_url(vcs["url"], vcs["commit-id"], vcs.get("subdirectory"))
        elif url:
            url = _within(url, archive.get("subdirectory"))
        files = [archive, package.get("sdist", {}), *package.get("wheels", ())]
        hashes = tuple(
            f"{kind}:{digest}" for file in files for kind, digest in file.get("hashes", {}).items()
        )
        yield Locked(normalized(package["name"]), package.get("version"), url, hashes, package.get("marker"))


def _of_poetry(lock: dict[str, Any]) -> Iterator[Locked]:
    for package in lock.get("package", ()):
        source, marker = package.get("source", {}), package.get("markers")
        kind, url = source.get("type"), None
        if kind in ("directory", "file"):
            continue
        if kind == "git":
            url = _git_url(source["url"], source["resolved_reference"], source.get("subdirectory"))
        elif kind == "url":
            url = _within(source["url"], source.get("subdirectory"))
        if isinstance(marker, dict):
            marker = marker.get("main", next(iter(marker.values())))
        yield Locked(normalized(package["name"]), package["version"], url, _hashes(package), marker)


def _of_pdm(lock: dict[str, Any]) -> Iterator[Locked]:
    for package in lock.get("package", ()):
        if "path" in package or package.get("editable"):
            continue
        url = package.get("url")
        if "git" in package:
            url = _git_url(package["git"], package["revision"], package.get("subdirectory"))
        elif url:
            url = _within(url, package.get("subdirectory"))
        name, marker = normalized(package["name"]), package.get("marker")
        yield Locked(name, package["version"], url, _hashes(package), marker)


def _hashes(package: dict[str, Any]) -> tuple[str, ...]:
    return tuple(file["hash"] for file in package.get("files", ()))


def _git_url(repository: str, commit: str, subdirectory: str | None) -> str:
    if "://" not in repository:  # As in git@example.com:team/rules.git
        repository = f"ssh://{repository.replace(':', '/', 1)}"
    return _within(f"git+{repository}@{commit}", subdirectory)


def _within(url: str, subdirectory: str | None) -> str:
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url
