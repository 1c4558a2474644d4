"""Triggers turn repeated signals into incidents, and incidents into suspensions."""

from collections.abc import Sequence

from runlatch.core.records import Actor, Match, Suspended, Triggered
from runlatch.core.rulebook import Trigger, millis
from runlatch.engine.operator.containment import contain, suspend, tenant_step
from runlatch.engine.operator.fields import where
from runlatch.engine.projections import incident_id, open_incident
from runlatch.engine.protocol import RunRef
from runlatch.engine.step import Step
from runlatch.engine.tenant import Tenant
from runlatch.store.base import Row, Statement


def pull_triggers(tenant: Tenant, run: RunRef, tool: str | None, matches: Sequence[Match]) -> None:
    """Runs after a decision has committed, and before its caller hears of it."""
    signals = [m for m in matches if m.decision != "allow" and not m.shadow and not m.covered]
    for trigger in tenant.program.rulebook.triggers:
        target = {"run": run.id, "agent": run.agent, "tool": tool, "tenant": ""}[trigger.per]
        if target is not None and any(
            trigger.rule == match.rule or trigger.reason_code in match.reason_codes for match in signals
        ):
            _pull(tenant, trigger, target, run, tool)


def _uncounted(tenant: Tenant, trigger: Trigger, target: str, incident: str) -> Statement:
    """The decisions in the period that this trigger has not fired on, newest first."""
    code = trigger.reason_code and f" {trigger.reason_code} "
    conditions = {
        "shadow = 0 AND at > ?": tenant.store.now() - millis(trigger.period),
        f"{trigger.per} = ?": target or None,
        "rule = ?": trigger.rule,
        "replace(codes, ?, '') <> codes": code,
        "id > (SELECT coalesce(max(i.last_signal), 0) FROM incidents i"
        " WHERE i.tenant = signals.tenant AND i.id = ?)": incident,
    }
    clause, values = where(tenant.name, conditions)
    return f"SELECT max(id) FROM signals {clause} GROUP BY record ORDER BY 1 DESC LIMIT ?", [
        *values,
        trigger.count,
    ]


def _pull(tenant: Tenant, trigger: Trigger, target: str, run: RunRef, tool: str | None) -> None:
    about = f"{trigger.id}\n{target}"
    incident = incident_id("trigger", about)
    select = _uncounted(tenant, trigger, target, incident)
    if len(tenant.store.query(*select)) < trigger.count:
        return
    suspends = trigger.then == "suspend"
    times = "once" if trigger.count == 1 else f"{trigger.count:,} times"
    fired = f"{trigger.rule or trigger.reason_code} fired {times} in {trigger.period}"

    def work(step: Step) -> bool:
        signals: list[Row] = step.transaction.read(select)[0]
        if len(signals) < trigger.count:  # another process fired it first
            return False
        step.append(
            Triggered(
                trigger=trigger.id, scope=trigger.per, target=target, count=trigger.count, incident=incident
            )
        )
        whom = f"{trigger.per} {target}".strip()
        summary = f"{trigger.id}: {fired} for the {whom}{', which is now suspended' if suspends else ''}."
        open_incident(step, "trigger", about, summary, run.id, run.agent, tool, last_signal=signals[0][0])
        if suspends:
            actor = Actor(name=f"trigger {trigger.id}", authenticated=True)
            suspend(step, Suspended(scope=trigger.per, target=target, actor=actor, reason=fired))
        return True

    if tenant_step(tenant, work, exclusive=suspends) and suspends:
        contain(tenant, trigger.per, target)
