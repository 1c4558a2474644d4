"""Turns a host's events into the engine's steps. A session is one run, with its subagents."""

import re
import time
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from runlatch.config.settings import Config
from runlatch.core.errors import InputError, RunlatchError
from runlatch.core.operations import Report
from runlatch.core.values import content_hash, encode, texts
from runlatch.engine.declared import Declared, declared_tools
from runlatch.engine.protocol import UNNAMED, Check
from runlatch.integrations.hooks import hosts, logs
from runlatch.integrations.hooks.calls import Calls, OpenCall, enter, host_spelling, ticket_of
from runlatch.integrations.hooks.hosts import Event, Reply
from runlatch.integrations.hooks.protection import Protection
from runlatch.sdk.address import is_server
from runlatch.sdk.guard import Guard
from runlatch.sdk.refusals import ApprovalRequired, OutcomeUnknown, Refused, for_person
from runlatch.sdk.run import Run
from runlatch.sdk.sequence import Ticket

CHANGE_GUARD = "change_guard"  # the tool under which an attempt on the guard is recorded
ABANDONED_AFTER = 86_400  # seconds

_MENTION = re.compile(r'(?<!\S)@(?:"([^"]+)"|([^\s#]+))')
_NOT_REPLACED = "Runlatch stopped this turn: the host would show the model an output that has not passed. "


class Door:
    def __init__(self, guard: Guard, config: Config) -> None:
        self.guard, self.config = guard, config
        self._calls, self._protection = Calls(config), Protection(config)
        self._tools: dict[str, Declared] = {}
        self._bare: dict[str, str] = {}
        self._configs = [str(file.resolve()) for file in config.files]
        self._calls.prepare()

    def _learn_tools(self, run: Run) -> None:
        """A server's configuration may change at any time, so it is asked each time."""
        if self._tools and not is_server(self.config.store):
            return
        self._tools = declared_tools(self.guard.engine, run.reference)
        # A server's tool must never borrow the declaration of a built-in one.
        self._bare = {
            host_spelling(name): name
            for name, tool in self._tools.items()
            if "built_in" not in tool.labels and name not in hosts.SHELLS
        }

    def respond(self, event: Event, agent: str | None = None) -> Reply:
        """An allow is `{}`, which leaves the host's own permissions in force."""
        agent = agent or (UNNAMED if is_server(self.config.store) else event.host)
        run = self.guard.run(agent=agent, run_id=event.run_id, identified_by="session_id")
        match event.hook_event_name:
            case "UserPromptSubmit":
                return self._prompt(run, event)
            case "PreToolUse":
                return self._before(run, event)
            case "PostToolUse" | "PostToolUseFailure":
                return self._after(run, event)
            case "PostToolBatch":
                return self._after_batch(run, event)
            case "SessionEnd":
                self._close_leftovers(event)
                self.guard.engine.check(Check(run=run.reference, kind="completed"))
        return {}

    def _prompt(self, run: Run, event: Event) -> Reply:
        if event.agent_id:  # the model wrote it: it vouches for nothing, and brings in nothing new
            return {}
        own, injected = ("", "") if self._calls.is_scheduled(event.prompt) else hosts.split_prompt(event)
        try:
            if injected:
                run.observe(injected, source="the host")
            if own:
                self._close_leftovers(event)
                run.prompt(own)
                self._read_mentions(run, event, own)
        except Refused as refusal:
            return hosts.block(self._for_user(refusal))
        return {}

    def _read_mentions(self, run: Run, event: Event, prompt: str) -> None:
        """Claude Code reads the files that a prompt names with `@`, and fires no hook for that."""
        if event.host != hosts.CLAUDE_CODE or not (mentions := _MENTION.findall(prompt)):
            return
        self._learn_tools(run)
        if "Read" in self._tools:
            for quoted, plain in dict.fromkeys(mentions):
                with suppress(OSError, ValueError, RuntimeError):
                    path = Path(event.cwd, Path(quoted or plain.rstrip(".,;:!?)")).expanduser())
                    if path.is_file():
                        run.settle(run.admit("Read", {"file_path": str(path)}))

    def _new_call(self, run: Run, event: Event) -> OpenCall:
        if not (name := event.tool_name):
            raise InputError(f"The {event.hook_event_name} event names no tool.")
        tool = name
        if event.is_mcp and name not in self._tools:
            tool = self._bare.get(host_spelling(name.split("__", 2)[-1]), name)
        digest = content_hash(event.arguments)
        return OpenCall(
            id=event.tool_use_id or f"{name} {digest}",
            run=run.reference,
            subagent=event.agent_id,
            tool=tool,
            host_tool=name,
            digest=digest,
            configs=self._configs,
            since=time.time(),
        )

    def _before(self, run: Run, event: Event) -> Reply:
        self._learn_tools(run)
        call, arguments = self._new_call(run, event), event.arguments
        if event.tool_use_id and (deferred := self._calls.get(run.id, call.id)) is not None:
            self._close(deferred, "not_executed")
        if (denial := self._protect(run, event, call)) is not None:
            return denial
        try:
            ticket = self._admit(run, event, call)
            if ticket.released:
                run.settle(ticket, ticket.result)
                output = ticket.result if type(ticket.result) is str else encode(ticket.result).decode()
                return hosts.permission("deny", f"This call ran earlier. Its output is approved:\n{output}")
        except Refused as refusal:
            return self._refuse(event, call, refusal)
        if event.tool_name in hosts.SCHEDULERS:
            self._calls.schedule(arguments.get("prompt"))
        call.ticket, call.digest = replace(ticket, arguments={}), content_hash(ticket.arguments)
        self._calls.keep(call)
        return {} if ticket.arguments == arguments else hosts.with_arguments(event, ticket.arguments)

    def _admit(self, run: Run, event: Event, call: OpenCall) -> Ticket:
        try:
            return run.admit(call.tool, event.arguments)
        except OutcomeUnknown:
            if not self._close_leftovers(event, only_refused=True):
                raise
        return run.admit(call.tool, event.arguments)

    def _protect(self, run: Run, event: Event, call: OpenCall) -> Reply | None:
        """This holds in shadow mode too, and whatever the configuration says."""
        declared = self._tools.get(call.tool)
        if call.tool not in hosts.SHELLS and declared is not None and declared.effect == "read":
            return None
        cwd = event.cwd or str(self.config.files[0].parent)
        if (objection := self._protection.objection(call.tool, event.arguments, cwd)) is None:
            return None
        with suppress(Refused):
            run.settle(run.admit(CHANGE_GUARD, event.arguments, step=call.tool), report="not_executed")
        reason = f"Runlatch: {objection}"
        return hosts.permission("deny", f"{reason} Do not work around it. Ask the user.", reason)

    def _refuse(self, event: Event, call: OpenCall, refusal: Refused) -> Reply:
        if not (isinstance(refusal, ApprovalRequired) and self._can_ask(event, call, refusal)):
            return hosts.permission("deny", f"Runlatch: {refusal.for_agent}", self._for_user(refusal))
        if event.tool_name in hosts.SCHEDULERS:
            self._calls.schedule(event.arguments.get("prompt"))
        causes = refusal.verdict.causes
        call.request, call.rules = refusal.request_id, [match.hash for match in causes]
        self._calls.keep(call)
        rules = ", ".join(match.rule for match in causes)
        return hosts.permission("ask", f"Runlatch: {refusal.reason} ({rules}; request {call.request})")

    def _can_ask(self, event: Event, call: OpenCall, held: ApprovalRequired) -> bool:
        """Whether the person at the keyboard will be asked, and may answer."""
        tool = self._tools.get(call.tool)
        return (
            event.permission_mode in hosts.HOSTS[event.host].asking_modes
            and not is_server(self.config.store)
            and self.config.rulebook.default_approvers is None
            and all(match.approvers is None and match.rule != "run-paused" for match in held.verdict.causes)
            and bool(held.verdict.seq)  # else its output is what is held, and a yes would run it again
            and not held.withheld
            and (tool is None or tool.idempotency_argument is None)  # it would run without its key
        )

    def _after(self, run: Run, event: Event) -> Reply:
        if not self._tools:
            with suppress(RunlatchError):  # the settlement then fails too, and withholds the output
                self._learn_tools(run)
        unseen = self._new_call(run, event)
        call = self._calls.get(run.id, unseen.id) or unseen
        if call is not unseen and not call.is_open:  # a proxy has settled it
            self._calls.forget(call)
            return {}
        report: Report = "unknown" if event.is_interrupt else "error" if hosts.is_error(event) else "success"
        errors = ("isError",) if event.is_mcp and report == "error" else ()
        try:
            ticket = self._ticket(call, event.arguments)
            run.settle(ticket, hosts.result_of(event), report=report, error_types=errors)
        except RunlatchError as error:
            if isinstance(error, Refused):
                error.withheld = True
            told = error.for_agent if isinstance(error, Refused) else f"The output is withheld. {error}"
            notice = f"Runlatch: {told}"
            self._calls.keep(replace(call, ticket=None, request=None, withheld=notice))
            return hosts.withhold(event, notice, self._for_user(error))
        self._calls.forget(call)
        return {}

    def _ticket(self, call: OpenCall, arguments: dict[str, object]) -> Ticket:
        try:
            return ticket_of(self.guard, call, arguments)
        except Refused:  # the record of the refusal alone would say that it never ran
            enter(self.guard, call.run).observe(
                "", source=f"{call.tool[:180]}, which the host had run already"
            )
            raise

    def _after_batch(self, run: Run, event: Event) -> Reply:
        """Every call that ran has had its own event by now, unless a hook failed."""
        stops = []
        for ended in event.tool_calls:
            if (call := self._calls.get(run.id, ended.tool_use_id)) is None:
                continue
            is_unsure = call.is_open and self._calls.hook_failed_since(call.since)
            self._close(call, "unknown" if is_unsure else "not_executed")
            if is_unsure:
                stops.append(f"A hook failed during a call to {call.host_tool}.")
            elif call.withheld and not any(call.withheld in text for text in texts(ended.tool_response)):
                stops.append(call.withheld)
        return hosts.block(_NOT_REPLACED + " ".join(stops)) if stops else {}

    def _close_leftovers(self, event: Event, only_refused: bool = False) -> bool:
        """Ends the calls that got no second event. Subagents work on while the user types."""
        is_over, long_ago = event.hook_event_name == "SessionEnd", time.time() - ABANDONED_AFTER
        lines, closed = None, False
        for call in self._calls.all():
            is_own = call.run.id == event.run_id and (is_over or call.subagent == event.agent_id)
            if call.configs[0] != self._configs[0] or not (is_own or call.since < long_ago):
                continue
            lines = logs.read_tail(event.transcript_path) if lines is None else lines
            fate = logs.fate_of(call.id, lines) if is_own else logs.Fate()
            may_be_running = is_own and lines and not (is_over or fate.ended)
            if may_be_running or (only_refused and fate.began is not False):
                continue
            if call.request is not None and fate.began and fate.arguments is not None:
                with suppress(Refused):
                    call.ticket = self._ticket(call, fate.arguments)
            self._close(call, "not_executed" if fate.began is False else "unknown")
            closed = True
        return closed

    def _close(self, call: OpenCall, report: Report) -> None:
        """A request stays pending: the hook is never told whether a person said no."""
        if call.ticket is not None:
            with suppress(Refused):
                enter(self.guard, call.run).settle(call.ticket, report=report)
        self._calls.forget(call)

    def _for_user(self, error: RunlatchError) -> str:
        path = self.config.files[0]
        text = f"Runlatch: {for_person(error, path)}"
        is_undeclared = isinstance(error, Refused) and "undeclared_tool" in error.reason_codes
        return f"{text}\n  declare it in {path}" if is_undeclared else text
