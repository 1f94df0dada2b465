"""The last release, taken from git history for the checks that upgrade from it."""

import os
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
