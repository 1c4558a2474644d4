"""Google's Agent Development Kit."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from inspect import Parameter
from typing import Any, Unpack

from runlatch.core.errors import ConfigError, missing_extra

try:
    from google.adk.agents import (
        BaseAgent,
        InvocationContext,
        LlmAgent,
        LoopAgent,
        ParallelAgent,
        SequentialAgent,
    )
    from google.adk.agents.callback_context import CallbackContext
    from google.adk.agents.llm.task._finish_task_tool import FinishTaskTool
    from google.adk.apps import App
    from google.adk.events import Event
    from google.adk.flows.llm_flows.functions import REQUEST_CONFIRMATION_FUNCTION_CALL_NAME
    from google.adk.models.llm_request import LlmRequest
    from google.adk.models.llm_response import LlmResponse
    from google.adk.plugins.base_plugin import BasePlugin
    from google.adk.tools.agent_tool import AgentTool, _SingleTurnAgentTool, _TaskAgentTool
    from google.adk.tools.base_tool import BaseTool
    from google.adk.tools.example_tool import ExampleTool
    from google.adk.tools.exit_loop_tool import exit_loop
    from google.adk.tools.function_tool import FunctionTool
    from google.adk.tools.set_model_response_tool import SetModelResponseTool
    from google.adk.tools.tool_context import ToolContext
    from google.adk.tools.transfer_to_agent_tool import TransferToAgentTool, transfer_to_agent
    from google.adk.workflow._errors import NodeInterruptedError
    from google.genai import types
except ImportError as error:
    raise missing_extra("adk", "The Google ADK adapter") from error

from runlatch.core.operations import Report
from runlatch.integrations.frameworks import Adapter, Options, ToolCall, describe_pause, is_failure, is_nested
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import ApprovalRequired, Refused
from runlatch.sdk.run import Run

RunAsync = Callable[..., Awaitable[Any]]

_NAME = "runlatch"
_REPEAT = "temp:runlatch_repeat:"  # and a call's id
_LOCAL_AGENTS = (BaseAgent, LlmAgent, LoopAgent, ParallelAgent, SequentialAgent)
_STEERING = (TransferToAgentTool, SetModelResponseTool, FinishTaskTool, _SingleTurnAgentTool, _TaskAgentTool)


def guard_app(app: App, guard: Guard, /, **options: Unpack[Options]) -> App:
    """Adds the guard to an app's plugins, and returns the app."""
    plugin = _Plugin(Adapter(guard, options))
    plugin.check(app.root_agent, set())
    for earlier in app.plugins:
        if isinstance(earlier, _Plugin):
            plugin.adapter.check_same(earlier.adapter, f"The app {app.name}")
    # First, since a plugin that answers a callback hides it from those after it.
    app.plugins = [plugin, *(each for each in app.plugins if not isinstance(each, _Plugin))]
    return app


class _Plugin(BasePlugin):
    def __init__(self, adapter: Adapter) -> None:
        super().__init__(_NAME)
        self.adapter = adapter

    def check(self, node: Any, seen: set[int]) -> None:
        """Looks through an agent, a workflow or a tool for what would act unseen."""
        if id(node) in seen:
            return
        seen.add(id(node))
        refuse = self.adapter.cannot_guard
        if isinstance(node, BaseAgent):
            kind = next(each for each in type(node).__mro__ if each.__module__.startswith("google.adk."))
            if kind not in _LOCAL_AGENTS:
                refuse(node.name, f"a {kind.__name__} runs its tools out of sight")
            if getattr(node, "code_executor", None) is not None:
                refuse("code_executor", f"the agent {node.name} runs code with no tool call")
        elif isinstance(node, AgentTool) and not node.include_plugins:
            refuse(node.name, "it runs its agent without plugins")
        elif getattr(type(node), "run_async", None) is BaseTool.run_async and type(node) is not ExampleTool:
            refuse(node.name, "it works inside the model's request, with no tool call")
        children = [getattr(node, name, None) for name in ("agent", "node", "tool", "graph")]
        for name in ("sub_agents", "tools", "nodes"):
            children += found if isinstance(found := getattr(node, name, None), list) else ()
        for child in filter(None, children):
            self.check(child, seen)

    def _run(self, context: InvocationContext) -> Run:
        key = f"{context.app_name}/{context.user_id}/{context.session.id}"
        return self.adapter.run(context, key, principal=context.user_id)

    async def on_user_message_callback(
        self, *, invocation_context: InvocationContext, user_message: types.Content
    ) -> None:
        """A long-running tool's result arrives in a user's message, and is not the user's word."""
        for part in user_message.parts or ():
            if (late := part.function_response) and late.name != REQUEST_CONFIRMATION_FUNCTION_CALL_NAME:
                await self._run(invocation_context).aobserve(late.response, source=late.name)

    async def before_run_callback(self, *, invocation_context: InvocationContext) -> types.Content | None:
        if invocation_context.live_request_queue is not None:
            raise ConfigError("Runlatch cannot guard a live session. Use `run_async`.")
        parts = invocation_context.user_content.parts if invocation_context.user_content else None
        try:
            await self.adapter.aprompt(
                self._run(invocation_context), (part.text or "" for part in parts or ())
            )
        except Refused as refusal:
            return types.Content(role="model", parts=[types.Part(text=refusal.for_agent)])
        return None

    async def before_model_callback(
        self, *, callback_context: CallbackContext, llm_request: LlmRequest
    ) -> LlmResponse | None:
        """A toolset names its tools only now."""
        for tool in llm_request.tools_dict.values():
            self.check(tool, set())
        for offered in llm_request.config.tools or ():
            for name, value in offered if isinstance(offered, types.Tool) else ():
                if value is not None and name != "function_declarations":
                    self.adapter.cannot_guard(name, "the model's provider runs it")
        return _repeat(callback_context)

    async def before_tool_callback(
        self, *, tool: BaseTool, tool_args: dict[str, Any], tool_context: ToolContext
    ) -> None:
        """Other callbacks may change the arguments or skip ours, so the guard goes on the tool itself."""
        known = tool.run_async
        if not isinstance(known, _GuardedRun):
            vars(tool)["run_async"] = _GuardedRun(tool, known)
        elif known.tool is not tool:  # a copy of a guarded tool
            vars(tool)["run_async"] = _GuardedRun(tool, type(tool).run_async.__get__(tool))

    async def call(
        self, tool: BaseTool, run_async: RunAsync, given: dict[str, Any], context: ToolContext
    ) -> Any:
        if isinstance(tool, _STEERING) or getattr(tool, "func", None) in (exit_loop, transfer_to_agent):
            return await run_async(args=given, tool_context=context)
        run = self._run(context.get_invocation_context())
        if isinstance(tool, AgentTool):  # like a transfer, it is no call: its agent's tools are
            with self.adapter.enclosing(run):
                return await run_async(args=given, tool_context=context)
        answer, actions = context.tool_confirmation, context.actions
        if answer is not None and not answer.confirmed:
            return {"error": "The user declined this call. Do not repeat it."}
        arguments, faults = _validated(tool, given)
        if faults:
            return {"error": f"{tool.name} did not run. {' '.join(faults)}"}

        async def function(admitted: dict[str, Any]) -> Any:
            return await run_async(args=admitted, tool_context=context)

        def read(value: Any) -> tuple[Any, Report]:
            if context.function_call_id in (
                *actions.requested_tool_confirmations,
                *actions.requested_auth_configs,
            ):
                return value, "not_executed"  # the tool asks for something, and will be started again
            return value, "error" if isinstance(value, dict) and value.get("isError") is True else "success"

        call = ToolCall(
            tool.name, arguments, function, read, (NodeInterruptedError,), resumed=_resumed(context)
        )
        try:
            return await self.adapter.acall(run, call)
        except Refused as refusal:
            # An `AgentTool` throws its agent's session away, so nobody could resume it.
            if isinstance(refusal, ApprovalRequired) and not is_nested():
                _pause(context, tool.name, refusal)
            return {"error" if is_failure(refusal) else "result": refusal.for_agent}


@dataclass
class _GuardedRun:
    """Stands in for a tool's `run_async`. An app with no guard may share the tool."""

    tool: BaseTool
    original: RunAsync

    async def __call__(self, *, args: dict[str, Any], tool_context: ToolContext) -> Any:
        plugin = tool_context.get_invocation_context().plugin_manager.get_plugin(_NAME)
        if isinstance(plugin, _Plugin):
            return await plugin.call(self.tool, self.original, args, tool_context)
        return await self.original(args=args, tool_context=tool_context)


def _pause(context: ToolContext, tool: str, held: ApprovalRequired) -> None:
    if context.tool_confirmation is not None and _turn_of(context, context.function_call_id) is not None:
        context.state[f"{_REPEAT}{context.function_call_id}"] = True
    else:
        context.request_confirmation(hint=str(held), payload=describe_pause(tool, held))
        context.actions.skip_summarization = True


def _repeat(context: CallbackContext) -> LlmResponse | None:
    """An agent pauses only at a call's first try. So we repeat a call that is held after a resume."""
    marks = [key for key, is_set in context.state.to_dict().items() if key.startswith(_REPEAT) and is_set]
    parts = []
    for mark in marks:
        turn = _turn_of(context, name := mark.removeprefix(_REPEAT))
        if turn is None or turn.author != context.agent_name:
            continue
        context.state[mark] = False
        call = next(call for call in turn.get_function_calls() if call.id == name)
        # Gemini wants the signature of the turn, which lies on its first call.
        signatures = (part.thought_signature for part in (turn.content and turn.content.parts) or ())
        again = types.FunctionCall(name=call.name, args=call.args)
        parts.append(types.Part(function_call=again, thought_signature=next(filter(None, signatures), None)))
    return LlmResponse(content=types.Content(role="model", parts=parts)) if parts else None


def _turn_of(context: CallbackContext, name: str | None) -> Event | None:
    """The model's turn that made a call. A workflow's own call has none."""
    events = reversed(context.session.events)
    return next((each for each in events for call in each.get_function_calls() if call.id == name), None)


def _resumed(context: ToolContext) -> str | None:
    turn = context.tool_confirmation and _turn_of(context, context.function_call_id)
    return f"{turn.id}:{context.function_call_id}" if turn else None


def _validated(tool: BaseTool, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """A function's arguments as it will get them, with its defaults, and what ADK would refuse in them."""
    is_plain = type(tool).run_async is FunctionTool.run_async
    if not (is_plain and isinstance(tool, FunctionTool) and tool._spec.has_signature):
        return given, []
    converted, faults = tool._preprocess_args_with_validation(given)
    arguments = {}
    for name, parameter in tool._spec.signature.parameters.items():
        if name in tool._ignore_params or parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            continue
        arguments[name] = converted.get(name, parameter.default)
        if arguments[name] is Parameter.empty:
            faults.append(f"The argument {name} is missing.")
    return arguments, faults
