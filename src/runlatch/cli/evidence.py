"""`evidence key`, `checkpoint`, `export` and `verify`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runlatch.cli.files import PAGE_START, check_replaceable, write_whole
from runlatch.cli.options import config_option, json_option
from runlatch.cli.output import Styled, get_engine, paragraph, print_json, print_table, say, when
from runlatch.cli.progress import progress_bar
from runlatch.core.errors import InputError
from runlatch.core.text import timestamp

if TYPE_CHECKING:
    from runlatch.evidence.findings import Findings

_FILE = click.Path(path_type=Path, dir_okay=False)
_NAMED_PRUNED = 10

checkpoints_option = click.option(
    "--checkpoint",
    "checkpoints",
    type=_FILE,
    multiple=True,
    help="An earlier signed checkpoint that the tree must have grown from. May be repeated.",
)


@click.group()
@config_option
def evidence() -> None:
    """Export sealed evidence, or verify it offline."""


@evidence.command()
@click.option("--all", "every", is_flag=True, help="Print the earlier keys too, one on each line.")
@click.option("--rotate", is_flag=True, help="Sign with a new key from now on.")
@config_option
def key(every: bool, rotate: bool) -> None:
    """Print the public key. Give it to the auditor by another way than the bundles."""
    from runlatch.core.records import Actor
    from runlatch.engine.operator.evidence import ListSigningKeys, RotateSigningKey

    engine = get_engine()
    if rotate:
        engine.act(RotateSigningKey(), Actor(name="runlatch"))
        say("Rotated. Copy the new key file to each host that seals, and back it up.", err=True)
    for public in engine.query(ListSigningKeys())[: None if every else 1]:
        say(public)


@evidence.command()
@config_option
def checkpoint() -> None:
    """Seal, and print a signed checkpoint to keep elsewhere. Later bundles can be held to it."""
    from runlatch.core.records import Actor
    from runlatch.engine.operator.evidence import IssueCheckpoint

    click.echo(get_engine().act(IssueCheckpoint(), Actor(name="runlatch")).encode(), nl=False)


@evidence.command()
@click.argument("run", required=False)
@click.option("-o", "--output", required=True, type=_FILE, help="The bundle to write, such as audit.zip.")
@click.option("--since", type=when, metavar="TIME", help="A date or time (UTC), or an age such as 7d.")
@click.option("--until", type=when, metavar="TIME", help="The period's end, which is not included.")
@checkpoints_option
@config_option
def export(
    run: str | None, output: Path, since: int | None, until: int | None, checkpoints: tuple[Path, ...]
) -> None:
    """Write the bundle of one RUN, or of a period.

    It seals first. A period has every run that was active in it, whole.
    """
    from runlatch.engine.protocol import Export
    from runlatch.evidence.notes import Checkpoint

    if (run is None) == (since is None and until is None):
        raise InputError("Name either a run, or a period with --since or --until.")
    sizes = tuple(Checkpoint.unverified(_note(path), str(path)).size for path in checkpoints)
    check_replaceable(output, b"PK")
    with progress_bar("Exporting") as progress:
        write_whole(
            output,
            get_engine().export(Export(run=run, since=since, until=until, checkpoints=sizes), progress),
        )
    say(f"Wrote {output} ({output.stat().st_size / 1000:,.0f} kB).")


@evidence.command()
@click.argument("file", type=_FILE)
@click.option(
    "--key", "key_files", required=True, multiple=True, type=_FILE, help="What `evidence key` printed."
)
@checkpoints_option
@click.option("--report", type=_FILE, help="Also write a page for an auditor, such as report.html.")
@json_option
def verify(
    file: Path, key_files: tuple[Path, ...], checkpoints: tuple[Path, ...], report: Path | None, as_json: bool
) -> None:
    """Verify a bundle, with no store, configuration or network. Exits with 1 if it fails."""
    from runlatch.evidence import verify as verifier
    from runlatch.evidence.failure import Unverified
    from runlatch.evidence.notes import parse_keys

    keys = [each for path in key_files for each in parse_keys(_text(path), str(path))]
    notes = {str(path): _note(path) for path in checkpoints}
    if report is not None:
        check_replaceable(report, PAGE_START)
    try:
        with file.open("rb") as bundle, progress_bar("Verifying") as progress:
            found = verifier.verify(bundle, keys, notes, progress)
    except OSError as error:
        raise InputError(f"{file} cannot be read: {error.strerror}.") from None
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    except Unverified as error:
        if as_json:
            print_json([{"verified": False, "fault": str(error)}])
        else:
            say(Styled("Not verified", "stop"), f": {error}", err=True)
        sys.exit(1)
    if report is not None:
        from runlatch.sdk.evidence_report import render_report

        write_whole(report, [render_report(found).encode()])
    if as_json:
        _print_json(found)
    else:
        say_findings(found)


def say_findings(found: "Findings") -> None:
    from runlatch.evidence.findings import ATTESTED
    from runlatch.sdk.describe import counted
    from runlatch.sdk.evidence_report import checklist, scope_of, totals_of

    paragraph(f"Verified: {scope_of(found)}.", tone="good")
    paragraph(f"{totals_of(found)} Signed by the key {found.key.id}.")
    say()
    rows = [
        (number, Styled("ok", "good") if is_done else Styled("--", "dim"), text)
        for number, (text, is_done) in enumerate(checklist(found), 1)
    ]
    print_table((), rows, indent=2)
    if found.pruned.count:
        names = ", ".join(found.pruned.first[:_NAMED_PRUNED]) + (
            ", ..." * (found.pruned.count > _NAMED_PRUNED)
        )
        say()
        paragraph(
            f"Pruned, and so not in the bundle: {counted(found.pruned.count, 'run')} ({names}).", tone="hold"
        )
    if found.attested:
        say()
        say("Attested only, in this many records:")
        print_table(
            (), [(found.attested[kind], text) for kind, text in ATTESTED.items() if found.attested[kind]], 2
        )


def _print_json(found: "Findings") -> None:
    manifest, period = found.manifest, found.manifest.period
    row = {
        "verified": True,
        "tenant": manifest.tenant,
        "run": manifest.run,
        "period": period
        and {"since": timestamp(period.since), "until": period.until and timestamp(period.until)},
        "exportedAt": timestamp(manifest.exported_at),
        "key": found.key.id,
        "leaves": found.checkpoint.size,
        "consistentWith": [each.size for each in found.consistent_with],
        "runs": found.runs.count,
        "records": found.records,
        "decisions": found.decisions,
        "answers": found.reviews.count,
        "pruned": found.pruned.count,
        "attested": dict(sorted(found.attested.items())),
    }
    print_json([row])


def _text(path: Path) -> str:
    from runlatch.evidence.notes import MAX_NOTE_BYTES

    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_NOTE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text.") from None
    if len(text) > MAX_NOTE_BYTES:
        raise InputError(f"{path} is too large for a key or a checkpoint.")
    return text


def _note(path: Path) -> str:
    """A checkpoint that was mailed or pasted may have gained or lost white space."""
    from runlatch.evidence.failure import Unverified
    from runlatch.evidence.notes import Checkpoint

    note = "".join(f"{line.strip()}\n" for line in _text(path).strip().split("\n"))
    try:
        Checkpoint.unverified(note, str(path))
    except Unverified as error:
        raise InputError(f"{error} `runlatch evidence checkpoint` prints one.") from None
    return note
