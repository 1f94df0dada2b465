"""Loads a user's app for `earmark dev`, `invoke`, `check` and synth, and explains why it does not load.

Lambda does not use this. Synth runs this file by its path, beside the built layer, so it may import
only modules that are in the layer.
"""

import os
import sys
import traceback
from pathlib import Path

from earmark import bootstrap
from earmark.authoring import checks
from earmark.authoring.app import catalog_of
from earmark.core.errors import ConfigurationError
from earmark.core.settings import variable
from earmark.declarations.catalog import Catalog
from earmark.values import failures

_IF_MISSING = (
    "Run this in your project's folder, name your app with --app MODULE:ATTRIBUTE, "
    "or make a project with `earmark init`."
)


def load(reference: str, folder: Path, *, if_missing: str = _IF_MISSING) -> Catalog:
    """Import "module:attribute" from `folder`, and check what it declares.

    Any failure is raised as a ConfigurationError, whose cause is the original error. `if_missing` is
    the advice to give when the module does not exist.
    """
    sys.path.insert(0, str(folder))
    try:
        catalog = catalog_of(bootstrap.load_app(reference))
        checks.check(catalog, int(os.environ.get(variable("worker_timeout_seconds"), 0)))
    except KeyboardInterrupt:
        raise
    except BaseException as error:  # An app that calls sys.exit(0) has not loaded either.
        module = reference.partition(":")[0]
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise ConfigurationError(f"There is no module {module!r} in {folder}. {if_missing}") from error
        raise ConfigurationError(_explain(reference, error)) from error
    return catalog


def is_user_code(file: str) -> bool:
    """Whether a file is Python source outside Earmark, the standard library and installed packages."""
    return file.endswith(".py") and file != __file__ and failures.is_app_file(file)


def _explain(reference: str, error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    user_frames = [frame for frame in frames if is_user_code(frame.filename)]
    if isinstance(error, ConfigurationError) and not user_frames:
        return str(error)
    shown = user_frames if user_frames or isinstance(error, SyntaxError) else frames
    lines = traceback.format_list(shown) + traceback.format_exception_only(error)
    return f"The app {reference} failed to import:\n{''.join(lines).rstrip()}"
