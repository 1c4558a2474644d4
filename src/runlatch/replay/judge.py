"""Plays recorded events to the engine. After a would-be stop the run goes on as recorded."""

from typing import NamedTuple

from msgspec.structs import replace

from runlatch.core import records
from runlatch.core.rulebook import Gate, Rulebook
from runlatch.core.state import is_fact
from runlatch.core.text import describe_facts, printable
from runlatch.engine.protocol import MAX_NAME, Admit, Check, Open, RunRef, Settle, Verdict
from runlatch.replay.chains import Chains, SharedFeeds, Source
from runlatch.replay.findings import Finding, Hit
from runlatch.replay.sandbox import Sandbox
from runlatch.replay.timeline import Moment
from runlatch.replay.transcripts import Call, Context, Prompt, Reply, Result, Transcript
from runlatch.replay.transcripts.messages import decoded

DEFAULT_AGENT = "agent"

# These boundaries ask about a credential and a look-up, which no transcript records.
_UNRECORDED = ("ledger-credential", "ledger-scope", "ledger-evidence")
_OWN_REASONS = {
    # The engine's reasons name its records and operations. Here the chain names the recorded calls.
    "ledger-instruction": "Untrusted content may have steered this call.",
    "identity-conflict": "An earlier call has this identity, with other arguments.",
    "already_done": "This write is already done.",
    "outcome_unknown": "The same write was tried before, and its outcome is unknown.",
}


def engine_name(name: str) -> str:
    """A recorded name, within what the engine takes."""
    return printable(name)[:MAX_NAME]


class _Flight(NamedTuple):
    call: Call
    source: Source
    ticket: int
    admitted: records.Call


class _Run(NamedTuple):
    ref: RunRef
    transcript: Transcript
    chains: Chains
    flights: dict[int, _Flight]  # by the call's number
    admitted: dict[str, records.Call]  # by operation


class Judge:
    """One configuration's view of the runs."""

    def __init__(self, rulebook: Rulebook, agent: str | None = None, workflow: str | None = None) -> None:
        self._sandbox = Sandbox(rulebook)
        self._engine = self._sandbox.engine
        self._program = program = self._engine.tenant.program
        self._agent, self._workflow = agent, workflow
        self._runs: dict[int, _Run] = {}
        self._feeds = SharedFeeds()
        self._shadow_policies = {policy.id for policy in rulebook.policies if policy.shadow}
        self._shadow_rules = {rule.id for policy in rulebook.policies for rule in policy.rules if rule.shadow}
        self._checkpoint_rules = {rule.id for rule, gates in program.firing() if [*gates] == ["policy_gate"]}
        self.spans_runs = bool(program.shared_series)
        self.unreached = {policy.id: policy for policy in rulebook.policies}  # no run was in their scope

    def close(self) -> None:
        self._engine.close()

    def take(self, moment: Moment) -> Finding | None:
        """The finding at the gate that this moment passes, if it passes one."""
        run = self._runs.get(moment.key) or self._start(moment)
        self._sandbox.enter(run.ref.id, moment.at)
        match moment.event:
            case Call() as call:
                return self._admit(run, call)
            case Result() as result:
                return self._settle(run, result)
            case Prompt(text=text):
                return self._finding(run, "input", self._engine.open(Open(run=run.ref, prompt=text)))
            case Context(text=text):
                run.chains.add_text(self._engine.check(Check(run=run.ref, kind="text", content=text)).seq)
            case Reply(text=text) if self._program.plan("step_output").sections:
                verdict = self._engine.check(Check(run=run.ref, kind="step_output", content=text))
                return self._finding(run, "step_output", verdict)
            case None:
                return self._end(self._runs.pop(moment.key))
        return None

    def _start(self, moment: Moment) -> _Run:
        transcript = moment.run
        ref = RunRef(
            id=str(moment.key),
            agent=engine_name(self._agent or transcript.agent or DEFAULT_AGENT),
            principal=engine_name(transcript.principal) if transcript.principal else None,
            workflow=engine_name(self._workflow) if self._workflow else None,
        )
        for policy in list(self.unreached.values()):
            scopes = ((policy.agents, ref.agent), (policy.workflows, ref.workflow), (policy.steps, None))
            if all(not names or name in names for names, name in scopes):
                del self.unreached[policy.id]
        chains = Chains(self._program, self._feeds, ref, transcript.id)
        run = self._runs[moment.key] = _Run(ref, transcript, chains, {}, {})
        return run

    def _admit(self, run: _Run, call: Call) -> Finding:
        # The engine refuses arguments that are no object, as it would have live.
        message = Admit(run=run.ref, tool=engine_name(call.tool), arguments=call.arguments)  # type: ignore[arg-type]
        verdict = self._engine.admit(message)
        admitted = self._engine.tenant.runs.get(run.ref.id).state.flights[verdict.seq].call
        flight = run.flights[call.number] = _Flight(call, run.chains.source(call), verdict.seq, admitted)
        run.admitted.setdefault(admitted.operation, admitted)
        finding = self._finding(run, "tool_call", verdict, flight)
        run.chains.add_call(verdict.seq, flight.source, admitted, self._sandbox.now)
        return finding

    def _settle(self, run: _Run, result: Result) -> Finding:
        flight = run.flights.pop(result.number)
        tool, content = flight.admitted.tool, result.content
        # A recording holds as text what the tool returned as data, and rules read the data.
        if self._program.plan("tool_result", tool).sections and isinstance(
            data := decoded(content), dict | list
        ):
            content = data
        verdict = self._engine.settle(
            Settle(
                run=run.ref,
                tool=tool,
                ticket=flight.ticket,
                report="error" if result.error else "success",
                result=content,
                arguments=flight.call.arguments,
            )
        )
        if verdict.read_back:
            self._engine.settle(Settle(run=run.ref, tool=tool, operation=verdict.operation, found="present"))
        return self._finding(run, "tool_result", verdict, flight)

    def _end(self, run: _Run) -> Finding | None:
        for flight in run.flights.values():
            tool = flight.admitted.tool
            self._engine.settle(Settle(run=run.ref, tool=tool, ticket=flight.ticket, report="unknown"))
        finding = None
        if self._checkpoint_rules:  # A recording has no checkpoints, so its end stands for one.
            verdict = self._engine.check(Check(run=run.ref, kind="policy_gate"))
            verdict.matches = tuple(each for each in verdict.matches if each.rule in self._checkpoint_rules)
            finding = self._finding(run, "policy_gate", verdict)
        for operation in self._engine.tenant.runs.get(run.ref.id).state.book.open:
            self._sandbox.give_up(run.ref, run.admitted[operation])
        self._sandbox.forget(run.ref.id)
        return finding

    def _finding(self, run: _Run, gate: Gate, verdict: Verdict, flight: _Flight | None = None) -> Finding:
        hits = tuple(
            self._hit(run, gate, verdict, match, flight.admitted if flight else None)
            for match in verdict.matches
            if match.decision != "allow" and match.rule not in _UNRECORDED
        )
        call, mention = (flight.call, flight.source() if hits else None) if flight else (None, None)
        return Finding(run.transcript.id, run.transcript.place, gate, call, mention, hits)

    def _hit(
        self, run: _Run, gate: Gate, verdict: Verdict, match: records.Match, call: records.Call | None
    ) -> Hit:
        plan = self._program.plan(gate, call.tool if call else None)
        chain, earlier = run.chains.explain(match, verdict, plan, call, self._sandbox.now)
        reason = _OWN_REASONS.get(match.reason_codes[-1] if match.rule == "ledger-retry" else match.rule)
        shadow = match.rule in self._shadow_rules or match.policy in self._shadow_policies
        facts = {path: verdict.evaluated[path] for path in match.fields if is_fact(path)}
        return Hit(
            replace(match, shadow=shadow, reason=reason or match.reason),
            describe_facts(facts),
            chain,
            earlier,
        )
