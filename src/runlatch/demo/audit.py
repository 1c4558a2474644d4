"""The demo's last scene: a bundle is exported and verified, and an altered copy fails."""

from collections.abc import Iterator
from pathlib import Path
from textwrap import wrap
from zipfile import ZIP_DEFLATED, ZipFile

from runlatch.demo.stage import Event, Heading, Note, Row, Stage
from runlatch.engine.operator.evidence import ListSigningKeys
from runlatch.engine.protocol import Export
from runlatch.evidence.bundle import RECORDS
from runlatch.evidence.failure import Unverified
from runlatch.evidence.notes import parse_keys
from runlatch.evidence.verify import verify

_NOTE_WIDTH = 74


def audit(stage: Stage) -> Iterator[Event]:
    yield Heading("An auditor checks the payments, offline", compares=False)
    engine = stage.guard.engine
    bundle, altered, key = (stage.folder / name for name in ("batch-7.zip", "altered.zip", "public-key.txt"))
    bundle.write_bytes(b"".join(engine.export(Export(run="batch-7"))))
    key.write_text(f"{engine.query(ListSigningKeys())[0]}\n", encoding="utf-8")
    yield from _verified("the run's signed bundle", bundle, key)
    with ZipFile(bundle) as original, ZipFile(altered, "w", ZIP_DEFLATED) as copy:
        for name in original.namelist():
            content = original.read(name)
            copy.writestr(
                name, content.replace(b'"amount":45', b'"amount":15', 1) if name == RECORDS else content
            )
    yield from _verified("a copy in which one 45 became 15", altered, key)


def _verified(text: str, bundle: Path, key: Path) -> Iterator[Event]:
    try:
        with bundle.open("rb") as file:
            found = verify(file, parse_keys(key.read_text(encoding="utf-8"), key.name))
    except Unverified as fault:
        yield Row(text, "", "failed")
        yield from map(Note, wrap(str(fault), _NOTE_WIDTH))
    else:
        yield Row(text, "", "verified")
        yield Note(f"Its {found.records} records are intact, and its decisions follow from the rules.")
