"""A throwaway Postgres on loopback, for DBOS. POSTGRES_BIN is the folder of its programs."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_START_SECONDS = 60


@contextmanager
def server() -> Iterator[str]:
    """Yields the URL of a database. It never waits for the disk, as the other engines' stores do not."""
    programs = Path(os.environ["POSTGRES_BIN"])
    user = "nobody" if os.geteuid() == 0 else None  # Postgres must run as an unprivileged user.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        create = [programs / "initdb", "--no-sync", "--auth=trust", "--username=bench", "-E", "UTF8", folder]
        subprocess.run(create, user=user, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        serve = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", "", "--fsync=off"]
        with subprocess.Popen(serve, user=user, cwd=folder) as postgres:
            try:
                ask = [programs / "pg_isready", "--quiet", "-h", "127.0.0.1", "-p", port, "-U", "bench"]
                give_up = time.monotonic() + _START_SECONDS
                while subprocess.run(ask).returncode:
                    if postgres.poll() is not None or time.monotonic() > give_up:
                        raise RuntimeError("Postgres did not start.")
                    time.sleep(0.05)
                yield f"postgresql://bench@127.0.0.1:{port}/bench"
            finally:
                postgres.send_signal(signal.SIGINT)  # SIGTERM would wait for every client to leave.
