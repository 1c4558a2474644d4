"""Replays files under one configuration or two."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Protocol

from msgspec.structs import replace

from runlatch.core.errors import InputError
from runlatch.core.rulebook import Rulebook
from runlatch.drafting.survey import Survey
from runlatch.replay.findings import Finding
from runlatch.replay.judge import Judge, engine_name
from runlatch.replay.summary import Report, Summary
from runlatch.replay.timeline import Moment, by_time, one_by_one
from runlatch.replay.transcripts import Call, Transcript, find_files, read_transcripts
from runlatch.replay.transcripts.records import OnFault

SHOWN_FAULTS = 100


class Display(Protocol):
    def progress(self, stage: str, done: int, total: int) -> None: ...
    def say(self, message: str) -> None: ...


def _runs(paths: Sequence[Path], stage: str, display: Display, on_fault: OnFault) -> Iterator[Transcript]:
    files = find_files(paths, on_fault)
    sizes = [file.stat().st_size for file in files]
    total, done = sum(sizes), 0

    def advance(read: int) -> None:
        display.progress(stage, done + read, total)

    for file, size in zip(files, sizes, strict=True):
        yield from read_transcripts(file, on_fault, advance)
        done += size


def draft(paths: Sequence[Path], display: Display) -> Rulebook:
    """A configuration for the tools that the runs use. Faults are left for the replay to report."""
    survey = Survey()
    for run in _runs(paths, "Drafting", display, lambda _: None):
        for schema in run.schemas:
            survey.see_schema(schema)
        for event in run.events:
            if isinstance(event, Call):
                survey.see_call(engine_name(event.tool), event.arguments)
        survey.end_run()
    return survey.rulebook()


def play(
    paths: Sequence[Path],
    rulebooks: Sequence[tuple[str, Rulebook]],
    display: Display,
    on_findings: Callable[[list[Finding]], None],
    *,
    agent: str | None = None,
    workflow: str | None = None,
) -> Report:
    """Judges every run under each named rulebook. `on_findings` gets their findings at each gate."""
    report = Report([Summary(name) for name, _ in rulebooks])

    def on_fault(message: str) -> None:
        report.fault_count += 1
        if report.fault_count <= SHOWN_FAULTS:
            report.faults.append(message)
            display.say(message)

    with ExitStack() as stack:
        judges = [stack.enter_context(closing(Judge(book, agent, workflow))) for _, book in rulebooks]
        runs = _runs(paths, "Replaying", display, on_fault)
        if any(judge.spans_runs for judge in judges):
            moments = by_time(runs, on_fault, lambda done, total: display.progress("By time", done, total))
        else:
            moments = one_by_one(runs)
        for moment in moments:
            try:
                if findings := _findings(judges, moment, report):
                    on_findings(findings)
            except InputError as error:
                on_fault(f"{moment.run.place}: {error}")
    for (name, rulebook), judge in zip(rulebooks, judges, strict=True):
        report.notes += (f"{name}: {note}" for note in _notes(rulebook, judge))
    return report


def _findings(judges: list[Judge], moment: Moment, report: Report) -> list[Finding]:
    taken = [judge.take(moment) for judge in judges]
    findings = []
    if some := next(filter(None, taken), None):
        # A configuration with no rule at this gate allows what passes it.
        findings = [finding or replace(some, hits=()) for finding in taken]
        for summary, finding in zip(report.summaries, findings, strict=True):
            summary.add(moment.key, finding)
        report.comparison.add(findings[0], findings[-1])
    if moment.event is None:
        for summary in report.summaries:
            summary.end_run(moment.key)
    return findings


def _notes(rulebook: Rulebook, judge: Judge) -> Iterator[str]:
    """What the reader must know to take the result rightly."""
    if rulebook.shadow:
        yield "the whole file is in shadow mode. These are the decisions that it would enforce without that."
    if any(tool.ledger for tool in rulebook.tools.values()):
        yield "transcripts hold no credentials or look-ups, so ledger boundaries 1, 2 and 6 were not judged."
    for policy in judge.unreached.values():
        if policy.steps:
            yield f"the policy {policy.id} is scoped to steps, which transcripts do not record."
        elif policy.agents or policy.workflows:
            yield f"no run was in the scope of the policy {policy.id}. See --agent and --workflow."
