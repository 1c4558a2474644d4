"""Decision Requests: what an approval covers, when one is opened, and who may answer it."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec.structs import replace

from runlatch.core.bounds import within
from runlatch.core.builtins import built_in
from runlatch.core.errors import Denied, InputError
from runlatch.core.observe import Observation
from runlatch.core.program import Program
from runlatch.core.records import Actor, Answered, Judged, Lapsed, Match, Record, Requested
from runlatch.core.state import Request, RunState, facts_of, is_fact, takes_headroom
from runlatch.core.values import content_hash

MAX_OPEN_REQUESTS = 1000


def subject_of(seen: Observation) -> str:
    """What an approval binds to, beside the run and the rules."""
    parts = (seen.call.digest if seen.call else seen.step, seen.content)
    return ":".join([seen.gate, *(part for part in parts if part is not None)])


def _approved_facts(state: RunState, match: Match, now: int) -> Iterator[dict[str, Any]]:
    """The values that reviewers passed under a rule: in a spent approval, or in a checkpoint's live one."""
    yield state.reviewed.get(match.hash, {})
    for request in state.requests.values():
        asked = request.asked
        is_approved = asked.gate == "policy_gate" and not request.waiting and request.expires_at > now
        if is_approved and any(match.hash == each.hash for each in asked.matches):
            yield asked.evaluated


def _cover(
    state: RunState, request: Request | None, record: Judged, match: Match, now: int
) -> Literal["approval", "headroom", "reviewed"] | None:
    if record.gate == "policy_gate" and any(map(is_fact, match.fields)):
        facts = facts_of(match, record.evaluated).items()
        is_seen = any(
            all(path in approved and within(value, approved[path]) for path, value in facts)
            for approved in _approved_facts(state, match, now)
        )
        return "reviewed" if is_seen else None
    if request and not request.waiting and any(match.hash == each.hash for each in request.asked.matches):
        return "approval"
    room, call = state.headroom.get(match.hash), record.call
    if room is None or call is None or room.left < 1 or room.expires_at <= now or room.tool != call.tool:
        return None
    fits = all(
        name in room.ceilings and number.copy_abs() <= room.ceilings[name].copy_abs()
        for name, number in call.numbers.items()
    )
    return "headroom" if fits and all(record.evaluated.get(p) == v for p, v in room.pinned.items()) else None


def _holds(match: Match) -> bool:
    return match.decision == "require_approval" and not match.shadow


def consult(program: Program, state: RunState, seen: Observation, record: Judged, now: int) -> list[Record]:
    """Marks the matches that a person has covered, and returns the records that ask about the rest."""
    subject = subject_of(seen)
    request = state.requests.get(subject)
    if seen.error:
        record.matches = tuple(replace(m, decision="block") if _holds(m) else m for m in record.matches)
    if any(match.decision == "block" and not match.shadow for match in record.matches):
        return []  # nobody is asked about what would be blocked anyway, and no approval is spent on it
    if state.pause is not None and any(
        match.rule == "run-paused" and _holds(match) for match in record.matches
    ):
        record.request = state.requests[state.pause[1]].asked.request
        return []
    live = request if request is not None and request.expires_at > now else None
    record.matches = tuple(
        replace(match, covered=_cover(state, live, record, match, now)) if _holds(match) else match
        for match in record.matches
    )
    replaced: list[Record] = [Lapsed(request=request.asked.request, status="superseded")] if request else []
    unanswered = {match.hash for match in record.matches if _holds(match) and not match.covered}
    if not unanswered:
        if live is not None and not live.waiting:
            record.spent = live.asked.request
            return []
        return replaced
    if live is not None and live.waiting and unanswered <= {match.hash for match in live.asked.matches}:
        record.request = live.asked.request
        return []
    if request is None and len(state.requests) >= MAX_OPEN_REQUESTS:
        record.matches += (built_in("run-limit", f"This run has {MAX_OPEN_REQUESTS:,} open requests."),)
        return []
    record.request = f"req_{content_hash((state.head, subject, now))[:16]}"
    asked = [
        replace(m, covered=None) for m in record.matches if _holds(m) and m.covered in (None, "approval")
    ]
    return [
        *replaced,
        Requested(
            request=record.request,
            gate=seen.gate,
            subject=subject,
            expires_at=now + program.approval_ttl,
            matches=tuple(asked),
            evaluated={path: record.evaluated[path] for match in asked for path in match.fields},
            step=seen.step,
            call=seen.call,
            ticket=seen.ticket,
        ),
    ]


def expired(state: RunState, now: int) -> list[Lapsed]:
    requests = state.requests.values()
    return [
        Lapsed(request=each.asked.request, status="expired") for each in requests if each.expires_at <= now
    ]


def _is_member(program: Program, actor: Actor, group: str | None) -> bool:
    if group is None:
        return True
    members = program.rulebook.approvers.get(group, ())
    return group in actor.groups or actor.name.casefold() in map(str.casefold, members)


def answerable_groups(
    program: Program, actor: Actor, principal: str | None, request: str, waiting: set[str]
) -> list[str]:
    """The waiting groups that the actor may answer for. Raises `Denied` if there is none."""
    default = program.rulebook.default_approvers
    groups = sorted(group for group in waiting if _is_member(program, actor, group or default))
    if not groups:
        names = " and ".join(sorted(str(group or default) for group in waiting))
        raise Denied(f"{actor.name} may not answer {request}: it waits for a member of {names}.")
    if principal is not None and actor.name.casefold() == principal.casefold():
        groups = [group for group in groups if not group]
        if not groups:
            raise Denied(
                f"{actor.name} may not answer {request}: the run acts for them. Ask another reviewer."
            )
    return groups


def answer(
    program: Program,
    state: RunState,
    request: Request,
    actor: Actor,
    now: int,
    *,
    approved: bool,
    more: int = 0,
    comment: str = "",
) -> Answered:
    """Raises `Denied` unless the actor may answer for a group that has not yet."""
    name = request.asked.request
    if not request.waiting:
        raise Denied(f"{name} is already approved.")
    if more and (request.asked.gate != "tool_call" or not approved):
        raise InputError("Headroom goes only with the approval of a held call.")
    if more and not any(map(takes_headroom, request.asked.matches)):
        raise InputError(
            "A hold for untrusted content takes no headroom: further calls could have other targets. "
            "The approval itself vouches for these targets in this run."
        )
    groups = answerable_groups(program, actor, state.principal, name, request.waiting)
    return Answered(
        request=name,
        actor=actor,
        approved=approved,
        groups=tuple(groups),
        expires_at=now + program.approval_ttl,
        config=program.hash,
        more=more,
        comment=comment,
    )
