"""`runlatch replay`: judges recorded transcripts, with no side effect."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runlatch.cli.files import PAGE_START, check_replaceable, write_whole
from runlatch.cli.options import config_option, config_path, json_option
from runlatch.cli.output import Styled, paragraph, print_json, print_table, say
from runlatch.core.errors import InputError

if TYPE_CHECKING:
    from runlatch.core.records import Match
    from runlatch.replay.findings import Finding
    from runlatch.replay.summary import Kind, Kinds, Report, Summary

_TONES = {"block": "stop", "require_approval": "hold", "warn": "note"}
_DRAFTED = (
    "There is no configuration, so one was drafted in memory from the tools in these runs. "
    "`runlatch init` writes a draft for you to review."
)


class _Stderr:
    """Messages, and on a terminal a progress bar below them."""

    def __init__(self, with_bar: bool) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self._bar = Progress(
            console=Console(stderr=True), transient=True, redirect_stdout=False, disable=not with_bar
        )
        self._task = self._bar.add_task("Reading", total=None)

    def progress(self, stage: str, done: int, total: int) -> None:
        if not self._bar.disable:
            self._bar.start()
            self._bar.update(self._task, description=stage, completed=done, total=total)

    def say(self, message: str) -> None:
        self.clear()
        say(message, err=True)

    def clear(self) -> None:
        if self._bar.live.is_started:
            self._bar.stop()


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(path_type=Path, readable=False))
@config_option
@click.option("--compare", type=click.Path(path_type=Path), help="Show what this configuration would change.")
@click.option("--html", type=click.Path(path_type=Path, dir_okay=False), help="Write a report to this file.")
@click.option("--agent", metavar="NAME", help="Take every run as this agent's. Default: as recorded.")
@click.option("--workflow", metavar="NAME", help="Take every run as this workflow's.")
@click.option(
    "--chains", type=click.IntRange(0), default=10, metavar="N", help="Show N kinds of chain. Default: 10."
)
@json_option
def replay(
    paths: tuple[Path, ...],
    compare: Path | None,
    html: Path | None,
    agent: str | None,
    workflow: str | None,
    chains: int,
    as_json: bool,
) -> None:
    """Judge recorded transcripts, with no side effect.

    PATHS are files or folders of OpenAI chat or Responses, Anthropic Messages, Claude Code or Codex
    logs, or OpenTelemetry GenAI or OpenInference spans. With no configuration, one is drafted.

    Exits with 1 if a run would have been stopped (with --compare: if a decision differs), and with
    2 if some input could not be read.
    """
    from runlatch.config.load import load_config
    from runlatch.replay.player import draft, play

    if html is not None:
        check_replaceable(html, PAGE_START)
    chosen = config_path() or os.environ.get("RUNLATCH_CONFIG")
    files = [chosen or "runlatch.yaml"] if chosen or os.path.lexists("runlatch.yaml") else []
    rulebooks = [(str(file), load_config(file).rulebook) for file in (*files, compare) if file]
    stderr = _Stderr(with_bar=sys.stderr.isatty() and not (as_json and sys.stdout.isatty()))
    try:
        notes = []
        if not files:
            rulebooks.insert(0, ("The drafted configuration", draft(paths, stderr)))
            if rulebooks[0][1].tools:
                notes.append(_DRAFTED)
                stderr.say(_DRAFTED)
        on_findings = _print_line if as_json else lambda _: None
        report = play(paths, rulebooks, stderr, on_findings, agent=agent, workflow=workflow)
    finally:
        stderr.clear()
    for note in report.notes:
        stderr.say(note)
    report.notes[:0] = notes
    if not report.summaries[0].runs:
        raise InputError("No run was found.")
    if not as_json:
        _print_report(report, chains)
    if html is not None:
        from runlatch.replay.page import render

        write_whole(html, [render(report).encode()])
        say(f"Wrote {html}.", err=True)
    if report.fault_count:
        from runlatch.replay.wording import counted

        shown = (
            f" The first {len(report.faults)} are above." if report.fault_count > len(report.faults) else ""
        )
        raise InputError(
            f"The input has {counted(report.fault_count, 'fault')}; the rest was replayed.{shown}"
        )
    sys.exit(int(report.has_finding))


def _print_line(findings: list["Finding"]) -> None:
    """One line for each call, and for any other gate at which a rule matched."""
    first, *other = findings
    if first.gate == "tool_call" or any(finding.hits for finding in findings):
        print_json([first.line() | ({"compare": other[0].verdict()} if other else {})])


def _print_report(report: "Report", limit: int) -> None:
    from runlatch.replay import wording

    first, *other = report.summaries
    if not other:
        _print_chains("Chains", first.kinds, limit)
        _print_summary(first)
        return
    _print_chains(f"Stricter under {other[0].name}", report.comparison.stricter, limit)
    _print_chains(f"Looser under {other[0].name}", report.comparison.looser, limit)
    for summary in report.summaries:
        say(Styled(summary.name, "bold"))
        _print_summary(summary)
        say()
    say(Styled(wording.change_headline(report), "bold"))
    for change in wording.changes(report.comparison):
        say(f"  {change}")


def _outcome(match: "Match") -> Styled:
    from runlatch.replay import wording

    return Styled(wording.outcome(match), "dim" if match.shadow else _TONES[match.decision])


def _print_summary(summary: "Summary") -> None:
    from runlatch.replay import wording

    if rules := summary.rules():
        rows = [(total.match.rule, _outcome(total.match), total.matches, total.runs) for total in rules]
        print_table(("rule", "would be", "times", "runs"), rows)
        say()
    tone = "hold" if summary.stopped_runs else "good"
    say(Styled(wording.headline(summary), tone), " ", wording.call_counts(summary))


def _print_chains(title: str, kinds: "Kinds", limit: int) -> None:
    ranked = kinds.ranked()
    if not ranked or not limit:
        return
    say(Styled(title, "bold"))
    say()
    for kind in ranked[:limit]:
        _print_kind(kind)
    if rest := sum(kind.matches for kind in ranked[limit:]) + kinds.left_out:
        paragraph(f"And {rest:,} more of other kinds: see --chains, --html and --json.", tone="dim")
        say()


def _print_kind(kind: "Kind") -> None:
    from runlatch.replay import wording

    finding, hit = kind.examples[0].finding, kind.examples[0].hit
    say(_outcome(hit.match), " by ", Styled(hit.match.rule, "bold"), f" in run {finding.run}")
    paragraph(hit.match.reason, 2)
    rows = [("", Styled(wording.counted(hit.earlier, "earlier call"), "dim"))] if hit.earlier else []
    for cause in hit.chain:
        rows.append((wording.label(cause.source, finding.run), Styled(wording.action(cause.source))))
        rows.append(("", Styled(cause.role, "dim")))
    where = wording.label(finding.mention, finding.run) if finding.mention else ""
    rows.append((where, Styled(wording.subject(finding), _outcome(hit.match).tone)))
    rows += [("", Styled(hit.facts, "dim"))] if hit.facts else []
    print_table((), rows, indent=2)
    alike = f"; {kind.matches - 1:,} more like this" if kind.matches > 1 else ""
    paragraph(f"{finding.place}{alike}", 2, "dim")
    say()
