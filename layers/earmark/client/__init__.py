"""A typed client for the HTTP API."""

from earmark.client.client import Client
from earmark.client.outcomes import NoReply, Receipt, StillRunning
from earmark.client.transport import Unreachable

__all__ = ["Client", "NoReply", "Receipt", "StillRunning", "Unreachable"]
