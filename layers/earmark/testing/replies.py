"""A raw reply, and `Client`'s replies with the short names that tests read."""

import base64
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from pydantic import BaseModel

from earmark.api import wire
from earmark.core.errors import refusal_for


@dataclass(frozen=True)
class Response:
    status: int
    headers: Mapping[str, str] = field(repr=False)
    """Names in lower case."""
    body: bytes

    @classmethod
    def of(cls, reply: Mapping[str, Any]) -> Self:
        text = reply.get("body") or ""
        headers = {name.lower(): value for name, value in (reply.get("headers") or {}).items()}
        body = base64.b64decode(text) if reply.get("isBase64Encoded") else text.encode()
        return cls(int(reply["statusCode"]), headers, body)

    @property
    def text(self) -> str:
        return self.body.decode()

    @property
    def json(self) -> Any:
        return json.loads(self.body) if self.body else None

    def checked(self) -> Any:
        """The JSON of a 2xx. Any other answer raises the Refusal for its status."""
        if self.status < 300:
            return self.json
        problem = self.json or {}
        detail = problem.get("detail") or f"HTTP {self.status}"
        raise refusal_for(self.status, detail, problem.get("code"), mistakes=problem.get("errors"))


class Dispatched(wire.Dispatched):
    @property
    def instance_id(self) -> str:
        return self.workflow_instance_id


class Task(wire.Task):
    tenant: str

    @property
    def id(self) -> str:
        return self.task_id

    @property
    def name(self) -> str:
        return self.task_name

    @property
    def payload(self) -> Any:
        return self.task_payload

    @property
    def instance_id(self) -> str:
        return self.workflow_instance_id


class Instance(wire.Instance):
    error: Any
    """As JSON."""

    @property
    def workflow(self) -> str:
        return self.definition_id

    @property
    def json(self) -> Mapping[str, Any]:  # type: ignore[override]
        """The whole answer of the API."""
        return json_of(self)


def json_of(reply: BaseModel) -> dict[str, Any]:
    return reply.model_dump(mode="json")
