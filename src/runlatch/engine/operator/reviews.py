"""The inbox, and reviewers' answers."""

from typing import Annotated, Any

from msgspec import Meta

from runlatch.core import reviews
from runlatch.core.bounds import recalled, shown
from runlatch.core.errors import Denied, NotFound
from runlatch.core.operators import OPERATORS
from runlatch.core.provenance import Origin
from runlatch.core.records import Actor, Answered, Call, Match, Requested, Value
from runlatch.core.rulebook import Gate
from runlatch.core.state import RunState
from runlatch.core.values import decoder
from runlatch.engine.frozen import thaw
from runlatch.engine.operator.fields import Comment, Count, Limit, where
from runlatch.engine.protocol import Act, Name, Query, RequestStatus
from runlatch.engine.runs import read_link
from runlatch.engine.step import Step
from runlatch.engine.tenant import Tenant

LIVE = ("pending", "approved")


class RequestRow(Value, kw_only=True):
    id: str
    status: RequestStatus
    run: str
    agent: str
    principal: str | None
    gate: Gate
    tool: str | None
    step: str | None
    call: Call | None  # as recorded: its declared values and digests
    created_at: int
    expires_at: int
    matches: tuple[Match, ...]
    evaluated: dict[str, Any]
    conditions: dict[str, Any]  # each matched rule's JSON Logic, which has the thresholds
    origins: tuple[Origin, ...]
    answers: list[Answered]
    waiting: list[str]  # the groups that have not approved; "" is any reviewer
    if_all_approved: dict[str, Any] = {}  # the totals, were the run's other open requests approved too
    frozen: Any = None  # the call or output with its secrets masked, while the request is live


class ListRequests(Query[list[RequestRow]], kw_only=True, tag="requests"):
    """The newest first. Auditors may list requests, so this leaves out what is frozen."""

    status: RequestStatus | None = "pending"
    run: Name | None = None
    request: Name | None = None
    before: Count | None = None  # a `created_at`; the page includes it
    after: Count | None = None  # likewise, and lists the oldest first
    limit: Limit = 100


class ShowRequest(Query[RequestRow], kw_only=True, tag="request"):
    roles = ("reviewer", "admin")
    request: Name


class Answer(Act[RequestStatus], kw_only=True, tag="answer"):
    """Replies `pending` where another group has yet to approve."""

    request: Name
    approved: bool
    more: Annotated[int, Meta(ge=0, le=100_000)] = 0
    comment: Comment = ""


def _rows(
    tenant: Tenant, conditions: dict[str, Any], limit: int, order: str = "DESC"
) -> list[tuple[RequestRow, bytes | None]]:
    clause, values = where(tenant.name, conditions, "q.")
    found = tenant.store.query(
        "SELECT q.status, q.expires_at, q.frozen, r.agent, r.principal, c.body FROM requests q"
        " JOIN records c ON c.id = q.record JOIN runs r ON r.tenant = q.tenant AND r.id = q.run"
        f" {clause} ORDER BY q.created_at {order}, q.record {order} LIMIT ?",
        [*values, limit],
    )
    rulebook, now, rows = tenant.program.rulebook, tenant.store.now(), []
    rules = {rule.id: rule.when for policy in rulebook.policies for rule in policy.rules}
    for stored, expires_at, frozen, agent, principal, body in found:
        link = read_link(body)
        asked = link.record
        assert isinstance(asked, Requested)
        answers = _answers(tenant, asked.request)
        waiting = {m.approvers or "" for m in asked.matches} - {g for each in answers for g in each.groups}
        status: RequestStatus = "expired" if stored in LIVE and expires_at <= now else stored
        row = RequestRow(
            id=asked.request,
            status=status,
            run=link.run,
            agent=agent,
            principal=principal,
            gate=asked.gate,
            tool=asked.call.tool if asked.call else None,
            step=asked.step,
            call=asked.call,
            created_at=link.at,
            expires_at=expires_at,
            matches=asked.matches,
            evaluated=asked.evaluated,
            conditions={match.rule: rules[match.rule] for match in asked.matches if match.rule in rules},
            origins=asked.call.trace.origins if asked.call and asked.call.trace else (),
            answers=answers,
            waiting=sorted({g or rulebook.default_approvers or "" for g in waiting if status == "pending"}),
        )
        rows.append((row, frozen if status in LIVE else None))
    return rows


def _answers(tenant: Tenant, request: str) -> list[Answered]:
    rows = tenant.store.query(
        "SELECT c.body FROM answers a JOIN records c ON c.id = a.record"
        " WHERE a.tenant = ? AND a.request = ? ORDER BY a.record",
        (tenant.name, request),
    )
    return [record for (body,) in rows if isinstance(record := read_link(body).record, Answered)]


def list_requests(tenant: Tenant, query: ListRequests) -> list[RequestRow]:
    conditions: dict[str, Any] = {
        "q.run = ?": query.run,
        "q.id = ?": query.request,
        "q.created_at <= ?": query.before,
        "q.created_at >= ?": query.after,
    }
    if query.status == "expired":
        conditions["q.status IN ('expired', 'pending', 'approved') AND q.expires_at <= ?"] = (
            tenant.store.now()
        )
    else:
        conditions["q.status = ?"] = query.status
        conditions["q.expires_at > ?"] = tenant.store.now() if query.status in LIVE else None
    return [
        row for row, _ in _rows(tenant, conditions, query.limit, "DESC" if query.after is None else "ASC")
    ]


def _not_found(request: str) -> NotFound:
    return NotFound(f"There is no request {request}. `runlatch requests` lists them.")


def show_request(tenant: Tenant, query: ShowRequest) -> RequestRow:
    found = _rows(tenant, {"q.id = ?": query.request}, 1)
    if not found:
        raise _not_found(query.request)
    [(row, frozen)] = found
    if frozen is not None:
        row.frozen = thaw(tenant, row.id, frozen).shown
        row.if_all_approved = tenant.step(row.run, lambda step: _if_all_approved(tenant, step.state, row))
    return row


def _if_all_approved(tenant: Tenant, state: RunState, row: RequestRow) -> dict[str, Any]:
    others = [
        request.asked.call.entry()
        for request in state.requests.values()
        if request.asked.request != row.id and request.asked.gate == "tool_call" and request.asked.call
    ]
    plan, totals = tenant.program.plan(row.gate, row.tool), {}
    for name, path in (plan.own | plan.shared).items():
        if name in row.evaluated and path.source == "tally" and path.measure in ("calls", "numericSums"):
            feeding = [entry for entry in others if path.subject in entry.subjects]
            amounts = [1 if path.measure == "calls" else entry.numbers.get(path.name, 0) for entry in feeding]
            if amounts:
                totals[name] = shown(OPERATORS["+"][0](recalled(row.evaluated[name]), *amounts))
    return totals


def answer(tenant: Tenant, act: Answer, actor: Actor) -> RequestStatus:
    select = ("SELECT run, status FROM requests WHERE tenant = ? AND id = ?", (tenant.name, act.request))
    if not (rows := tenant.store.query(*select)):
        raise _not_found(act.request)

    def work(step: Step) -> RequestStatus:
        if (request := step.state.request(act.request)) is None:
            [[(_, status)]] = step.transaction.read(select)
            raise Denied(f"{act.request} can no longer be answered: it is {status}.")
        if request.expires_at <= step.now:
            raise Denied(f"{act.request} can no longer be answered: it is expired.")
        record = reviews.answer(
            tenant.program,
            step.state,
            request,
            actor,
            step.now,
            approved=act.approved,
            more=act.more,
            comment=act.comment,
        )
        step.append(record)
        step.durable = True
        return "rejected" if not act.approved else "pending" if request.waiting else "approved"

    read_reply: Any = decoder(str).decode
    return tenant.step(rows[0][0], work, attempt=act.attempt, reply=read_reply)
