"""A verified bundle in words, and as one printable page for an auditor."""

from importlib.resources import files
from typing import Any

from runlatch.core.builtins import BUILT_IN
from runlatch.core.text import printable, timestamp
from runlatch.evidence.findings import ATTESTED, Findings
from runlatch.evidence.verify import CHECKLIST
from runlatch.sdk import describe
from runlatch.sdk.describe import VERBS, counted

# The OWASP Top 10 for Agentic Applications, 2026.
OWASP = {
    "ASI01": "Agent Goal Hijack",
    "ASI02": "Tool Misuse and Exploitation",
    "ASI03": "Identity and Privilege Abuse",
    "ASI04": "Agentic Supply Chain Vulnerabilities",
    "ASI05": "Unexpected Code Execution",
    "ASI06": "Memory and Context Poisoning",
    "ASI07": "Insecure Inter-Agent Communication",
    "ASI08": "Cascading Failures",
    "ASI09": "Human-Agent Trust Exploitation",
    "ASI10": "Rogue Agents",
}
_BUILT_IN_OWASP = {
    "suspended": ("ASI10",),
    "undeclared-tool": ("ASI02",),
    "ledger-credential": ("ASI03",),
    "ledger-scope": ("ASI03",),
    "ledger-instruction": ("ASI01",),
    "ledger-effect": ("ASI02",),
    "ledger-retry": ("ASI08",),
}
_GROWTH_STEP = 4


def scope_of(found: Findings) -> str:
    manifest = found.manifest
    if (period := manifest.period) is None:
        return f"run {manifest.run} of the tenant {manifest.tenant}"
    start = timestamp(period.since) if period.since else "the start"
    end = timestamp(min(period.until or manifest.exported_at, manifest.exported_at))  # it proves no more
    return f"every run of the tenant {manifest.tenant} from {start} to {end}"


def totals_of(found: Findings) -> str:
    decisions = ", ".join(
        f"{found.decisions[each]:,} {VERBS[each]}" for each in VERBS if found.decisions[each]
    )
    return (
        f"{counted(found.runs.count, 'run')}, {counted(found.records, 'record')}, "
        f"{counted(found.decisions.total(), 'decision')}{f' ({decisions})' if decisions else ''} "
        f"and {counted(found.reviews.count, 'answer')} by reviewers."
    )


def checklist(found: Findings) -> list[tuple[str, bool]]:
    """Each step, and whether it had anything to check."""
    steps = [(text, True) for text in CHECKLIST]
    if not found.consistent_with:
        steps[_GROWTH_STEP - 1] = ("No earlier checkpoint was given to hold the tree to.", False)
    return steps


def _shown(value: Any) -> Any:
    return printable(value) if type(value) is str else f"{value:,}" if type(value) is int else value


def render_report(found: Findings) -> str:
    """It loads nothing and runs no script."""
    from jinja2 import Environment, StrictUndefined

    environment = Environment(
        autoescape=True, undefined=StrictUndefined, finalize=_shown, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(files(__package__).joinpath("evidence_report.html").read_text("utf-8"))
    return template.render(
        found=found,
        scope=scope_of(found),
        totals=totals_of(found),
        checklist=checklist(found),
        attested=[(found.attested[kind], text) for kind, text in ATTESTED.items() if found.attested[kind]],
        built_in={rule: _BUILT_IN_OWASP.get(rule, ()) for rule in BUILT_IN if found.matched[rule]},
        owasp=OWASP,
        describe=describe,
        timestamp=timestamp,
    )
