"""What every gate does inside its step: check the owner, add what the store knows, decide, record."""

from runlatch.core.bounds import shown
from runlatch.core.builtins import built_in
from runlatch.core.decide import decide
from runlatch.core.errors import InputError
from runlatch.core.observe import Observation
from runlatch.core.program import Plan
from runlatch.core.provenance import Source
from runlatch.core.records import TENANT_RUN, Call, Judged, Match, Requested, Started
from runlatch.core.reviews import expired
from runlatch.core.series import Window
from runlatch.core.state import RunState
from runlatch.core.values import decoder
from runlatch.engine.frozen import freeze
from runlatch.engine.protocol import MAX_NAME, RunRef, Verdict
from runlatch.engine.runs import WAS_SEALED, Marks
from runlatch.engine.step import Step

read_verdict = decoder(Verdict).decode


def check_name(what: str, name: object) -> None:
    """Names go into the store and the chain, so they are short, printable text."""
    if type(name) is not str or not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise InputError(f"{what} must be printable text of 1 to {MAX_NAME} characters.")


def refusal(code: str, reason: str) -> Verdict:
    """A refusal that is no decision of the run, and so leaves no record in it."""
    match = Match(rule=code.replace("_", "-"), decision="block", reason=reason, reason_codes=(code,))
    return Verdict(decision="block", matches=(match,))


def owner(state: RunState, run: RunRef) -> tuple[str, str | None]:
    return (state.agent, state.principal) if state.seq else (run.agent, run.principal)


def foreign(state: RunState, run: RunRef) -> Verdict | None:
    """Refuses whoever does not own the run: they could read its facts, or add to them."""
    if run.id == TENANT_RUN or (
        state.seq and (run.agent != state.agent or run.principal not in (None, state.principal))
    ):
        return refusal(
            "foreign_run", f"Run {run.id} belongs to another agent or principal. Use another run id."
        )
    return None


def enter(step: Step, run: RunRef) -> Verdict | None:
    """Starts the run if it is new, and closes its expired requests. Returns a refusal, if any."""
    state = step.state
    if (refused := foreign(state, run)) is not None:
        return refused
    if not state.seq:
        if step.transaction.read((WAS_SEALED, (step.tenant.name, run.id)))[0]:
            return refusal(
                "run_ended", f"Run {run.id} was pruned, and its facts with it. Use another run id."
            )
        check_name("An agent's name", run.agent)
        for what, name in (("A principal", run.principal), ("A workflow", run.workflow)):
            if name is not None:
                check_name(what, name)
        step.start(
            Started(
                tenant=step.tenant.name,
                agent=run.agent,
                principal=run.principal,
                workflow=run.workflow,
                identified_by=run.identified_by,
            )
        )
    elif state.requests:
        for lapse in expired(state, step.now):
            step.append(lapse)
    return None


def suspended(step: Step) -> tuple[Match, ...]:
    if (suspension := step.suspension) is None:
        return ()
    what = "Everything" if suspension.scope == "tenant" else f"The {suspension.scope} {suspension.target}"
    reason = f"{what} is suspended by {suspension.actor.name}: {suspension.reason.rstrip('.')}."
    return (built_in("suspended", reason, attested=True),)


def _read_series(step: Step, plan: Plan, seen: Observation) -> None:
    call = seen.call
    for name, path in plan.shared.items():
        assert path.series is not None
        series, row = path.series, step.row(path.series, call).value
        if isinstance(row, Window):
            operation, entry = (call.operation, series.entry(call)) if call else ("", None)
            value = row.total.read(path.subject, path.measure, path.name, operation, entry)
        else:
            value = row.matched(series, call, step.now)
        seen.values[name], seen.shown[name] = value, shown(value)


def _marks(record: Judged, seen: Observation, seq: int) -> Marks | None:
    """What the run learns from a prompt or a call that passed."""
    call, probe = record.call, seen.probe
    if record.gate == "input":
        return [(Source("prompt", seq, "", ()), seen.marks)] if seen.marks else None
    if call is None or probe is None:
        return None
    marks = [(Source("written", seq, call.tool, call.labels), probe.written)] if probe.written else []
    if record.spent and probe.targets:
        marks.append((Source("approved", seq, call.tool, call.labels), probe.targets))
    return marks


def judge(step: Step, plan: Plan, seen: Observation) -> Verdict:
    """Decides at a gate, and records it."""
    if step.suspension is not None:
        seen.faults = (*suspended(step), *seen.faults)
    if plan.shared:
        _read_series(step, plan, seen)
    record, *follow_ups = decide(step.tenant.program, step.state, seen, step.now)
    assert type(record) is Judged
    step.append(record, _marks(record, seen, step.state.seq + 1) if record.passed() else None)
    verdict = Verdict(decision=record.decision, seq=step.state.seq)
    if record.matches:
        verdict.shadow, verdict.matches, verdict.ends = record.shadow, record.matches, record.ends
        verdict.evaluated = {path: record.evaluated[path] for m in record.matches for path in m.fields}
        verdict.request = record.request
        step.durable = step.durable or record.ends or record.spent is not None
    for follow_up in follow_ups:
        step.append(follow_up)
        if type(follow_up) is Requested:
            freeze(step, follow_up.request, seen)
            step.durable = True
    return verdict


def result_marks(call: Call, ticket: int, seen: Observation) -> Marks | None:
    if not seen.marks:
        return None
    return [(Source("trusted" if call.trusted else "untrusted", ticket, call.tool, call.labels), seen.marks)]
