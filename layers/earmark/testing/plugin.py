"""The pytest plugin, which pytest finds by itself once Earmark is installed."""

from collections.abc import Iterator
from typing import Any

import pytest

from earmark.authoring.app import App
from earmark.core.errors import ConfigurationError
from earmark.testing.system import System


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "earmark(app=None, **settings): what the `system` fixture runs.")


@pytest.fixture
def system(request: pytest.FixtureRequest) -> Iterator[System]:
    """A fresh System for the App of this test.

    That is the first of: the argument of `@pytest.mark.earmark`, a global `app` in the test's module,
    and a fixture named `app`. The marker's keywords go to System.
    """
    options: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers("earmark"))):
        options |= dict(zip(["app"], marker.args, strict=False)) | dict(marker.kwargs)
    app = options.pop("app", None) or getattr(request.module, "app", None)
    if not isinstance(app, App):
        try:
            app = request.getfixturevalue("app")
        except pytest.FixtureLookupError:
            raise ConfigurationError(
                "The `system` fixture needs an App. Import yours as `app` in the test's module, define a "
                "fixture named `app`, or mark the test with @pytest.mark.earmark(your_app)."
            ) from None
    with System(app, **options) as opened:
        yield opened
