"""The rules in force, with how often each has matched."""

from typing import Any

from starlette.responses import Response
from starlette.routing import Route

from runlatch.core.builtins import BUILT_IN
from runlatch.core.errors import InputError
from runlatch.core.logic import split
from runlatch.core.rulebook import millis
from runlatch.core.values import encode
from runlatch.engine.operator.policies import COUNTED_MATCHES, ShowPolicies
from runlatch.server.console.drawing import draw
from runlatch.server.visits import Visit, page

PERIODS = {"24h": "24 hours", "7d": "7 days", "30d": "30 days", "all": "All time"}

# How tightly each operator that stands between its operands binds.
_BINDING = {"or": 1, "and": 2, "+": 4, "-": 4, "*": 5, "/": 5, "%": 5} | dict.fromkeys(
    ("==", "===", "!=", "!==", "<", "<=", ">", ">=", "in", "matches"), 3
)


def condition(node: Any, around: int = 0) -> str:
    """JSON Logic, much as a short rule would spell it."""
    if type(node) in (list, tuple):
        return f"[{', '.join(map(condition, node))}]"
    name, operands = split(node)
    if name not in _BINDING or len(operands) < 2:
        if type(node) is not dict:
            return encode(node).decode().removesuffix(".0")
        if name == "var" and operands and type(operands[0]) is str:
            path = operands[0].removeprefix("context.") or "item"
            return path if len(operands) == 1 else f"default({path}, {condition(operands[1])})"
        return f"{'not ' if name == '!' else name}({', '.join(map(condition, operands))})"
    text = f" {name} ".join(condition(operand, _BINDING[name]) for operand in operands)
    return f"({text})" if _BINDING[name] <= around else text


@page()
async def policies(visit: Visit) -> Response:
    period = visit.request.query_params.get("period", "7d")
    if period not in PERIODS:
        raise InputError(f"The period is one of {', '.join(PERIODS)}.")
    now = await visit.run(visit.engine.tenant.store.now)
    shown = await visit.ask(ShowPolicies(since=0 if period == "all" else max(now - millis(period), 0)))
    declared = {rule.id for policy in shown.rulebook.policies for rule in policy.rules}
    return await draw(
        visit,
        "policies.html",
        shown=shown,
        others=sorted(shown.hits.keys() - declared),
        built_in=BUILT_IN,
        period=period,
        periods=PERIODS,
        counted=COUNTED_MATCHES,
        condition=condition,
    )


routes = [Route("/policies", policies)]
