"""The commands, as they are stored. Each is safe to carry out twice."""

from functools import cache
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from earmark.values.codec.encoded import Encoded


def _left_out_if_none() -> Any:
    """A field that is stored only for the apps that use it."""
    return Field(default=None, exclude_if=lambda value: value is None)


class _Command(BaseModel, frozen=True, defer_build=True):
    """A command holds no tenant: that is part of its item's key."""

    marks: dict[str, Any] = Field(default_factory=dict, exclude=True)
    """Of the one value that it carries. They are stored beside the command's JSON."""


class StartDefinition(_Command, frozen=True):
    kind: Literal["start"] = "start"
    workflow: str
    instance_id: str
    input: Any = None
    correlation_id: str | None = None
    parent: tuple[str, str] | None = None
    """None for a failure handler."""
    depth: int
    from_handler: bool | None = _left_out_if_none()
    tags: dict[str, str] | None = _left_out_if_none()
    lenders: tuple[str, ...] = Field(default=(), exclude_if=lambda lenders: not lenders)


class Signal(_Command, frozen=True):
    action: Literal["signal"] = "signal"
    key: str
    name: str
    payload: Any = None


class Cancel(_Command, frozen=True):
    """Cancel a child. It holds enough to create the child as cancelled, should it overtake the start."""

    action: Literal["cancel"] = "cancel"
    workflow: str
    parent: tuple[str, str]
    forced: bool = False


class Resume(_Command, frozen=True):
    """A parent was retried. Its child goes on from where it faulted, and reports to a new bookmark."""

    action: Literal["resume"] = "resume"
    parent: tuple[str, str]
    lenders: tuple[str, ...] = Field(default=(), exclude_if=lambda lenders: not lenders)


class RunInstance(_Command, frozen=True):
    kind: Literal["run"] = "run"
    instance_id: str
    cause: Annotated[Signal | Cancel | Resume, Field(discriminator="action")]


class _Publish(_Command, frozen=True):
    key: str
    name: str
    payload: Any = None
    correlation_id: str | None = None
    depth: int
    from_handler: bool | None = _left_out_if_none()


class TriggerWorkflows(_Publish, frozen=True):
    kind: Literal["trigger"] = "trigger"


class ResumeWorkflows(_Publish, frozen=True):
    kind: Literal["resume"] = "resume"


class OpenGate(_Command, frozen=True):
    kind: Literal["gate"] = "gate"
    gate: str


class SendWebhook(_Command, frozen=True):
    """Post a webhook. It holds no secret: the URL is named by a digest, and a token is added at delivery."""

    kind: Literal["webhook"] = "webhook"
    message_id: str
    endpoint: str
    all_endpoints: list[str]
    event_type: str
    created_at: int
    payload: dict[str, Any]
    task_name: str | None = None


Command = StartDefinition | RunInstance | TriggerWorkflows | ResumeWorkflows | OpenGate | SendWebhook


def encode(command: Command) -> Encoded:
    return Encoded(command.model_dump(), command.marks)


def parse(stored: Encoded) -> Command:
    return _adapter().validate_python(stored.json).model_copy(update={"marks": stored.marks})


@cache
def _adapter() -> TypeAdapter[Command]:
    return TypeAdapter(Annotated[Command, Field(discriminator="kind")])
