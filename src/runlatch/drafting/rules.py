"""The rules that a draft proposes, each only where its tools could make it fire."""

from collections.abc import Mapping

from runlatch.config.source import ShortRule
from runlatch.core.provenance.probe import EXTERNAL
from runlatch.core.registry import Declared
from runlatch.core.rulebook import Tool
from runlatch.drafting.tools import PERSONAL, SENSITIVE

_LEAVES = f'"{EXTERNAL}" in action.labels'

SECRET_LEAVES = ShortRule(
    id="secret-leaves",
    when=f'"{SENSITIVE}" in action.flows and {_LEAVES}',
    decision="require_approval",
    reason="A value from a sensitive result is in a call that goes outside.",
    owasp=("ASI02",),
)
SECRET_THEN_SEND = ShortRule(
    id="secret-then-send",
    when=f'run.labels.{SENSITIVE}.calls > 0 and {_LEAVES} and action.effect == "write"',
    decision="require_approval",
    reason="This run has read something sensitive, and now sends something out.",
    owasp=("ASI02",),
)
PERSONAL_DATA_LEAVES = ShortRule(
    id="personal-data-leaves",
    when=f'"{PERSONAL}" in action.flows and {_LEAVES}',
    decision="warn",
    reason="Personal data from an earlier result is in a call that goes outside.",
    owasp=("ASI02",),
)


def draft_rules(tools: Mapping[str, Tool]) -> list[ShortRule]:
    borne = {(label, tool.effect) for name, tool in tools.items() for label in Declared(name, tool).labels}
    labels = {label for label, _ in borne}
    wanted = (
        (SECRET_LEAVES, {SENSITIVE, EXTERNAL} <= labels),
        (SECRET_THEN_SEND, SENSITIVE in labels and (EXTERNAL, "write") in borne),
        (PERSONAL_DATA_LEAVES, {PERSONAL, EXTERNAL} <= labels),
    )
    return [rule for rule, fits in wanted if fits]
