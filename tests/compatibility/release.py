"""The last release, taken from git history for the checks that upgrade from it."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

COMMIT = "64ad700"

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Release:
    tree: Path
    """The commit's files."""
    packages: Path
    """Its three packages, installed. Their dependencies are those of this environment."""

    @property
    def variables(self):
        """The environment variables that make a Python process import the release and not this tree."""
        return {"PYTHONPATH": os.fspath(self.packages)}

    def run(self, module, *arguments):
        """Run a module of this tree's tests on the release. `archive.py` stays the release's own."""
        path = Path(*module.split(".")).with_suffix(".py")
        for file in (ROOT / path.parent).glob("*.py"):
            if not (copy := self.tree / file.relative_to(ROOT)).exists():
                copy.parent.mkdir(exist_ok=True)
                shutil.copy(file, copy)
        is_the_release = f"import earmark; assert earmark.__file__.startswith({os.fspath(self.packages)!r})"
        code = f"{is_the_release}; import runpy; runpy.run_module({module!r}, run_name='__main__')"
        done = subprocess.run(
            [sys.executable, "-c", code, *map(str, arguments)],
            cwd=self.tree,
            env=os.environ | self.variables,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        assert done.returncode == 0, f"The release's process failed:\n{done.stderr[-5000:]}"


def install(folder, repository=ROOT):
    """Extract the release into `folder`, and install it there."""
    release, archive = Release(folder / "tree", folder / "packages"), folder / "tree.tar"
    done = subprocess.run(
        ["git", "archive", "--output", archive, COMMIT], cwd=repository, capture_output=True, text=True
    )
    if done.returncode:
        pytest.fail(
            f"The released commit {COMMIT} is not in this clone's history. If the clone is shallow, "
            f"run `git fetch --unshallow`.\n{done.stderr}",
            pytrace=False,
        )
    release.tree.mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", release.tree], check=True)
    options = ["--quiet", "--python", sys.executable, "--no-deps", "--no-build-isolation", "--no-cache"]
    command = [find_uv_bin(), "pip", "install", *options, "--target", release.packages, release.tree]
    subprocess.run(command, check=True)
    return release
