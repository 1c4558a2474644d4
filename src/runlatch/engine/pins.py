"""Pinned tool definitions. A description reaches the model, so a change to one waits for a reviewer.

A definition is pinned the first time that its tool's name is seen. Pins go by that name, as declarations
do, so a second server cannot take over a tool either. The requests lie in a run of their own.
"""

from typing import Any

import msgspec

from runlatch.core.builtins import built_in
from runlatch.core.errors import InputError
from runlatch.core.observe import Observation
from runlatch.core.program import Plan
from runlatch.core.records import Value
from runlatch.core.values import Unreadable, canonical, content_hash, decoder, plain
from runlatch.engine.gates import check_name, enter, judge
from runlatch.engine.protocol import Check, Name, RunRef, Verdict
from runlatch.engine.step import Step, Tenant

DEFINITION_STEP = "the definition of "

# No model reads these, and they differ between the revisions of MCP.
_UNPINNED = ("icons", "execution", "_meta")
_PINS = "SELECT digest, server, body FROM pins WHERE tenant = ? AND tool = ? ORDER BY at"
_PIN = "INSERT INTO pins VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"

_read_definition = decoder(dict[str, Any]).decode


class Listing(Value, kw_only=True):
    """The `content` of a `definitions` check. The verdict's `result` is a list of `Held`."""

    server: Name
    tools: dict[str, dict[str, Any]]
    complete: bool = False  # this is the list's last page


class Held(Value, kw_only=True):
    """A definition that the model may not see."""

    tool: str
    verdict: Verdict
    pinned: dict[str, Any] | None = None  # this server's last accepted one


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
        listed, *known = step.transaction.read(*reads)
        is_known_server = any(row[1] == server for row in listed)
        held = []
        for (name, given), pins in zip(listing.tools.items(), known, strict=True):
            definition = {key: value for key, value in given.items() if key not in _UNPINNED}
            digest = content_hash(definition)
            own = [row for row in pins if row[1] == server]
            if any(row[0] == digest for row in own):
                continue
            is_new = not pins and (name in tenant.program.tools or not is_known_server)
            if not is_new and all(row[0] != digest for row in pins):
                if (refused := enter(step, run)) is not None:
                    return refused
                before = _read_definition((own or pins)[-1][2]) if pins else None
                verdict = judge(step, Plan([], {}), _change(name, server, before, definition))
                if not verdict.passed:
                    held.append(Held(tool=name, verdict=verdict, pinned=before if own else None))
                    continue
            step.writes.append((_PIN, (tenant.name, name, digest, server, step.now, canonical(definition))))
        if listing.complete and not is_known_server:
            step.writes.append((_PIN, (tenant.name, "", "", server, step.now, b"")))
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
    fault = built_in("definition-changed", reason, "require_approval", attested=True)
    step = f"{DEFINITION_STEP}{name}"
    return Observation(
        "step_output", step, content=content_hash(after)[:32], faults=(fault,), payload=payload
    )
