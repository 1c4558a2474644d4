"""The rows that follow from records: the inbox, the signals and the incidents.

They are written in the record's own transaction, and exist so that listings need not read chains.
"""

from typing import TYPE_CHECKING

from runlatch.core.records import Answered, Call, Judged, Lapsed, Outcome, Record, Requested
from runlatch.core.values import content_hash

if TYPE_CHECKING:
    from runlatch.engine.step import Step

_SIGNAL = (
    "INSERT INTO signals (tenant, at, record, run, agent, tool, gate, rule, codes, decision, shadow)"
    " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
)
_REQUEST = (
    "INSERT INTO requests (tenant, id, run, agent, tool, status, record, created_at, expires_at)"
    " VALUES (?, ?, ?, ?, ?, 'pending', ?, ?, ?)"
)
_CLOSE = "UPDATE requests SET status = ?, frozen = NULL WHERE tenant = ? AND id = ?"
_INCIDENT = (
    "INSERT INTO incidents (tenant, id, kind, status, summary, run, agent, tool, occurrences, opened_at,"
    " updated_at, last_signal) VALUES (?, ?, ?, 'open', ?, ?, ?, ?, 1, ?, ?, ?)"
    " ON CONFLICT (tenant, id) DO UPDATE"
    " SET status = CASE incidents.status WHEN 'resolved' THEN 'open' ELSE incidents.status END,"
    " occurrences = incidents.occurrences + 1, summary = excluded.summary, run = excluded.run,"
    " updated_at = excluded.updated_at, last_signal = excluded.last_signal"
)
_LEDGER_INCIDENTS = {
    "late_success": "succeeded after it was found absent. Check that it did not happen twice.",
    "read_back_disagrees": "reported success, and the destination does not show all of it.",
    "read_back_overdue": "reported success, and no read-back has confirmed it in time.",
}


def project(step: "Step", record: Record, call: Call | None) -> None:
    tool = call.tool if call else None
    if type(record) is Judged:
        if record.matches or record.spent:
            _judged(step, record, tool)
    elif type(record) is Outcome:
        if record.incident:
            summary = f"{tool} ({record.operation}) {_LEDGER_INCIDENTS[record.incident]}"
            open_incident(
                step, record.incident, record.operation, summary, step.state.run, step.state.agent, tool
            )
    elif type(record) is Requested:
        where = (step.tenant.name, record.request, step.state.run, step.state.agent, tool)
        step.writes.append((_REQUEST, (*where, step.record_id, step.now, record.expires_at)))
        if step.tenant.outbox is not None:
            step.tenant.outbox.requested(step, record)
    elif type(record) is Answered:
        _answered(step, record)
        if step.tenant.outbox is not None:
            step.tenant.outbox.answered(step, record)
    elif type(record) is Lapsed:
        step.writes.append((_CLOSE, (record.status, step.tenant.name, record.request)))


def _judged(step: "Step", record: Judged, tool: str | None) -> None:
    tenant, state = step.tenant.name, step.state
    if record.spent:
        step.writes.append((_CLOSE, ("spent", tenant, record.spent)))
    for match in record.matches:
        if match.decision == "allow" or match.covered:
            continue
        where = (tenant, step.now, step.record_id, state.run, state.agent, tool, record.gate)
        codes = f" {' '.join(match.reason_codes)} "
        step.writes.append((_SIGNAL, (*where, match.rule, codes, match.decision, int(match.shadow))))
        if match.decision == "warn" and not match.shadow:
            summary = f"{match.rule}: {match.reason}"
            open_incident(
                step, "warning", f"{state.run}\n{match.rule}", summary, state.run, state.agent, tool
            )


def _answered(step: "Step", record: Answered) -> None:
    which = (step.tenant.name, record.request)
    step.writes.append(("INSERT INTO answers VALUES (?, ?, ?)", (*which, step.record_id)))
    request = step.state.request(record.request)
    if request is not None and request.waiting:
        return
    step.writes.append(
        ("UPDATE requests SET answered_at = ? WHERE tenant = ? AND id = ?", (step.now, *which))
    )
    if request is None:
        step.writes.append((_CLOSE, ("rejected", *which)))
    else:
        approve = (
            "UPDATE requests SET status = 'approved', expires_at = ?, more = ? WHERE tenant = ? AND id = ?"
        )
        step.writes.append((approve, (request.expires_at, request.more or 0, *which)))


def incident_id(kind: str, about: str) -> str:
    """One incident for each thing: it counts recurrences, and opens again after it was resolved."""
    return f"inc_{content_hash((kind, about))[:16]}"


def open_incident(
    step: "Step",
    kind: str,
    about: str,
    summary: str,
    run: str | None,
    agent: str | None,
    tool: str | None,
    last_signal: int = 0,
) -> None:
    incident = incident_id(kind, about)
    if step.tenant.outbox is not None:
        step.tenant.outbox.incident(
            step, incident=incident, kind=kind, summary=summary, run=run, agent=agent, tool=tool
        )
    row = (step.tenant.name, incident, kind, summary, run, agent, tool)
    step.writes.append((_INCIDENT, (*row, step.now, step.now, last_signal)))
