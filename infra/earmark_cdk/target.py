"""The Python and the processor that a build is for."""

import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from uv import find_uv_bin

from earmark.core.errors import ConfigurationError, EarmarkError

_MACHINES = {"arm64": "aarch64", "x86_64": "x86_64"}
_DESCRIBE = "import sys; print(sys.implementation.cache_tag, sys.version_info.releaselevel, sys.executable)"


class BuildError(EarmarkError):
    """The app cannot be packaged for Lambda. The message says why."""


@dataclass(frozen=True)
class Target:
    minor: int
    machine: str

    @classmethod
    def of(cls, runtime: str, architecture: str) -> Self:
        match = re.fullmatch(r"python3\.(\d+)", runtime)
        if not match or int(match[1]) < 11:
            raise ConfigurationError(f"The runtime must be Python 3.11 or later, not {runtime}.")
        if architecture not in _MACHINES:
            raise ConfigurationError(f"The architecture must be arm64 or x86_64, not {architecture}.")
        return cls(int(match[1]), _MACHINES[architecture])

    def __str__(self) -> str:
        return f"Python {self.python} on {self.machine}"

    @property
    def python(self) -> str:
        return f"3.{self.minor}"

    @property
    def uv_options(self) -> list[str]:
        # Lambda runs 3.11 on Amazon Linux 2, and later versions on Amazon Linux 2023.
        glibc = "2_17" if self.minor == 11 else "2_34"
        return ["--python-version", self.python, "--python-platform", f"{self.machine}-manylinux_{glibc}"]

    @property
    def is_this_machine(self) -> bool:
        return sys.platform == "linux" and platform.machine() == self.machine

    def interpreter(self) -> Path | None:
        """Find an installed Python of this version, if any. No other version can compile its bytecode."""
        if sys.version_info[:2] == (3, self.minor):
            return Path(sys.executable)
        return self._verify(shutil.which(f"python{self.python}")) or self._verify(
            uv("python", "find", "--no-project", self.python).stdout.strip()
        )

    def _verify(self, command: str | None) -> Path | None:
        """The executable behind `command`, if it is a final CPython release of this version."""
        if not command:
            return None
        # pyenv puts every version on the PATH, and runs only one that is selected.
        selected = {**os.environ, "PYENV_VERSION": self.python}
        answer = subprocess.run(
            [command, "-I", "-c", _DESCRIBE], env=selected, capture_output=True, text=True
        )
        expected, described = f"cpython-3{self.minor} final ", answer.stdout.strip()
        return Path(described.removeprefix(expected)) if described.startswith(expected) else None


def uv(
    *arguments: str | Path, cwd: Path | None = None, variables: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    command = [find_uv_bin(), "--no-python-downloads", "--color=never", *arguments]
    environment = {**os.environ, **(variables or {})}
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, encoding="utf-8", errors="replace"
    )
