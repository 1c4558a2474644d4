"""The words that the terminal and the HTML report share."""

from runlatch.core.records import Match
from runlatch.core.rulebook import Decision
from runlatch.replay.findings import Finding, Mention
from runlatch.replay.summary import Comparison, Report, Summary

WOULD: dict[Decision, str] = {
    "block": "blocked",
    "require_approval": "held",
    "warn": "warned",
    "allow": "allowed",
}
_GATES = {"input": "the prompt", "step_output": "a reply", "policy_gate": "the end of the run"}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def outcome(match: Match) -> str:
    return f"{WOULD[match.decision]} (shadow)" if match.shadow else WOULD[match.decision]


def headline(summary: Summary) -> str:
    stopped = f"{summary.stopped_runs:,}" if summary.stopped_runs else "None"
    return f"{stopped} of {counted(summary.runs, 'run')} would have been stopped."


def call_counts(summary: Summary) -> str:
    parts = ", ".join(
        f"{summary.calls[each]:,} {word}" for each, word in WOULD.items() if summary.calls[each]
    )
    return f"{counted(summary.calls.total(), 'call')}: {parts}." if parts else "No tool was called."


def changes(comparison: Comparison) -> list[str]:
    return [
        f"{counted(count, 'decision')} from {WOULD[first]} to {WOULD[second]}"
        for (first, second), count in comparison.changes.most_common()
    ]


def change_headline(report: Report) -> str:
    count = report.comparison.changes.total()
    return f"{report.summaries[-1].name} changes {counted(count, 'decision') if count else 'no decision'}."


def label(step: Mention, run: str) -> str:
    """Where to find a step, from within `run`."""
    place = "" if step.number is None else f"call {step.number}"
    return place if step.run == run else f"{place} of run {step.run}"


def action(step: Mention) -> str:
    return "text from outside a tool" if step.tool is None else f"{step.tool}({step.arguments})"


def subject(finding: Finding) -> str:
    """What a gate judged."""
    if finding.mention is None:
        return _GATES[finding.gate]
    return ("the result of " if finding.gate == "tool_result" else "") + action(finding.mention)
