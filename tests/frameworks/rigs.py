"""Each framework behind one interface, with only the model scripted.

A rig keeps its conversation in `folder`, so that a rig in another process can resume it.
"""

import asyncio
import json
import os
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

os.environ.update(
    LANGSMITH_TRACING="false",
    OPENAI_AGENTS_DISABLE_TRACING="1",
    PYDANTIC_AI_NO_BANNER="1",
    DO_NOT_TRACK="1",
)

import agents
import pydantic_ai
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import BaseTool
from google.genai import types
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from langgraph.types import Command
from pydantic_ai.messages import ModelMessagesTypeAdapter, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from runlatch.integrations.adk import guard_app
from runlatch.integrations.langchain import RunlatchMiddleware
from runlatch.integrations.openai_agents import guard_agent
from runlatch.integrations.pydantic_ai import RunlatchCapability

ANY_OBJECT = {"type": "object", "properties": {}, "additionalProperties": True}


class Loose(NamedTuple):
    """A tool with no Python signature, as one from an MCP server is."""

    name: str
    function: Any


@dataclass
class Outcome:
    paused: list[str]  # the requests that the framework stands at
    results: list[str]  # what the model was told of its last calls


class Rig:
    """`ask` gives the model's turns, each a list of (tool, arguments). It reuses call ids where it may."""

    def __init__(self, guard, tools, folder=None, **options):
        self.guard, self.tools, self.folder, self.options = guard, tools, folder, options
        self.turns, self.results = [], []

    def ask(self, prompt, *turns):
        self.turns, self.results = list(turns), []
        return Outcome(self.start(prompt), self.results)

    def resume(self, *turns, approve=True):
        """Answers every native pause."""
        self.turns, self.results = list(turns), []
        return Outcome(self.wake(approve), self.results)

    def next_calls(self, results):
        self.results += [each if isinstance(each, str) else json.dumps(each, default=str) for each in results]
        calls = self.turns.pop(0) if self.turns else []
        return [(f"call_{number}", name, arguments) for number, (name, arguments) in enumerate(calls)]

    def paused(self, pauses):
        pauses = list(pauses)
        self.messages = [pause["message"] for pause in pauses]
        return [pause["request"] for pause in pauses]

    def save(self, text):
        self.saved = text
        if self.folder:
            Path(self.folder, "conversation.json").write_text(text)

    def load(self):
        path = self.folder and Path(self.folder, "conversation.json")
        return path.read_text() if path and path.exists() else getattr(self, "saved", None)


def trailing(items, is_result):
    found = []
    for item in reversed(items):
        if not is_result(item):
            break
        found.insert(0, item)
    return found


class ChatModel(BaseChatModel):
    rig: Any
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        results = [each.content for each in trailing(messages, lambda m: isinstance(m, ToolMessage))]
        calls = [{"id": id, "name": name, "args": args} for id, name, args in self.rig.next_calls(results)]
        return ChatResult(generations=[ChatGeneration(message=AIMessage("done", tool_calls=calls))])


class LangChain(Rig):
    run_id = "chat"
    config = {"configurable": {"thread_id": "chat"}}

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.memory = InMemorySaver()

    def native_tools(self):
        return [
            StructuredTool(name=t.name, description="", args_schema=ANY_OBJECT, func=t.function)
            if isinstance(t, Loose)
            else t
            for t in self.tools
        ]

    def graph(self, saver):
        middleware = [RunlatchMiddleware(self.guard, **self.options)]
        return create_agent(
            ChatModel(rig=self), self.native_tools(), middleware=middleware, checkpointer=saver
        )

    def invoke(self, given):
        if not self.folder:
            return self.graph(self.memory).invoke(given, self.config)
        with closing(sqlite3.connect(Path(self.folder, "graph.db"), check_same_thread=False)) as connection:
            return self.graph(SqliteSaver(connection)).invoke(given, self.config)

    def play(self, given):
        self.pauses = self.invoke(given).get("__interrupt__", [])
        self.save(json.dumps([pause.id for pause in self.pauses]))
        return self.paused(pause.value for pause in self.pauses)

    def start(self, prompt):
        return self.play({"messages": [HumanMessage(prompt)]})

    def wake(self, approve):
        return self.play(Command(resume=dict.fromkeys(json.loads(self.load()), approve)))


class AsyncLangChain(LangChain):
    def invoke(self, given):
        async def invoke():
            if not self.folder:
                return await self.graph(self.memory).ainvoke(given, self.config)
            async with AsyncSqliteSaver.from_conn_string(str(Path(self.folder, "graph.db"))) as saver:
                return await self.graph(saver).ainvoke(given, self.config)

        return asyncio.run(invoke())


class LangGraph(LangChain):
    """One node runs all the calls of a turn, and so it runs them all again after a pause."""

    def graph(self, saver):
        latch, model = RunlatchMiddleware(self.guard, **self.options), ChatModel(rig=self)
        graph = StateGraph(MessagesState)
        graph.add_node("prompt", latch.prompt_node())
        graph.add_node("model", lambda state: {"messages": [model.invoke(state["messages"])]})
        graph.add_node("tools", latch.tool_node(self.native_tools()))
        graph.add_edge(START, "prompt").add_edge("prompt", "model").add_edge("tools", "model")
        return graph.add_conditional_edges("model", tools_condition).compile(checkpointer=saver)


class AsyncLangGraph(LangGraph, AsyncLangChain):
    pass


class OpenAI(Rig):
    run_id = "chat"

    def native(self, tool):
        async def invoke(context, text):
            return tool.function(**json.loads(text))

        if isinstance(tool, Loose):
            return agents.FunctionTool(tool.name, "", ANY_OBJECT, invoke, strict_json_schema=False)
        return agents.function_tool(tool) if callable(tool) else tool

    def model(self):
        def respond(call):
            outputs = trailing(call.input, lambda item: item.get("type") == "function_call_output")
            calls = self.next_calls([item["output"] for item in outputs])
            # Within one Runner.run, the SDK itself refuses an id that it has seen.
            made = [function_call(name, args, call_id=f"{id}_{len(call.input)}") for id, name, args in calls]
            return made or [assistant_message("done")]

        return ScriptedModel([ModelStep.respond(respond) for _ in range(len(self.turns) + 1)])

    def agent(self):
        agent = agents.Agent("clerk", model=self.model(), tools=[self.native(tool) for tool in self.tools])
        return guard_agent(agent, self.guard, **self.options)

    def finish(self, result):
        if result.interruptions:
            self.save(result.to_state().to_string())
        self.messages = [item.agent.instructions for item in result.interruptions]
        return [item.call_id for item in result.interruptions]

    def start(self, prompt):
        try:
            return self.finish(
                asyncio.run(agents.Runner.run(self.agent(), prompt, context={"run_id": "chat"}))
            )
        except agents.UserError as error:  # the SDK wraps an exception that no handler took
            raise error.__cause__ or error from None

    def wake(self, approve):
        async def resume():
            agent = self.agent()
            state = await agents.RunState.from_string(agent, self.load())
            for item in state.get_interruptions():
                (state.approve if approve else state.reject)(item)
            return await agents.Runner.run(agent, state)

        return self.finish(asyncio.run(resume()))


class PydanticAI(Rig):
    run_id = "chat"

    def model(self):
        async def respond(messages, info):
            results = [part.content for part in messages[-1].parts if hasattr(part, "tool_call_id")]
            calls = [ToolCallPart(name, args, id) for id, name, args in self.next_calls(results)]
            return ModelResponse(calls or [TextPart("done")])

        return FunctionModel(respond)

    def agent(self, **settings):
        tools = [
            pydantic_ai.Tool.from_schema(t.function, t.name, "", ANY_OBJECT) if isinstance(t, Loose) else t
            for t in self.tools
        ]
        return pydantic_ai.Agent(
            self.model(),
            name="clerk",
            tools=tools,
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[RunlatchCapability(self.guard, **self.options), *settings.pop("capabilities", ())],
            **settings,
        )

    def finish(self, result):
        self.pauses = getattr(result.output, "metadata", {})
        if self.pauses:
            self.save(json.dumps([list(self.pauses), result.all_messages_json().decode()]))
        return self.paused(self.pauses.values())

    def start(self, prompt):
        return self.finish(asyncio.run(self.agent().run(prompt, conversation_id="chat")))

    def wake(self, approve):
        ids, history = json.loads(self.load())
        answers = pydantic_ai.DeferredToolResults(approvals=dict.fromkeys(ids, approve))
        history = ModelMessagesTypeAdapter.validate_json(history)
        return self.finish(
            asyncio.run(self.agent().run(message_history=history, deferred_tool_results=answers))
        )


class Llm(BaseLlm):
    model: str = "scripted"
    rig: Any

    async def generate_content_async(self, llm_request, stream=False):
        last = llm_request.contents[-1].parts if llm_request.contents else []
        calls = self.rig.next_calls([p.function_response.response for p in last if p.function_response])
        parts = [types.Part(function_call=types.FunctionCall(id=id, name=n, args=a)) for id, n, a in calls]
        yield LlmResponse(content=types.Content(role="model", parts=parts or [types.Part(text="done")]))


class LooseTool(BaseTool):
    def __init__(self, loose):
        super().__init__(name=loose.name, description="")
        self.function = loose.function

    def _get_declaration(self):
        return types.FunctionDeclaration(name=self.name, parameters_json_schema=ANY_OBJECT)

    async def run_async(self, *, args, tool_context):
        return self.function(**args)


class ADK(Rig):
    run_id = "office/carol/chat"
    settings = {}

    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.memory = InMemorySessionService()

    def app(self):
        tools = [LooseTool(tool) if isinstance(tool, Loose) else tool for tool in self.tools]
        agent = LlmAgent(name="clerk", model=Llm(rig=self), tools=tools, **self.settings)
        return guard_app(App(name="office", root_agent=agent), self.guard, **self.options)

    def send(self, parts):
        async def send():
            sessions = SqliteSessionService(f"{self.folder}/sessions.db") if self.folder else self.memory
            runner = Runner(app=self.app(), session_service=sessions, auto_create_session=True)
            message = types.Content(role="user", parts=parts)
            return [
                e async for e in runner.run_async(user_id="carol", session_id="chat", new_message=message)
            ]

        self.events = asyncio.run(send())
        calls = [call for event in self.events for call in event.get_function_calls()]
        asked = [call for call in calls if call.name == "adk_request_confirmation"]
        self.pauses = {call.id: call.args["toolConfirmation"].get("payload") for call in asked}
        if asked:
            self.save(json.dumps(list(self.pauses)))
        return self.paused(self.pauses.values())

    def start(self, prompt):
        return self.send([types.Part(text=prompt)])

    def wake(self, approve):
        name, answer = "adk_request_confirmation", {"confirmed": approve}
        responses = [
            types.FunctionResponse(id=id, name=name, response=answer) for id in json.loads(self.load())
        ]
        return self.send([types.Part(function_response=response) for response in responses])


RIGS = [LangChain, AsyncLangChain, LangGraph, AsyncLangGraph, OpenAI, PydanticAI, ADK]
