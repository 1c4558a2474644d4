"""What a request holds for its reviewer: encrypted, apart from the records, and erased at its end."""

from typing import Any

from msgspec import Struct

from runlatch.core.observe import Observation
from runlatch.core.registry import root
from runlatch.core.secrets import masked
from runlatch.core.values import content_bytes, decoder
from runlatch.engine.step import Step
from runlatch.engine.tenant import Tenant


class Frozen(Struct):
    shown: Any  # with its secrets masked
    output: Any = None  # a tool's held result, to release after approval


_read_frozen = decoder(Frozen).decode


def freeze(step: Step, request: str, seen: Observation) -> None:
    tenant = step.tenant
    tool = tenant.program.tools.get(seen.call.tool) if seen.call else None
    secrets, visible = (tool.spec.secrets if tool else ()), set()
    if tool is not None and seen.gate == "tool_call":
        visible = {*map(root, tool.spec.targets), *tool.numbers, *tool.lists}
    elif any(fault.rule == "definition-changed" for fault in seen.faults):
        visible = set(seen.payload)  # a mask would hide the very text that the model is to read
    output = (seen.verbatim or seen.payload) if seen.gate == "tool_result" else None
    frozen = Frozen(masked(seen.payload, secrets, visible), output)
    data = tenant.keys.encrypt(content_bytes(frozen), request)
    step.writes.append(
        ("UPDATE requests SET frozen = ? WHERE tenant = ? AND id = ?", (data, tenant.name, request))
    )


def thaw(tenant: Tenant, request: str, data: bytes) -> Frozen:
    return _read_frozen(tenant.keys.decrypt(data, request))
