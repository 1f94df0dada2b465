"""Builds the layer and the functions' code without Docker, and refuses what would not run on Lambda."""

import hashlib
import os
import re
import shutil
import stat
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from earmark.core.errors import ConfigurationError
from earmark_cdk import locks, packages, sources, trial_import
from earmark_cdk.target import BuildError, Target

MIB = 1024 * 1024
LAMBDA_LIMIT_BYTES = 250 * MIB


@dataclass(frozen=True, kw_only=True)
class Project:
    """The user's app, and the construct's options for packaging it."""

    app: str
    code: Path
    requirements: Path | Sequence[str] = ()
    exclude: Sequence[str] = ()
    check_import: bool = True
    environment: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.app, str) or not re.fullmatch(r"\w+(\.\w+)*:\w+", self.app):
            raise ConfigurationError(f"`app` must be given as 'module:attribute', not {self.app!r}.")
        if not self.code.is_dir():
            raise ConfigurationError(f"`code` must be a folder, and {self.code.absolute()} is not one.")
        if isinstance(self.requirements, Path) and not self.requirements.is_file():
            raise ConfigurationError(
                f"`requirements` must be a file or a list, and {self.requirements.absolute()} is no file."
            )
        if isinstance(self.requirements, Path) and self.requirements.name in locks.NAMES:
            raise ConfigurationError(
                f"`requirements` names the lock file {self.requirements}. Give the pyproject.toml that it "
                "belongs to, and the lock is followed."
            )
        if isinstance(self.exclude, str):
            raise ConfigurationError(f"`exclude` must be a list of patterns, such as [{self.exclude!r}].")


@dataclass(frozen=True)
class Bundle:
    """The built layer and code. Each folder is named with a digest of its content."""

    layer: Path
    code: Path
    warnings: Mapping[str, str] = field(default_factory=dict)
    sources: Sequence[str] | None = None
    """The names of the app's sources, if it was imported."""


def build(project: Project, target: Target, workspace: Path) -> Bundle:
    """Build the layer and the code in `workspace`, and check their size and that the app imports."""
    workspace.mkdir(parents=True, exist_ok=True)
    interpreter, warnings = target.interpreter(), {}
    if interpreter is None:
        warnings["noBytecode"] = (
            f"Python {target.python} is not on this machine, so the layer has no bytecode and every cold "
            f"start will compile it. Install it (`uv python install {target.python}`), or set `runtime`."
        )
    with tempfile.TemporaryDirectory(dir=workspace) as folder:
        scratch = Path(folder)
        layer, code = scratch / "layer", scratch / "code"
        module = project.app.partition(":")[0]
        sources.copy_app(project.code, module, project.exclude, code, output=workspace.parent)
        pins = packages.resolve(project.requirements, target, scratch)
        packages.install(pins, layer / "python", target)
        sources.copy_library(layer / "python")
        check_size(layer / "python", code)
        built = Bundle(
            compile_and_store(layer, "/opt", interpreter, workspace),
            compile_and_store(code, "/var/task", interpreter, workspace),
            warnings,
        )
        check_size(built.layer / "python", built.code)
        if project.check_import:
            library, python = built.layer / "python", interpreter or Path(sys.executable)
            if not (interpreter and target.is_this_machine):
                library = scratch / "native"
                try:
                    packages.install_native(pins, library, python)
                except BuildError as error:
                    warnings["notImported"] = f"The app was not imported as a check. {error}"
                    return built
                sources.copy_library(library)
            names = trial_import.run(project.app, python, built.code, library, project.environment)
            return replace(built, sources=names)
    return built


def placeholder(workspace: Path) -> Bundle:
    """An empty bundle, for a synth with bundling switched off."""
    folder = workspace / "not-built"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "README").write_text("The CDK asked for no assets, so none were built.\n")
    return Bundle(folder, folder)


def check_size(*folders: Path) -> None:
    """Raise BuildError, naming the largest parts, if the folders together exceed Lambda's limit."""
    sizes: Counter[str] = Counter()
    for folder in folders:
        for file in _files(folder):
            sizes[file.relative_to(folder).parts[0]] += file.stat().st_size
    if sizes.total() > LAMBDA_LIMIT_BYTES:
        largest = ", ".join(f"{name} ({size / MIB:.0f} MiB)" for name, size in sizes.most_common(5))
        raise BuildError(
            f"The code and the layer take {sizes.total() / MIB:.0f} MiB unzipped, and Lambda allows "
            f"{LAMBDA_LIMIT_BYTES // MIB} MiB. The largest parts: {largest}. "
            "Drop a requirement, or leave files out with `exclude`."
        )


def compile_and_store(folder: Path, mount: str, interpreter: Path | None, workspace: Path) -> Path:
    """Compile the folder's bytecode and move it into the workspace. An identical earlier build is reused."""
    digest = hashlib.sha256(_cache_tag(interpreter).encode())
    for file in _files(folder):
        digest.update(f"{file.relative_to(folder).as_posix()}\0{os.access(file, os.X_OK)}".encode())
        digest.update(hashlib.sha256(file.read_bytes()).digest())
    finished = workspace / digest.hexdigest()
    if finished.exists():
        return finished
    if interpreter:
        # The CDK zips files with a fixed date, so bytecode that is checked by date would all be stale.
        # Like pip, skip files that do not compile: some packages ship templates named *.py.
        options = ["-qq", "-j0", "--invalidation-mode=unchecked-hash", "-s", str(folder), "-p", mount]
        subprocess.run([interpreter, "-I", "-m", "compileall", *options, folder], capture_output=True)
        if not any(folder.rglob("*.pyc")):
            raise BuildError(f"{interpreter} compiled no bytecode in {folder}.")
    # Lambda reads the files as another user, so they must be readable by all.
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() or path.stat().st_mode & stat.S_IXUSR else 0o644)
    return Path(shutil.move(folder, finished))


def _cache_tag(interpreter: Path | None) -> str:
    if interpreter is None:
        return "no bytecode"
    ask = [str(interpreter), "-I", "-S", "-c", "import sys; print(sys.implementation.cache_tag)"]
    return subprocess.run(ask, capture_output=True, text=True, check=True).stdout


def _files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file())
