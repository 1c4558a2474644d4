"""The OpenAI Agents SDK."""

import copy
import json
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from functools import wraps
from inspect import Signature, signature
from typing import Any, TypeVar, Unpack

from runlatch.core.errors import missing_extra

try:
    from agents import (
        Agent,
        FunctionTool,
        GuardrailFunctionOutput,
        Handoff,
        InputGuardrail,
        ModelBehaviorError,
        RunConfig,
        RunContextWrapper,
        Runner,
        Tool,
        ToolGuardrailFunctionOutput,
        ToolOutputGuardrail,
        ToolOutputGuardrailData,
        ToolSearchTool,
    )
    from agents import agent_tool_state as nested_runs
    from agents.sandbox import SandboxAgent
    from agents.testing import ScriptedModel, function_call
    from agents.tool_context import ToolContext
except ImportError as error:
    raise missing_extra("openai-agents", "The OpenAI Agents adapter") from error

from runlatch.integrations.frameworks import Adapter, Options, ToolCall
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import ApprovalRequired, Refused
from runlatch.sdk.run import Run

A = TypeVar("A", bound=Agent[Any])
Invoke = Callable[[ToolContext[Any], str], Awaitable[Any]]

_NAME = "runlatch"


class _Refusal(str):
    """Stands for a result, until the output guardrail hands it over past the tool's output schema."""


# A saved state finds the owner of each pause among the agent's tools. The model never sees this one.
_OWNER = Agent[Any](_NAME).as_tool(_NAME, "Owns the pauses of held calls.", is_enabled=False)


def guard_agent(root: A, guard: Guard, /, **options: Unpack[Options]) -> A:
    """Guards an agent in place, with every agent that it hands off to or uses as a tool, and returns it."""
    _Guarding(Adapter(guard, options)).cover(root)
    return root


class _Guarding:
    def __init__(self, adapter: Adapter) -> None:
        self.adapter = adapter

    def cover(self, root: Agent[Any]) -> None:
        for agent in list(self._checked(root, set())):  # an error leaves every agent as it was
            tools = [*(self._covered(tool) for tool in agent.tools if tool is not _OWNER), _OWNER]
            if list(map(id, tools)) != list(map(id, agent.tools)):  # the SDK forbids assigning in other runs
                agent.tools = tools
            if _adapter_in(agent.input_guardrails) is None:
                first: InputGuardrail[Any] = InputGuardrail(self._start, _NAME, run_in_parallel=False)
                agent.input_guardrails = [first, *agent.input_guardrails]

    def _checked(self, agent: Agent[Any], seen: set[int]) -> Iterator[Agent[Any]]:
        """This agent, and those that it reaches."""
        if id(agent) in seen:
            return
        seen.add(id(agent))
        if earlier := _adapter_in(agent.input_guardrails):
            self.adapter.check_same(earlier, f"The agent {agent.name}, or the one that it is a clone of,")
        if isinstance(agent, SandboxAgent) or type(agent).get_all_tools is not Agent.get_all_tools:
            self.adapter.cannot_guard(agent.name, "this agent gets tools that it does not list")
        for server in agent.mcp_servers:
            self.adapter.cannot_guard(server.name, "it is an MCP server, which `runlatch proxy` can guard")
        for handoff in agent.handoffs:
            if not isinstance(handoff, Handoff):
                yield from self._checked(handoff, seen)
            elif isinstance(target := handoff._agent_ref and handoff._agent_ref(), Agent):
                yield from self._checked(target, seen)
            else:
                self.adapter.cannot_guard(
                    handoff.tool_name, "this handoff does not say which agent it starts"
                )
        for tool in agent.tools:
            if isinstance(tool, FunctionTool):
                if earlier := _adapter_in(tool.tool_output_guardrails):
                    self.adapter.check_same(earlier, f"The tool {tool.name}")
                if tool._agent_instance is not None and tool is not _OWNER:
                    yield from self._checked(tool._agent_instance, seen)
            elif not isinstance(tool, ToolSearchTool):  # that one only finds function tools
                self.adapter.cannot_guard(tool.name, f"a {type(tool).__name__} is not a function tool")
        yield agent

    def _covered(self, tool: Tool) -> Tool:
        if isinstance(tool, FunctionTool) and _adapter_in(tool.tool_output_guardrails) is None:
            return self._guarded(tool)
        return tool

    def _hand_over(self, data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        if isinstance(data.output, _Refusal):
            return ToolGuardrailFunctionOutput.reject_content(str(data.output))
        return ToolGuardrailFunctionOutput.allow()

    async def _start(self, context: RunContextWrapper[Any], agent: Agent[Any], given: Any) -> Any:
        self.cover(agent)  # it may be a clone, or have gained a tool
        await self.adapter.aprompt(self._run(context), _prompt(given))
        return GuardrailFunctionOutput(output_info=None, tripwire_triggered=False)

    def _run(self, context: RunContextWrapper[Any]) -> Run:
        own = context.context
        key = own.get("run_id") if isinstance(own, Mapping) else getattr(own, "run_id", None)
        return self.adapter.run(context, key, 'Run it with context={"run_id": ...}, or pass `run_id=`.')

    def _guarded(self, original: FunctionTool) -> FunctionTool:
        """A copy, guarded inside the SDK's error handler, where the tool's own exception can be seen."""
        tool = copy.copy(original)
        first: ToolOutputGuardrail[Any] = ToolOutputGuardrail(self._hand_over, _NAME)
        tool.tool_output_guardrails = [first, *(tool.tool_output_guardrails or ())]
        handler: Any = tool.on_invoke_tool
        invoke: Invoke = getattr(handler, "_invoke_tool_impl", handler)

        @wraps(invoke, assigned=())
        async def guarded(context: ToolContext[Any], text: str) -> Any:
            run = self._run(context)
            if tool._agent_instance is not None:  # like a handoff, it is no call: its own tools are
                with self.adapter.enclosing(run):
                    return await invoke(context, text)
            return await self._call(run, context, _validated(original, invoke, context, text))

        del guarded.__wrapped__  # the SDK reads the signature to choose which context to pass
        if invoke is handler:
            tool.on_invoke_tool = guarded
        else:
            handler._invoke_tool_impl = guarded
        return tool

    async def _call(self, run: Run, context: ToolContext[Any], call: ToolCall) -> Any:
        assert context.tool_call is not None
        scope = nested_runs.get_agent_tool_state_scope(context)
        if (
            pause := nested_runs.consume_agent_tool_run_result(context.tool_call, scope_id=scope)
        ) is not None:
            [item] = pause.interruptions
            call.resumed, answers = item.call_id, nested_runs._nested_decision_state(pause)._context
            assert answers is not None
            if (
                answers.get_approval_status(item.name or "", item.call_id or "", existing_pending=item)
                is False
            ):
                return _Refusal("The user declined this call. Do not repeat it.")
        try:
            return await self.adapter.acall(run, call)
        except ApprovalRequired as held:
            nested_runs.record_agent_tool_run_result(
                context.tool_call, await _paused_run(context, held), scope_id=scope
            )
            return _Refusal(held.for_agent)
        except Refused as refusal:
            return _Refusal(refusal.for_agent)


def _adapter_in(guardrails: list[Any] | None) -> Adapter | None:
    """The adapter that has guarded the agent or tool with these guardrails."""
    owners = (getattr(each.guardrail_function, "__self__", None) for each in guardrails or ())
    return next((owner.adapter for owner in owners if isinstance(owner, _Guarding)), None)


async def _paused_run(context: ToolContext[Any], held: ApprovalRequired) -> Any:
    """A run that stands at an approval of this call, under the request's id. It is never resumed.

    `needs_approval` is asked once, before the tool runs, so it can neither hold a result nor pause again.
    The SDK also pauses for a tool's nested run, and then calls the tool again.
    """

    async def never(*_: object) -> None:
        raise AssertionError

    stand_in = FunctionTool(context.tool_name, "", {}, never, strict_json_schema=False, needs_approval=True)
    model = ScriptedModel([[function_call(stand_in.name, context.tool_arguments, call_id=held.request_id)]])
    agent: Agent[Any] = Agent(_NAME, instructions=str(held), model=model, tools=[stand_in])
    return await Runner.run(agent, [], run_config=RunConfig(tracing_disabled=True))


def _validated(tool: FunctionTool, invoke: Invoke, context: ToolContext[Any], text: str) -> ToolCall:
    """The call with the very objects that the tool will get. Bad arguments fail as they do in the SDK."""
    invalid = ModelBehaviorError(f"Invalid JSON input for tool {tool.name}")
    try:
        given = json.loads(text or "{}")
    except (ValueError, RecursionError):
        raise invalid from None
    if not isinstance(given, dict):
        raise invalid
    if (prepare := getattr(invoke, "__agents_prepare_arguments__", None)) is None:

        async def invoke_with_json(arguments: dict[str, Any]) -> Any:
            return await invoke(context, json.dumps(arguments))

        return ToolCall(tool.qualified_name, given, invoke_with_json)
    prepared, fields = prepare(text, tool.name), tool.params_json_schema.get("properties", {})
    if not (prepared.args or prepared.kwargs or prepared.unchanged) and fields:
        raise invalid
    parameters = [each for each in signature(tool.__wrapped__).parameters.values() if each.name in fields]
    bound = Signature(parameters).bind(*prepared.args, **prepared.kwargs)

    async def invoke_prepared(arguments: dict[str, Any]) -> Any:
        bound.arguments.update(arguments)
        context._function_tool_arguments = replace(prepared, args=list(bound.args), kwargs=bound.kwargs)
        return await invoke(context, text)

    return ToolCall(tool.qualified_name, dict(bound.arguments), invoke_prepared)


def _prompt(given: Any) -> list[str]:
    """The text of the user's messages that end the input."""
    if isinstance(given, str):
        return [given]
    texts: list[str] = []
    for item in reversed(given):
        if not isinstance(item, dict) or item.get("role") != "user":
            break
        content = item["content"]
        texts[:0] = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
    return texts
