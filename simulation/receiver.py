"""The app's webhook receiver. It checks each webhook, and remembers the tasks that they announce."""

import json
from collections.abc import Mapping
from typing import Any

from earmark.bookmarks import bookmark
from earmark.core.outbound import Reply
from earmark.runs import heads
from simulation.ledger import Ledger
from simulation.loop import Loop
from simulation.recorder import Recorder

HOOK_URL = "https://receiver.example/hook"
HUNG_TENANT = "hung"
"""This tenant's webhooks are never answered, even after the faults have stopped."""
WEBHOOK_DELAY_MS = 900
"""The longest that a webhook takes when nothing holds it up. One redelivery would take a second."""


class Receiver:
    def __init__(self, loop: Loop, recorder: Recorder, ledger: Ledger) -> None:
        self.announced: dict[str, tuple[int, str]] = {}
        """By task id: when its webhook was first accepted, and the task's token."""
        self.failures: dict[str, tuple[str, str]] = {}
        """By the id of each `Earmark.RunEnded` that was sent: its run's partition key and state."""
        self._loop, self._recorder, self._ledger = loop, recorder, ledger

    def check(self, payload: dict[str, Any], headers: Mapping[str, str]) -> None:
        """Check a webhook as it is sent, whether or not it will arrive."""
        ledger = self._ledger
        if task_id := payload.get("taskId"):
            key = bookmark.locate(payload["tenantId"], task_id)
            committed = key and any(r.head.pk == key[0] and key[1] in r.bookmarks for r in ledger.runs)
            self._recorder.expect(committed, "G3", f"The task {task_id} was announced and never committed.")
            ledger.expect_unchanged(f"webhook-id of {payload['tenantId']}/{task_id}", headers["webhook-id"])
        if state := payload.get("subStatus"):
            pk = heads.partition_key(payload["tenantId"], payload["workflowInstanceId"])
            self.failures[headers["webhook-id"]] = pk, state
        ledger.expect_no_secret(json.dumps({**payload, "taskToken": None, "taskUrl": None}))

    def accept(self, payload: dict[str, Any]) -> Reply:
        if task_id := payload.get("taskId"):
            self.announced.setdefault(task_id, (self._loop.now, payload["taskToken"]))
            self._loop.notify()
        return Reply(200, {}, b"")
