"""How a run failed, as the API shows it and as a failure handler is given it. It imports only pydantic."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field


class _Frozen(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        serialize_by_alias=True,
        validate_by_name=True,
        json_schema_serialization_defaults_required=True,
    )


class Frame(_Frozen):
    file: str
    line: int
    function: str


class Failure(_Frozen):
    type: str
    message: str
    operation: str | None = None
    operation_id: str | None = Field(
        default=None, alias="operationId", description="Its entry in the journal."
    )
    stack: list[Frame] = Field(default_factory=list, description="The app's own frames, outermost first.")
    cause: "Failure | None" = Field(default=None, description="The error that led to this one.")


class RunEnded(_Frozen):
    """The input of a workflow with `on_failure=True`: another run of the tenant has stopped."""

    instance_id: str
    workflow: str
    sub_status: Literal["Faulted", "Interrupted"]
    error: Failure
