"""`open`, `check` and `read`: the steps of a run that are not calls."""

from runlatch.core.builtins import built_in
from runlatch.core.errors import InputError, NotFound
from runlatch.core.observe import Observation, Observer
from runlatch.core.provenance import Source
from runlatch.core.records import Ended, Observed
from runlatch.core.state import FINAL, RunState
from runlatch.core.values import Unreadable
from runlatch.engine.declared import list_tools
from runlatch.engine.gates import enter, foreign, judge, owner, read_verdict, suspended
from runlatch.engine.idle import idle_run, keep_run
from runlatch.engine.pins import check_definitions
from runlatch.engine.protocol import Check, Open, Read, Reading, RunRef, Verdict
from runlatch.engine.step import Needs, Step
from runlatch.engine.tenant import Tenant

_FOR_DOORS = {
    "tools": list_tools,
    "idle_run": idle_run,
    "keep_run": keep_run,
    "definitions": check_definitions,
}


def _at_gate(tenant: Tenant, message: Open | Check, seen: Observation) -> Verdict:
    run, plan = message.run, tenant.program.plan(seen.gate)

    def work(step: Step) -> Verdict:
        if (refused := enter(step, run)) is not None:
            return refused
        state = step.state
        if isinstance(message, Open) and not seen.faults:
            is_empty = message.prompt is None and (state.prompts or state.pause or not plan.sections)
            if is_empty or seen.content in state.prompts:
                return _reentry(step)
        return judge(step, plan, seen)

    def needs(state: RunState) -> Needs:
        return Needs(rows=tenant.rows_for(*owner(state, run), None, plan.series))

    return tenant.step(run.id, work, needs, agent=run.agent, attempt=message.attempt, reply=read_verdict)


def _reentry(step: Step) -> Verdict:
    """Entering with nothing new to judge. It leaves no record, but says early that calls would fail."""
    matches = suspended(step)
    if step.state.status in FINAL and not step.tenant.program.rulebook.shadow:
        matches += (built_in("run-ended", f"This run has ended: it was {step.state.status}."),)
    return Verdict(decision="block" if matches else "allow", matches=matches)


def open_run(tenant: Tenant, observer: Observer, message: Open) -> Verdict:
    return _at_gate(tenant, message, observer.content("input", message.prompt, None))


def check(tenant: Tenant, observer: Observer, message: Check) -> Verdict:
    kind, run = message.kind, message.run
    if kind == "policy_gate" or kind == "step_output":
        return _at_gate(tenant, message, observer.content(kind, message.content, message.step))
    if kind in _FOR_DOORS:
        return _FOR_DOORS[kind](tenant, message)
    if kind == "resume":
        needs = Needs(message.step or "")
        return tenant.step(
            run.id, lambda step: foreign(step.state, run) or _reentry(step), lambda _: needs, agent=run.agent
        )
    try:
        marks = observer.text(message.content) if kind == "text" else b""
    except (Unreadable, RecursionError) as error:
        raise InputError(f"The text cannot be observed: {error}.") from None

    def work(step: Step) -> Verdict:
        if (refused := enter(step, run)) is not None:
            return refused
        state = step.state
        if kind == "text":
            source = Source("untrusted", state.seq + 1, message.step or "", ())
            step.append(Observed(source=message.step or "text"), [(source, marks)])
        elif (kind == "completed" or kind == "interrupted") and state.status not in (*FINAL, "paused", kind):
            step.append(Ended(status=kind))
        return Verdict(seq=state.seq)

    return tenant.step(run.id, work, agent=run.agent, attempt=message.attempt, reply=read_verdict)


def _read_operation(tenant: Tenant, run: RunRef, operation: str) -> Reading:
    """It may be another agent's, since an identity spans the tenant. Only a verdict gives out its id."""
    rows = tenant.store.query(
        "SELECT r.status, o.status FROM runs r JOIN operations o ON o.tenant = r.tenant"
        " WHERE r.tenant = ? AND r.id = ? AND r.agent = ? AND o.id = ?",
        (tenant.name, run.id, run.agent, operation),
    )
    if not rows:
        raise NotFound(f"This agent has no run {run.id}, or there is no operation {operation}.")
    return Reading(status=rows[0][0], operation=rows[0][1])


def read(tenant: Tenant, message: Read) -> Reading:
    run = message.run
    if message.operation is not None:
        return _read_operation(tenant, run, message.operation)
    if message.request is None:

        def work(step: Step) -> Reading | None:
            state = step.state
            return None if foreign(state, run) else Reading(status=state.status, facts=state.facts())

        if (reading := tenant.step(run.id, work)) is None:
            raise NotFound(f"This agent has no run {run.id}.")
        return reading
    # Waiting agents ask this often, so it takes no lock.
    rows = tenant.store.query(
        "SELECT q.status, q.expires_at, r.status FROM requests q"
        " JOIN runs r ON r.tenant = q.tenant AND r.id = q.run"
        " WHERE q.tenant = ? AND q.id = ? AND q.run = ? AND q.agent = ?",
        (tenant.name, message.request, run.id, run.agent),
    )
    if not rows:
        raise NotFound(f"Run {run.id} has no request {message.request}.")
    [(status, expires_at, run_status)] = rows
    is_late = status in ("pending", "approved") and expires_at <= tenant.store.now()
    return Reading(status=run_status, request="expired" if is_late else status)
