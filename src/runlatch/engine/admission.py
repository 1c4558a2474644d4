"""`admit`: the `tool_call` gate."""

from __future__ import annotations  # the closures below are made for each call

import os
import random
import time

from runlatch.core.observe import Observation, Observer
from runlatch.core.operations import admitted, identify
from runlatch.core.provenance import Trace
from runlatch.core.records import Call
from runlatch.core.state import FINAL, RunState
from runlatch.engine.frozen import thaw
from runlatch.engine.gates import enter, judge, owner, read_verdict
from runlatch.engine.protocol import Admit, Verdict
from runlatch.engine.step import Needs, Step
from runlatch.engine.tenant import Tenant

_TRUSTED = Trace()

# An id must be unique, and need not be secret. This is our own generator: users seed the shared one.
_random = random.Random()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_random.seed)


def _name_operation(observer: Observer, message: Admit, seen: Observation, call: Call) -> bool:
    """Gives the call its identity. Returns whether the caller or a declaration chose it."""
    if message.operation_id is not None:
        call.name = observer.digest(message.run.id, message.operation_id)[:24]
    if seen.identity is not None:
        # A read has no effect to share between runs, and each run must count its own.
        identity = seen.identity if call.effect == "write" else observer.digest(message.run.id, seen.identity)
        call.operation = f"op_{identity[:24]}"
    elif call.name is not None:
        call.operation = f"op_{call.name}"
    else:  # in the order of time, so that new rows lie together in the index
        call.operation = "op_" + (time.time_ns() >> 20 << 52 | _random.getrandbits(52)).to_bytes(12).hex()
        return False
    return True


def admit(tenant: Tenant, observer: Observer, message: Admit) -> Verdict:
    program, run = tenant.program, message.run
    seen = observer.call(
        message.tool, message.arguments, message.step, message.credential, message.can_look_up
    )
    call = seen.call
    assert call is not None
    tool, plan = program.tools.get(call.tool, program.undeclared), program.plan("tool_call", call.tool)
    named = _name_operation(observer, message, seen, call)
    call.tracked = named or call.retry != "safe" or (call.claims is not None and call.effect == "write")

    def needs(state: RunState) -> Needs:
        rows = tenant.rows_for(*owner(state, run), call, plan.series) if tenant.catalog.names else None
        if call.effect == "read" and not named and call.claims is None:
            return Needs(call.tool, rows=rows, plain=True)
        writes = call.effect == "write" and (call.tracked or seen.faults != ())
        return Needs(call.tool, call.digest if writes else "", writes, call.operation if named else "", rows)

    def work(step: Step) -> Verdict:
        if (refused := enter(step, run)) is not None:
            return refused
        state = step.state
        if state.requests and (held := _held_output(step, call)) is not None:
            return held
        twins = step.twins and [twin for twin in step.twins if twin.agent == state.agent]
        call.deadline = message.deadline_ms
        earlier = identify(call, tool, step.operation, twins, named=named, now=step.now)
        if call.repeat and earlier is not None:
            call.anew = earlier.run != run.id and call.operation not in state.repeats
        if seen.probe is not None and seen.probe.needs_memory:
            trace = step.memory().trace(seen.probe)
            call.trace = None if trace == _TRUSTED else trace
        is_first = call.tool not in state.tools
        verdict = judge(step, plan, seen)
        verdict.trace, verdict.operation = call.trace, call.operation
        if verdict.passed:
            step.durable = step.durable or is_first or call.effect == "write"
            verdict.idempotency_argument = tool.spec.idempotency_argument
            verdict.wants_arguments = program.plan("tool_result", call.tool).reads_arguments
            if call.tracked:
                step.save(admitted(call, earlier, run.id, state.agent, verdict.seq, step.now))
        elif call.previous is not None:
            verdict.operation, verdict.receipt = call.previous.operation, call.previous.receipt
            verdict.refused_at, verdict.deadline = step.now, call.previous.deadline
            verdict.status, verdict.twin = call.previous.status, call.previous.operation != call.operation
            verdict.read_back = any(each is not None and each.unread for each in (earlier, *twins))
        return verdict

    return tenant.step(run.id, work, needs, agent=run.agent, attempt=message.attempt, reply=read_verdict)


def _held_output(step: Step, call: Call) -> Verdict | None:
    """The same call, made while its earlier output is held, gets that output and does not run again."""
    state, tenant = step.state, step.tenant
    if step.suspension is not None or state.status in FINAL or state.pause is not None:
        return None
    for request in state.requests.values():
        asked = request.asked
        if asked.ticket not in state.flights or asked.call is None or asked.call.digest != call.digest:
            continue
        if call.name and asked.call.name and call.operation != asked.call.operation:
            continue
        if request.waiting:
            return Verdict(
                decision="require_approval",
                matches=asked.matches,
                evaluated=asked.evaluated,
                request=asked.request,
            )
        select = "SELECT frozen FROM requests WHERE tenant = ? AND id = ?"
        [[(frozen,)]] = step.transaction.read((select, (tenant.name, asked.request)))
        step.replayable = False  # the reply holds a payload
        output = thaw(tenant, asked.request, frozen).output
        operation = asked.call.operation
        return Verdict(
            released=True, result=output, seq=asked.ticket or 0, operation=operation, wants_arguments=True
        )
    return None
