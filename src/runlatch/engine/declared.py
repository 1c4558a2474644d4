"""What an agent may know of the declared tools. A door needs it where the rules are a server's."""

import msgspec

from runlatch.core.errors import Denied
from runlatch.core.records import Value
from runlatch.engine.protocol import Check, Engine, RunRef, Verdict
from runlatch.engine.tenant import Tenant


class Declared(Value, kw_only=True):
    effect: str
    labels: tuple[str, ...] = ()  # those that every call has
    idempotency_argument: str | None = None


def list_tools(tenant: Tenant, message: Check) -> Verdict:
    """The verdict's `result` has a `Declared` for each name, or for `step` alone."""
    found = {
        name: Declared(
            effect=tool.effect,
            labels=tuple(label for label in tool.labels if isinstance(label, str)),
            idempotency_argument=tool.idempotency_argument,
        )
        for name, tool in tenant.program.rulebook.tools.items()
        if message.step in (None, name)
    }
    return Verdict(result=found)


def declared_tools(engine: Engine, run: RunRef, only: str | None = None) -> dict[str, Declared]:
    verdict = engine.check(Check(run=run, kind="tools", step=only))
    if not verdict.passed:
        raise Denied(verdict.reason)
    return msgspec.convert(verdict.result or {}, dict[str, Declared])
