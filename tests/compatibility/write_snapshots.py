"""Record today's HTTP, Python and command-line interfaces, so that what was added is protected from now on.

    .venv/bin/python -m tests.compatibility.write_snapshots

It refuses to record a break that CHANGELOG.md does not list.
"""

import json
import sys
from pathlib import Path

from earmark.api import openapi, table
from tests.compatibility import changelog, cli_surface, http_surface, python_surface

FOLDER = Path(__file__).parent / "snapshots"

if __name__ == "__main__":
    for name, today, breaks in [
        ("openapi.json", openapi.document(table.routes), http_surface.breaks),
        ("python.json", python_surface.current(), python_surface.breaks),
        ("cli.json", cli_surface.current(), python_surface.breaks),
    ]:
        path = FOLDER / name
        if path.exists() and (problems := changelog.unlisted(breaks(json.loads(path.read_text()), today))):
            sys.exit("\n".join([f"{name} is left as it is, because:", *problems]))
        path.write_text(json.dumps(today, indent=1) + "\n")
