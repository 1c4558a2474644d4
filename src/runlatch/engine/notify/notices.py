"""What a notification says. This is a webhook's body, and of a payload it holds only declared numbers."""

from decimal import Decimal
from typing import Any

from msgspec import Struct

from runlatch.core.records import Answered, Requested
from runlatch.core.state import RunState
from runlatch.core.text import timestamp

_TOTALS = ("context.", "windows.")


class Rule(Struct, kw_only=True, rename="camel"):
    id: str
    reason: str
    reason_codes: tuple[str, ...]
    approvers: str | None


class About(Struct, kw_only=True, rename="camel"):
    tenant: str = ""
    url: str | None = None  # in the console
    run: str | None
    agent: str | None


class Request(About, kw_only=True):
    request: str
    gate: str
    tool: str | None
    rules: list[Rule]
    totals: dict[str, Any]
    expires_at: str


class Answer(About, kw_only=True):
    request: str
    status: str  # `pending` where another group has yet to approve
    reviewer: str
    more: int
    comment: str


class Incident(About, kw_only=True):
    incident: str
    kind: str
    tool: str | None
    summary: str


def of_request(state: RunState, record: Requested) -> Request:
    return Request(
        run=state.run,
        agent=state.agent,
        request=record.request,
        gate=record.gate,
        tool=record.call.tool if record.call else None,
        rules=[
            Rule(
                id=match.rule, reason=match.reason, reason_codes=match.reason_codes, approvers=match.approvers
            )
            for match in record.matches
        ],
        totals={
            path: value
            for path, value in record.evaluated.items()
            if path.startswith(_TOTALS) and _is_number(value)
        },
        expires_at=timestamp(record.expires_at),
    )


def _is_number(value: Any) -> bool:
    """Or a range of them, while some calls are unconfirmed."""
    if type(value) is dict:
        return value.keys() == {"low", "high"} and all(map(_is_number, value.values()))
    return type(value) in (int, Decimal)


def of_answer(state: RunState, record: Answered) -> Answer:
    request = state.request(record.request)
    return Answer(
        run=state.run,
        agent=state.agent,
        request=record.request,
        status="rejected" if request is None else "pending" if request.waiting else "approved",
        reviewer=record.actor.name,
        more=record.more,
        comment=record.comment,
    )
