"""LangChain's `create_agent`, and LangGraph's `ToolNode`."""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import wraps
from typing import Any, NoReturn, Unpack
from uuid import UUID

from runlatch.core.errors import ConfigError, missing_extra

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest
    from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager
    from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
    from langchain_core.runnables import RunnableConfig, RunnableLambda
    from langchain_core.tools.base import BaseTool, _get_runnable_config_param
    from langgraph.config import get_config
    from langgraph.errors import GraphBubbleUp
    from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
    from langgraph.types import Command, interrupt
except ImportError as error:
    raise missing_extra("langchain", "The LangChain adapter") from error

from runlatch.core.operations import Report
from runlatch.core.values import content_hash
from runlatch.integrations.frameworks import (
    Adapter,
    Options,
    ToolCall,
    describe_pause,
    guarded_twice,
    is_failure,
)
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import ApprovalRequired, Refused
from runlatch.sdk.run import Run

_interrupting = threading.Lock()  # the calls of one ToolNode share a count of interrupts
_MARK = "runlatch_guarded"  # in the metadata of a tool's guarded copy


class RunlatchMiddleware(AgentMiddleware[Any, Any]):
    """Give it to `create_agent` as the last middleware, or build a graph from its two nodes."""

    def __init__(self, guard: Guard, **options: Unpack[Options]) -> None:
        self._adapter = Adapter(guard, options)
        self._running: dict[str, set[asyncio.Event]] = defaultdict(set)

    def prompt_node(self) -> RunnableLambda[Any, None]:
        """A graph's first node, which takes the user's prompt."""
        return RunnableLambda(self.before_agent, self.abefore_agent, name="prompt")

    def tool_node(self, tools: Sequence[Any], **settings: Any) -> ToolNode:
        """`ToolNode(tools, **settings)`, guarded."""
        for tool in tools:
            self._check(tool)
        return ToolNode(
            tools, wrap_tool_call=self.wrap_tool_call, awrap_tool_call=self.awrap_tool_call, **settings
        )

    def before_agent(self, state: Any, runtime: Any = None) -> None:
        try:
            self._adapter.prompt(self._run(get_config()), _prompt(state))
        except ApprovalRequired as held:
            _pause(None, held)

    async def abefore_agent(self, state: Any, runtime: Any = None) -> None:
        try:
            await self._adapter.aprompt(self._run(get_config()), _prompt(state))
        except ApprovalRequired as held:
            _pause(None, held)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        for tool in request.tools:
            self._check(tool)
        return handler(request)

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        return await self.wrap_model_call(request, handler)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[Any], Any]) -> Any:
        return _unknown(request) if request.tool is None else handler(self._guarded(request, request.tool))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        if request.tool is None:
            return _unknown(request)
        task, done = _task(request), asyncio.Event()
        siblings = self._running[task]
        siblings.add(done)
        try:
            try:
                return await handler(self._guarded(request, request.tool))
            finally:
                done.set()
                siblings.discard(done)
                if not siblings:
                    del self._running[task]
        except GraphBubbleUp:
            # The node stops at its first pause, and would abandon the writes that are still on their way.
            await asyncio.gather(*(sibling.wait() for sibling in siblings))
            raise

    def _run(self, config: RunnableConfig) -> Run:
        thread = config.get("configurable", {}).get("thread_id")
        return self._adapter.run(config, thread, 'Invoke it with {"configurable": {"thread_id": ...}}.')

    def _check(self, tool: Any) -> None:
        if isinstance(tool, dict):
            name = tool.get("name") or tool.get("type") or next(iter(tool), "")
            self._adapter.cannot_guard(name, "the model's provider runs it")
        elif isinstance(tool, BaseTool):
            for method in ("invoke", "ainvoke", "run", "arun"):
                if not getattr(tool, method).__module__.startswith("langchain_core."):
                    self._adapter.cannot_guard(
                        tool.name, f"its class overrides `{method}` in place of `_run`"
                    )

    def _guarded(self, request: ToolCallRequest, tool: BaseTool) -> ToolCallRequest:
        """Guards a copy of the tool at `_run`: after validation, and inside every retry and error handler."""
        self._check(tool)
        if _MARK in (tool.metadata or ()):
            raise guarded_twice("The agent has two Runlatch middlewares")
        run, operation_id = self._run(request.runtime.config), _operation_id(request)
        has_artifact = tool.response_format == "content_and_artifact"

        def describe(
            method: Callable[..., Any], positional: Sequence[Any], named: dict[str, Any]
        ) -> ToolCall:
            # LangChain's filter of injected values would also hide an argument called `callbacks`.
            shown = {*tool._filter_injected_args(named), "callbacks"} - {_get_runnable_config_param(method)}
            data = {name: value for name, value in named.items() if name in shown}
            names = list(tool.args)[: len(positional)]

            def function(arguments: dict[str, Any]) -> Any:
                return method(*[arguments.pop(name) for name in names], **{**named, **arguments})

            def read(value: Any) -> tuple[Any, Report]:
                return _read(value[0] if has_artifact and type(value) is tuple and value else value)

            arguments = {**dict(zip(names, positional, strict=True)), **data}
            return ToolCall(tool.name, arguments, function, read, (GraphBubbleUp,), operation_id)

        def shaped(value: Any) -> Any:
            return (value, None) if has_artifact and type(value) is not tuple else value

        def refuse(refusal: Refused) -> Any:
            if isinstance(refusal, ApprovalRequired):
                _pause(tool.name, refusal)
            return shaped(_message(request, refusal.for_agent, is_failure(refusal)))

        @wraps(tool._run)
        def guarded_run(*positional: Any, **named: Any) -> Any:
            try:
                return shaped(self._adapter.call(run, describe(tool._run, positional, named)))
            except Refused as refusal:
                return refuse(refusal)

        @wraps(tool._arun)
        async def guarded_arun(*positional: Any, **named: Any) -> Any:
            method = tool._run if type(tool)._arun is BaseTool._arun else tool._arun
            try:
                return shaped(await self._adapter.acall(run, describe(method, positional, named)))
            except Refused as refusal:
                return refuse(refusal)

        _Sentry().post(request.runtime.config)
        copy = tool.model_copy(update={"metadata": {**(tool.metadata or {}), _MARK: True}})
        vars(copy).update(_run=guarded_run, _arun=guarded_arun)
        return request.override(tool=copy)


class _Sentry(BaseCallbackHandler):
    """Stops a tool that a later middleware has put in the guarded one's place, by whatever means."""

    raise_error = run_inline = True
    _running: UUID | None = None

    def post(self, config: RunnableConfig) -> None:
        """The node starts whichever tool it is given with this config, which is the call's own."""
        if isinstance(callbacks := config.get("callbacks"), BaseCallbackManager):
            config["callbacks"] = callbacks = callbacks.copy()
            callbacks.add_handler(self, inherit=False)

    def on_tool_start(self, serialized: dict[str, Any], input_str: str, *, run_id: UUID, **more: Any) -> None:
        if self._running is not None:  # the guarded tool uses another
            return
        if _MARK not in (more.get("metadata") or ()):
            raise ConfigError(
                f"Runlatch cannot guard {serialized['name']}: a later middleware has put it in the place of "
                "the guarded tool. List RunlatchMiddleware last."
            )
        self._running = run_id

    def on_tool_end(self, output: Any, *, run_id: UUID, **more: Any) -> None:
        if run_id == self._running:
            self._running = None

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **more: Any) -> None:
        self.on_tool_end(None, run_id=run_id)


def _pause(tool: str | None, held: ApprovalRequired) -> NoReturn:
    """The guard has just said that the request is pending, so no resume value counts."""
    with _interrupting:
        while True:
            interrupt(describe_pause(tool, held))


def _message(request: ToolCallRequest, text: str, failed: bool) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(
        text, name=call["name"], tool_call_id=call["id"], status="error" if failed else "success"
    )


def _unknown(request: ToolCallRequest) -> ToolMessage:
    """It is not passed on: a later middleware could supply a tool, which would run unguarded."""
    known = ", ".join(tool.name for tool in request.runtime.tools)
    return _message(request, f"There is no tool {request.tool_call['name']}. Use one of: {known}.", True)


def _read(value: Any) -> tuple[Any, Report]:
    if isinstance(value, ToolMessage):
        return value.content, "error" if value.status == "error" else "success"
    if isinstance(value, Command):
        messages = _messages(value.update)
        is_answer = len(messages) == 1 and isinstance(messages[0], ToolMessage)
        return _read(messages[0]) if is_answer else (value.update, "success")
    return value, "success"


def _messages(state: Any) -> Sequence[Any]:
    if isinstance(state, list):
        return state
    found = state.get("messages") if isinstance(state, Mapping) else getattr(state, "messages", None)
    return found if isinstance(found, list) else []


def _prompt(state: Any) -> Iterator[str]:
    """The human messages that end the input. LangChain marks those that it wrote, such as summaries."""
    texts = []
    for message in reversed(_messages(state)):
        if not isinstance(message, HumanMessage):
            break
        if "lc_source" not in message.additional_kwargs:
            texts.append(str(message.text))
    return reversed(texts)


def _task(request: ToolCallRequest) -> str:
    info = request.runtime.execution_info
    return info.task_id if info else ""


def _operation_id(request: ToolCallRequest) -> str:
    """The same when LangGraph runs the node again, and when the model repeats a call that failed."""
    call, succeeded = request.tool_call, set()
    first: tuple[str, str | None] | None = None
    for message in reversed(_messages(request.state)):
        if isinstance(message, ToolMessage) and message.status != "error":
            succeeded.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            twins = [
                c["id"] for c in message.tool_calls if (c["name"], c["args"]) == (call["name"], call["args"])
            ]
            if first is None or twins:
                if message.id is None or len(twins) != 1 or twins[0] in succeeded:
                    break
                first = message.id, twins[0]
            succeeded.clear()
    return content_hash(
        [first or (_task(request), call["id"]), call["name"], ascii(sorted(call["args"].items()))]
    )
