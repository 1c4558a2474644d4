"""Pinned tool definitions. A description reaches the model, so a change to one waits for a reviewer.

A definition is pinned the first time that its tool's name is seen. Pins go by that name, as declarations
do, so a second server cannot take over a tool either. The requests lie in a run of their own.

An agent can list any text, so its pin may hold up another agent's definition, but never vouches for one
and is never served in its place. Only what a reviewer approved counts for all.
"""

from typing import Any, NamedTuple

import msgspec

from runlatch.core.builtins import built_in
from runlatch.core.errors import InputError
from runlatch.core.observe import Observation
from runlatch.core.program import Plan
from runlatch.core.records import Value
from runlatch.core.values import Unreadable, canonical, content_hash, decoder, plain
from runlatch.engine.gates import check_name, enter, judge
from runlatch.engine.protocol import Check, Name, RunRef, Verdict
from runlatch.engine.step import Step
from runlatch.engine.tenant import Tenant

DEFINITION_STEP = "the definition of "

# No model reads these, and they differ between the revisions of MCP.
_UNPINNED = ("icons", "execution", "_meta")
_PINS = "SELECT digest, server, agent, body FROM pins WHERE tenant = ? AND tool = ? ORDER BY at"
_PIN = "INSERT INTO pins VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
_REVIEWER = ""  # in place of the agent

_read_definition = decoder(dict[str, Any]).decode


class _Pin(NamedTuple):
    digest: str
    server: str
    agent: str
    body: bytes


class Listing(Value, kw_only=True):
    """The `content` of a `definitions` check. The verdict's `result` is a list of `Held`."""

    server: Name
    tools: dict[str, dict[str, Any]]
    complete: bool = False  # this is the list's last page


class Held(Value, kw_only=True):
    """A definition that the model may not see."""

    tool: str
    verdict: Verdict
    pinned: dict[str, Any] | None = None  # this server's last one that the agent or a reviewer accepted


def check_definitions(tenant: Tenant, message: Check) -> Verdict:
    try:
        listing = msgspec.convert(plain(message.content), Listing)
    except (msgspec.ValidationError, Unreadable) as error:
        raise InputError(f"The tool definitions cannot be read: {error}.") from None
    for name in listing.tools:
        check_name("A tool's name", name)
    server, owner = listing.server, message.run
    run_id = f"definitions_{content_hash((owner.agent, owner.principal))[:12]}"
    run = RunRef(id=run_id, agent=owner.agent, principal=owner.principal, identified_by="tool definitions")

    def work(step: Step) -> Verdict:
        reads = [(_PINS, (tenant.name, name)) for name in ("", *listing.tools)]
        listed, *known = ([_Pin(*row) for row in rows] for rows in step.transaction.read(*reads))
        listers = {pin.agent for pin in listed if pin.server == server}
        held = []
        for (name, given), pins in zip(listing.tools.items(), known, strict=True):
            definition = {key: value for key, value in given.items() if key not in _UNPINNED}
            digest, by = content_hash(definition), run.agent
            trusted = [pin for pin in pins if pin.agent in (run.agent, _REVIEWER)]
            own = [pin for pin in trusted if pin.server == server]
            if any(pin.digest == digest for pin in own):
                continue
            is_added = name not in tenant.program.tools and (run.agent in listers if pins else bool(listers))
            is_changed = pins and all(pin.digest != digest for pin in trusted or pins)
            if is_changed or (is_added and not trusted):
                if (refused := enter(step, run)) is not None:
                    return refused
                before = _read_definition((own or trusted or pins)[-1].body) if is_changed else None
                verdict = judge(step, Plan([], {}), _change(name, server, before, definition))
                if not verdict.passed:
                    held.append(Held(tool=name, verdict=verdict, pinned=before if own else None))
                    continue
                by = run.agent if verdict.shadow else _REVIEWER
            row = (tenant.name, name, digest, server, by, step.now, canonical(definition))
            step.writes.append((_PIN, row))
        if listing.complete and run.agent not in listers:
            step.writes.append((_PIN, (tenant.name, "", "", server, run.agent, step.now, b"")))
        step.durable = step.durable or bool(step.writes)
        return Verdict(result=held)

    return tenant.step(run.id, work, agent=run.agent)


def _change(name: str, server: str, before: dict[str, Any] | None, after: dict[str, Any]) -> Observation:
    old = before or {}
    keys = [key for key in sorted(old.keys() | after.keys()) if old.get(key) != after.get(key)]
    payload = {"tool": name, "server": server, "now": {key: after.get(key) for key in keys}}
    if before is None:
        reason = f"The server has added {name}, which is not declared."
    else:
        reason = f"The definition of {name} differs from the one that was pinned."
        payload["before"] = {key: before.get(key) for key in keys}
        payload["unchanged"] = {key: after[key] for key in after if key not in keys}  # it is approved too
    fault = built_in("definition-changed", reason, "require_approval", attested=True)
    step = f"{DEFINITION_STEP}{name}"
    return Observation(
        "step_output", step, content=content_hash(after)[:32], faults=(fault,), payload=payload
    )
