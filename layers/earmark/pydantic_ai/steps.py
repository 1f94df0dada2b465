"""Runs an agent's model requests, tool calls and other durable operations as steps.

A step's name has the agent's and the tool's, and nothing of the prompt or the model, so those may change.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from datetime import timedelta
from typing import Any, Literal, TypedDict, cast

from pydantic import TypeAdapter
from pydantic_ai import RunContext, RunUsage
from pydantic_ai.durable_exec import (
    NON_RETRYABLE_ERRORS,
    BoundDurableOperation,
    DurableOperation,
    DurableOperationBackend,
    EventStreamHandlerId,
    JournalOperationNamer,
    ModelRequestId,
    ToolsetCallToolId,
    durable_unit_scope,
)
from pydantic_ai.exceptions import ModelQuotaExceededError, ModelRequestRejectedError
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.toolsets import ToolsetTool

from earmark.authoring.base_context import BaseContext
from earmark.core import bounds
from earmark.core.errors import ConfigurationError, RetryAfter, StepFailed
from earmark.declarations.catalog import AGENT_PREFIX, Retry, StepSpec, check_retry, check_time_limit
from earmark.declarations.limits import Limit, check_limits
from earmark.pydantic_ai import errors, stamps
from earmark.replay.arguments import Arguments
from earmark.replay.attempts.current import current_step
from earmark.replay.coroutines import loop as loops
from earmark.replay.retry_plan import RetryPlan
from earmark.replay.steps import step
from earmark.values.codec import Codec

METADATA_KEY = "earmark"

_NEVER_RETRIED = (*NON_RETRYABLE_ERRORS, ModelRequestRejectedError, ModelQuotaExceededError)
_RESULT = Codec[Any](Any, "The result of an agent's step", reads_only_its_own=True)
_USED, _USAGE = "used", TypeAdapter(RunUsage)


class StepOptions(TypedDict, total=False):
    """As those of `@app.step`. The function in a limit's `by` is given the `RunContext`."""

    retry: Retry
    timeout: timedelta
    at_most_once: bool
    limits: Iterable[Limit]


def checked_options(what: str, options: object) -> StepOptions:
    known = StepOptions.__optional_keys__
    if not isinstance(options, dict) or not options.keys() <= known:
        raise ConfigurationError(
            f"{what} must be StepOptions, with some of {sorted(known)}, not {options!r}."
        )
    check_time_limit(f"The timeout of {what}", options.get("timeout"))
    check_retry(options.get("retry"), options.get("at_most_once", False))
    limits = {"limits": check_limits(options["limits"])} if "limits" in options else {}
    return cast(StepOptions, options | limits)


class Backend(DurableOperationBackend[StepOptions]):
    def __init__(
        self, agent: str, model_steps: StepOptions, tool_steps: StepOptions, *, handles_events: bool
    ) -> None:
        self._agent, self._tool_steps, self._handles_events = agent, tool_steps, handles_events
        self._by_role = {"model": model_steps, "tool": tool_steps}

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> "_Bound":
        if isinstance(operation.operation_id, EventStreamHandlerId) and not self._handles_events:
            return _Skipped(self._agent, operation, {})
        return _Bound(self._agent, operation, self._by_role.get(operation.config_role, {}))

    def config_for_tool(
        self, operation: DurableOperation[Any, Any, Any], *, tool: object | None, tool_name: str
    ) -> StepOptions | Literal[False]:
        own = (tool.tool_def.metadata or {}).get(METADATA_KEY, {}) if isinstance(tool, ToolsetTool) else {}
        if own is False:
            return False
        options = checked_options(f"The metadata {METADATA_KEY!r} of the tool {tool_name!r}", own)
        shared = self._tool_steps.copy()
        if options.get("at_most_once"):
            shared.pop("retry", None)
        return shared | options

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()

    def execution_attempt(self) -> int:
        try:
            return current_step().attempt
        except ConfigurationError:
            return 1


class _Bound(BoundDurableOperation[Any, Any, Any]):
    def __init__(self, agent: str, operation: DurableOperation[Any, Any, Any], options: StepOptions) -> None:
        self._agent, self._operation, self._options = agent, operation, options

    @property
    def operation(self) -> DurableOperation[Any, Any, Any]:
        return self._operation

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        if (loop := loops.running()) is None:
            return await self._operation.handler(params)
        replay, options, begun = loop.replay, cast(StepOptions, config or self._options), []
        run_context = getattr(params, "run_context", None) or getattr(params, "ctx", None)
        spec, call = self._spec(params, run_context, options), self._call_by_model(run_context)
        matched = Arguments.plain(**({"arguments": call.args_as_json_str()} if call else {}))
        for limit in spec.limits:
            replay.catalog.check_limit(limit)

        def start() -> step.StepFuture:
            branch, plan = replay.branch, replay.branch.retry_plan
            if self._operation.config_role == "model":  # To ask another model makes up for no failure.
                branch.retry_plan = RetryPlan()
            try:
                begun.append(step.start(replay, spec, None, (), {}, matched=matched))
            finally:
                branch.retry_plan = plan
            return begun[0]

        # The workflow's variables lead to its loop and its executor, which a step must not touch.
        with BaseContext(replay).scope(scope_of(call)) if call else nullcontext():
            handle = loop.context_outside.copy().run(loop.operations.begin, start)
        try:
            payload = await handle
        except StepFailed as failed:
            outcome = begun[0].operation.outcome
            recorded = outcome and replay.history.load(outcome.value).json.get("details")
            if error := recorded and errors.rebuilt(recorded):
                raise error from failed
            raise
        result = self._loaded(payload, params)
        if isinstance(response := getattr(result, "response", result), ModelResponse):
            stamps.note_recorded(replay, response)
        return result

    def _loaded(self, payload: Any, params: Any) -> Any:
        id = self._operation.operation_id
        if isinstance(id, ModelRequestId) and not id.streaming:
            payload = payload.get("response", payload)  # If it was streamed, it may have more around it.
        elif isinstance(id, ToolsetCallToolId) and _USED in payload:
            params.ctx.usage.incr(_USAGE.validate_python(payload[_USED]))
            payload = {key: value for key, value in payload.items() if key != _USED}
        return self._operation.result_codec.load(payload)

    async def _performed(self, params: Any) -> Any:
        """A tool counts on a usage of its own, as when it delegates. A replay adds what it used, too."""
        operation = self._operation
        if not isinstance(operation.operation_id, ToolsetCallToolId):
            return operation.result_codec.dump(await operation.handler(params))
        before = deepcopy(params.ctx.usage)
        ctx = replace(params.ctx, usage=deepcopy(before))
        payload: Any = operation.result_codec.dump(await operation.handler(replace(params, ctx=ctx)))
        if ctx.usage != before:
            payload[_USED] = _USAGE.dump_python(ctx.usage - before, mode="json")
        return payload

    def _spec(self, params: Any, run_context: RunContext[Any] | None, options: StepOptions) -> StepSpec:
        operation = self._operation

        async def attempt(ctx: RunContext[Any] | None = run_context) -> object:
            """A limit's key is made from the arguments, defaults included."""
            try:
                with durable_unit_scope():
                    return await self._performed(params)
            except Exception as error:
                if operation.config_role == "model" and (pause := errors.pause_for(error)) is not None:
                    raise RetryAfter(pause) from error
                raise

        retry = check_retry(options.get("retry"), at_most_once := options.get("at_most_once", False))
        return StepSpec(
            bounds.check_name("The name of an agent's step", self._name(params)),
            attempt,
            0,
            replace(retry, non_retryable=(*retry.non_retryable, *_NEVER_RETRIED)),
            inspect.Signature(),
            {},
            _RESULT,
            timeout=options.get("timeout"),
            at_most_once=at_most_once,
            limits=tuple(options.get("limits", ())),
            details=errors.details,
        )

    def _name(self, params: Any) -> str:
        id = self._operation.operation_id
        if isinstance(id, ModelRequestId):
            what = "model"
        elif isinstance(id, ToolsetCallToolId):
            what = f"tool:{params.name}"
        else:
            what = JournalOperationNamer("").operation_name(id).removeprefix("__")
        return f"{AGENT_PREFIX}{self._agent}/{what}"

    def _call_by_model(self, ctx: RunContext[Any] | None) -> ToolCallPart | None:
        """The call as a recorded response has it. Its id tells it from those beside it, in any order."""
        if ctx is None or not isinstance(self._operation.operation_id, ToolsetCallToolId):
            return None
        last = next((each for each in reversed(ctx.messages) if isinstance(each, ModelResponse)), None)
        return (
            next((call for call in last.tool_calls if call.tool_call_id == ctx.tool_call_id), None)
            if last
            else None
        )


class _Skipped(_Bound):
    """Only the model's text is streamed, so the events of tool calls need no steps."""

    async def __call__(self, params: Any, *, config: object | None = None) -> None:
        pass


def scope_of(call: ToolCallPart) -> str:
    return bounds.printable(call.tool_call_id, bounds.NAME_CHARACTERS) or call.tool_name
