"""Pydantic AI."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self, Unpack

from runlatch.core.errors import missing_extra

try:
    import pydantic_ai
    from pydantic_ai import RunContext
    from pydantic_ai.agent import AbstractAgent
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.messages import ModelResponse, TextContent, ToolReturn, UserPromptPart
    from pydantic_ai.models import ModelRequestContext
    from pydantic_ai.toolsets import AbstractToolset, ExternalToolset, ToolsetTool, WrapperToolset
except ImportError as error:
    raise missing_extra("pydantic-ai", "The Pydantic AI adapter") from error

from runlatch.core.operations import Report
from runlatch.integrations.frameworks import (
    Adapter,
    Options,
    ToolCall,
    describe_pause,
    guarded_twice,
    is_failure,
    is_nested,
)
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import ApprovalRequired, Refused

_NATIVE = "the model's provider runs it"
_EXTERNAL = "it runs outside the agent"


class RunlatchCapability(AbstractCapability[Any]):
    """Give it to `Agent(capabilities=[...])`, and list `DeferredToolRequests` among the output types."""

    def __init__(self, guard: Guard, **options: Unpack[Options]) -> None:
        self._adapter = Adapter(guard, options)
        self._guarded: set[str] = set()

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")  # so that nothing changes a call after it is judged

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> Self:
        for native in agent.root_capability.get_native_tools():
            if not callable(native):
                self._check_native(native)
        for toolset in agent.toolsets:
            toolset.apply(self._check_toolset)
        self._check_outputs(getattr(agent, "_output_schema", None))
        return self

    def _check_outputs(self, schema: Any) -> None:
        """An output function ends the run, so it can neither pause nor hand the model a refusal."""
        for name in _output_functions(schema):
            self._adapter.cannot_guard(name, "it runs as the agent's output, with no tool call")

    def _check_native(self, tool: Any) -> None:
        if tool.kind != "tool_search":  # it only finds function tools
            self._adapter.cannot_guard(tool.kind, _NATIVE)

    def _check_toolset(self, toolset: AbstractToolset[Any]) -> None:
        for tool in toolset.tool_defs if isinstance(toolset, ExternalToolset) else ():
            self._adapter.cannot_guard(tool.name, _EXTERNAL)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
        return _GuardedToolset(toolset, self._adapter, self._guarded)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        if sum(isinstance(each, RunlatchCapability) for each in ctx.capabilities.values()) > 1:
            raise guarded_twice("The agent and its run have two Runlatch capabilities")
        await self._adapter.aprompt(self._adapter.run(ctx, ctx.conversation_id), _prompt(ctx))

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """A run may bring tools or outputs that the agent did not have."""
        submitter: Any = ctx._output_submitter  # nothing public leads to the run's own output type
        self._check_outputs(submitter.ctx.deps.output_schema)
        parameters = request_context.model_request_parameters
        for native in parameters.native_tools:
            self._check_native(native)
        for tool in parameters.function_tools:
            if tool.kind == "external":
                self._adapter.cannot_guard(tool.name, _EXTERNAL)
            elif tool.name not in self._guarded and tool.tool_kind not in ("tool-search", "capability-load"):
                self._adapter.cannot_guard(tool.name, "another capability runs it")
        return request_context


@dataclass
class _GuardedToolset(WrapperToolset[Any]):
    adapter: Adapter
    names: set[str]

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        self.names.update(tools)
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        if tool.tool_def.kind == "output":
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)

        async def function(arguments: dict[str, Any]) -> Any:
            try:
                return await self.wrapped.call_tool(name, arguments, ctx, tool)
            except pydantic_ai.CallDeferred:
                self.adapter.cannot_guard(name, "its result comes from outside the agent")
                raise

        call = ToolCall(
            name, tool_args, function, _read, (pydantic_ai.ApprovalRequired,), resumed=_resumed(ctx)
        )
        try:
            return await self.adapter.acall(self.adapter.run(ctx, ctx.conversation_id), call)
        except Refused as refusal:
            # An agent that runs inside a tool has nobody to resume it.
            if isinstance(refusal, ApprovalRequired) and not is_nested():
                raise pydantic_ai.ApprovalRequired(describe_pause(name, refusal)) from None
            if is_failure(refusal):
                raise pydantic_ai.ToolFailed(refusal.for_agent) from None
            return refusal.for_agent


def _output_functions(part: Any) -> Iterator[str]:
    """The functions that the model can pick in an output schema, or in one of its parts."""
    schema, choices = getattr(part, "_function_schema", None), getattr(part, "_choice_values", None) or {}
    for function in filter(callable, [schema and schema.function, *choices.values()]):
        yield getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    inner = [getattr(part, name, None) for name in ("text_processor", "toolset")]
    inner += [each for name in ("processors", "_processors") for each in getattr(part, name, {}).values()]
    for each in filter(None, inner):
        yield from _output_functions(each)


def _resumed(ctx: RunContext[Any]) -> str | None:
    if not ctx.tool_call_approved:
        return None
    asked = next(message for message in reversed(ctx.messages) if isinstance(message, ModelResponse))
    return f"{asked.timestamp.timestamp()}:{ctx.tool_call_id}"


def _read(value: Any) -> tuple[Any, Report]:
    if not isinstance(value, ToolReturn):
        return value, "success"
    result = value.return_value
    if value.content is None:
        return result, "success"
    fields = result if isinstance(result, dict) else {"return_value": result}
    return {**fields, "tool_content": value.content}, "success"


def _prompt(ctx: RunContext[Any]) -> list[str]:
    """A chat interface passes the prompt as the history's last message. Attachments are not trusted."""
    prompts = [ctx.prompt]
    if ctx.prompt is None and ctx.messages:
        parts = ctx.messages[-1].parts
        # A tool's extra content also travels as a user prompt, beside its result.
        if not any(hasattr(part, "tool_call_id") for part in parts):
            prompts = [part.content for part in parts if isinstance(part, UserPromptPart)]
    items = [item for each in prompts for item in ([each] if isinstance(each, str) else each or ())]
    return [i.content if isinstance(i, TextContent) else i for i in items if isinstance(i, str | TextContent)]
