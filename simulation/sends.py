"""Checks that a run's signal or event leaves only once it is committed, and that it then does (G3)."""

from collections.abc import Iterable
from typing import Any

from earmark.outbox.items import Item
from earmark.runs import entries
from earmark.runs.heads import Head
from earmark.values import jsontext
from simulation.recorder import Recorder
from simulation.runs import Run


class Sends:
    def __init__(self, recorder: Recorder) -> None:
        self.confirmed: set[str] = set()
        """The items that have outlived their marker."""
        self._recorder = recorder
        self._markers: dict[str, set[str | None]] = {}
        """By the partition of a send's receipt, the marker of each try at staging it."""
        self._committed: set[str] = set()
        self._done: set[str] = set()

    def on_head(self, head: Head) -> None:
        self._committed |= {head.marker} if head.marker else set()

    def on_item(self, item: Item, command: Any) -> None:
        if item.confirmed:
            self.confirmed.add(item.sk)
            was_committed = item.marker in self._committed
            self._recorder.expect(was_committed, "G3", f"{item.sk} is confirmed, and was never committed.")
        if item.owner_sk and (key := _key_of(command)):
            self._markers.setdefault(_receipt_of(item.tenant, key), set()).add(item.marker)

    def on_receipt(self, pk: str) -> None:
        if markers := self._markers.get(pk):
            self._done.add(pk)
            self._recorder.expect(markers & self._committed, "G3", "An event left before it was committed.")

    def on_dead_letter(self, tenant: str, command: Any) -> None:
        if key := _key_of(command):
            self._done.add(_receipt_of(tenant, key))

    def check_all_left(self, runs: Iterable[Run]) -> None:
        for run in runs:
            for incarnation, journal in run.journals.items():
                for send in journal.operations.values():
                    if isinstance(send.opening, entries.Send):
                        receipt = _receipt_of(run.head.tenant, f"{run.head.id}.{incarnation}{send.key}")
                        problem = f"The {send.label} of {run.head.pk} was committed, and never left."
                        self._recorder.expect(receipt in self._done, "G3", problem)


def _key_of(command: Any) -> str | None:
    key: str | None = (command.get("cause") or command).get("key")
    return key


def _receipt_of(tenant: str, key: str) -> str:
    return f"{tenant}/event-receipt/{jsontext.digest(('command', key))}"
