"""The message in a record from one of Earmark's own queues, whichever version sent it."""

import json

from earmark.messaging import messages
from earmark.messaging.batches import Record
from earmark.storage.rows import NewerFormat


def message_in(record: Record) -> messages.Message:
    """Raises ValueError if it is none, and NewerFormat if a later version sent it. It then stays queued."""
    fields = json.loads(record.body)
    if not isinstance(fields, dict) or not isinstance(version := fields.get("v", 1), int):
        raise ValueError("The record holds no message of Earmark's.")
    if version > messages.FORMAT:
        raise NewerFormat(f"A message has format {version}, and this version reads up to {messages.FORMAT}.")
    if version < messages.FORMAT:
        from earmark.upgrade.messages import upgraded  # Here, so that no other message pays for loading it.

        fields = upgraded(fields, ordered=record.ordered)
    return messages.parse(fields, ordered=record.ordered)
