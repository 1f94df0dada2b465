"""The same verbs over HTTP, `Client`, the command line and the test kit, as a user of each would do them."""

import json
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

import urllib3

from benchmarks.stacks import ROOT
from earmark import Client
from earmark.testing import System

PATIENCE = timedelta(minutes=5)


class Interface(Protocol):
    def run(self, workflow: str, input: Any) -> Any:
        """Start a run, and return its output."""

    def ask(self, run: str, name: str, input: Any) -> Any: ...

    def chunks(self, run: str) -> list[Any]:
        """Of a run that is about to end."""

    def redo(self, run: str, step: str) -> None: ...

    def resume(self, workflow: str) -> None: ...

    def export(self, run: str) -> str: ...

    def inbox(self, assignee: str) -> list[Any]: ...


class OverHttp:
    def __init__(self, url: str, key: str) -> None:
        self._url, self._headers = url, {"Authorization": f"ApiKey {key}"}
        self._http = urllib3.PoolManager()

    def run(self, workflow: str, input: Any) -> Any:
        path = f"/workflow-definitions/{workflow}/dispatch?wait=25"
        run = self._call("POST", path, {"input": input})["instance"]
        while run["status"] == "Running":
            run = self._call("GET", f"/workflow-instances/{run['id']}?wait=25")
        return self._http.request("GET", run["outputUrl"]).json() if run.get("outputUrl") else run["output"]

    def ask(self, run: str, name: str, input: Any) -> Any:
        path = f"/workflow-instances/{run}/requests/{name}?wait=25"
        return self._call("POST", path, {"input": input})["result"]

    def chunks(self, run: str) -> list[Any]:
        path = f"/workflow-instances/{run}/stream?wait=25"
        pages = [self._call("GET", path)]
        while not pages[-1]["ended"]:
            pages.append(self._call("GET", f"{path}&cursor={pages[-1]['nextCursor']}"))
        return [item["value"] for page in pages for item in page["items"]]

    def redo(self, run: str, step: str) -> None:
        self._call("POST", f"/workflow-instances/{run}/redo", {"steps": [step]})

    def resume(self, workflow: str) -> None:
        self._call("POST", f"/workflow-definitions/{workflow}/resume", {})

    def export(self, run: str) -> str:
        """No route gives the file, so this reads the journal, which is most of it."""
        return json.dumps(self._items(f"/workflow-instances/{run}/journal?pageSize=10000"))

    def inbox(self, assignee: str) -> list[Any]:
        return self._items(f"/tasks?assignee={assignee}")

    def _items(self, path: str) -> list[Any]:
        pages = [self._call("GET", path)]
        while cursor := pages[-1]["nextCursor"]:
            pages.append(self._call("GET", f"{path}&cursor={cursor}"))
        return [item for page in pages for item in page["items"]]

    def _call(self, method: str, path: str, body: Any = None) -> Any:
        reply = self._http.request(method, self._url + path, json=body, headers=self._headers)
        assert reply.status < 300, reply.data
        return reply.json()


class ByClient:
    def __init__(self, url: str, key: str) -> None:
        self._client = Client(url, key)

    def run(self, workflow: str, input: Any) -> Any:
        return self._client.run(workflow, input, timeout=PATIENCE).output

    def ask(self, run: str, name: str, input: Any) -> Any:
        return self._client.ask(run, name, input)

    def chunks(self, run: str) -> list[Any]:
        return [item.value for item in self._client.stream(run)]

    def redo(self, run: str, step: str) -> None:
        self._client.redo(run, [step])

    def resume(self, workflow: str) -> None:
        self._client.resume(workflow)

    def export(self, run: str) -> str:
        return self._client.export(run)

    def inbox(self, assignee: str) -> list[Any]:
        return list(self._client.tasks(assignee=assignee))


class ByCommand:
    """Each command is a new process."""

    def __init__(self, url: str, key: str) -> None:
        self._options = ["--url", url, "--api-key", key]

    def run(self, workflow: str, input: Any) -> Any:
        printed = self._command("run", workflow, "--input", "-", "--wait", "--json", stdin=json.dumps(input))
        return json.loads(printed)["output"]

    def ask(self, run: str, name: str, input: Any) -> Any:
        return json.loads(self._command("instances", "ask", run, name, "--input", json.dumps(input)))

    def chunks(self, run: str) -> list[Any]:
        lines = self._command("instances", "follow", run, "--json").splitlines()
        return [json.loads(line)["value"] for line in lines]

    def redo(self, run: str, step: str) -> None:
        self._command("instances", "redo", run, "--step", step, "--yes")

    def resume(self, workflow: str) -> None:
        self._command("workflows", "resume", workflow)

    def export(self, run: str) -> str:
        return self._command("instances", "export", run)

    def inbox(self, assignee: str) -> list[Any]:
        return json.loads(self._command("tasks", "list", "--assignee", assignee, "--json"))

    def _command(self, *arguments: str, stdin: str = "") -> str:
        command = [Path(sys.executable).with_name("earmark"), *arguments, *self._options]
        done = subprocess.run(command, input=stdin, cwd=ROOT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout


class InTheKit:
    def __init__(self, system: System) -> None:
        self._system = system

    def run(self, workflow: str, input: Any) -> Any:
        run = self._system.start(workflow, input)
        return self._system.instance(run, wait=25).output

    def ask(self, run: str, name: str, input: Any) -> Any:
        return self._system.ask(run, name, input)

    def chunks(self, run: str) -> list[Any]:
        return self._system.chunks(run)

    def redo(self, run: str, step: str) -> None:
        self._system.redo(run, [step])

    def resume(self, workflow: str) -> None:
        self._system.resume(workflow)

    def export(self, run: str) -> str:
        return self._system.export(run)

    def inbox(self, assignee: str) -> list[Any]:
        return self._system.tasks(assignee=assignee)
