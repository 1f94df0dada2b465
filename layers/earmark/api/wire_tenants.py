"""What travels over HTTP on the operator's routes."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from earmark.api.wire import Envelope, Model, Name, Stats

PermissionName = Literal["read", "run", "tasks", "events", "connections", "tokens", "snapshots", "admin"]


class Tenant(Model):
    id: str
    state: Literal["Active", "Erasing"]
    backlog: Stats


class KeyRequest(Envelope):
    permissions: list[PermissionName] | None = Field(default=None, min_length=1, description="Else all.")
    label: Name | None = None


class Key(Model):
    id: str
    tenant_id: str
    permissions: list[str]
    label: str | None
    created_at: datetime


class NewKey(Key):
    key: str = Field(repr=False, description="Shown this once: only its hash is stored.")
