"""The verifier. It needs no store, configuration or network, and it raises unless every step holds."""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import IO, Any

from runlatch.core.records import TENANT_RUN, Link
from runlatch.core.values import canonical, decoder
from runlatch.evidence import bundle
from runlatch.evidence.archive import Archive
from runlatch.evidence.bundle import Consistency, Leaf, Manifest, Period, Placed, Progress, unwatched
from runlatch.evidence.chains import runs_in, seal_of, sealed_count
from runlatch.evidence.failure import Unverified, decoded, fault_in
from runlatch.evidence.findings import Findings
from runlatch.evidence.merkle import Frontier, is_consistent, is_included, leaf_hash
from runlatch.evidence.notes import Checkpoint, PublicKey, open_note
from runlatch.evidence.rederive import Rederivation
from runlatch.evidence.rulebooks import Rulebooks

CHECKLIST = (
    "The given key signed the manifest and the checkpoint.",
    "Every file is the one that the manifest lists, and there is no other.",
    "The leaves are in the checkpoint's tree. In a period, none is left out.",
    "The tree grew from each checkpoint that was given.",
    "Each sealed run is there, and its records chain up to its sealed heads.",
    "Each decision, request, answer and outcome follows from the records before it.",
    "The ledger rows and each run's final state follow from the records.",
)

MAX_LEAVES = 10_000_000
_PROGRESS_EVERY = 2048

_read_manifest, _read_placed = decoder(Manifest), decoder(Placed)
_read_consistency, _read_leaf = decoder(Consistency), decoder(Leaf)

Sealed = dict[str, bytearray]  # each run that the bundle must hold, in order, with its seals


def verify(
    file: IO[bytes],
    keys: Sequence[PublicKey],
    checkpoints: Mapping[str, str] | None = None,
    progress: Progress = unwatched,
) -> Findings:
    """Raises `Unverified`, or `InputError` if the file is no ZIP archive.

    `keys` and `checkpoints` (signed notes, by a name for messages) must come from outside the bundle.
    """
    archive = Archive(file)

    # 1. The given key signed the manifest and the checkpoint.
    manifest, key = _manifest(archive, keys)
    checkpoint = Checkpoint.open(archive.note(bundle.CHECKPOINT), [key], bundle.CHECKPOINT)
    found = Findings(manifest, key, checkpoint)

    # 2. Every file is the one that the manifest lists, and there is no other.
    _check_files(archive, found)

    # 3. The leaves are in the checkpoint's tree. In a period, none is left out.
    sealed = _sealed_runs(archive, found)

    # 4. The tree grew from each checkpoint that was given.
    for name, note in (checkpoints or {}).items():
        _check_growth(archive, found, Checkpoint.open(note, keys, name), name)

    rulebooks = Rulebooks(archive.lines(bundle.RULEBOOKS))
    ledger, summaries = archive.lines(bundle.LEDGER), archive.lines(bundle.RUNS)
    total = sum(map(sealed_count, sealed.values()))

    def see(link: Link) -> None:
        found.see(link, again.state, rulebooks)
        if (line := bundle.ledger_line(link, rulebooks.rulebook)) is not None:  # step 7, as the records pass
            _expect(ledger, line, f"The row of record {link.seq} of run {link.run} in {bundle.LEDGER}")
            found.dispositions[line.disposition or "unchecked"] += 1
        if found.records % _PROGRESS_EVERY == 0:
            progress(found.records, total)

    # 5. Each sealed run is there, and its records chain up to its sealed heads.
    for run, links in runs_in(archive.lines(bundle.RECORDS), sealed):
        # 6. Each decision, request, answer and outcome follows from the records before it.
        again = Rederivation(manifest.tenant, run, rulebooks)
        again.follow(links, see)

        # 7. The ledger rows and each run's final state follow from the records.
        summary = bundle.summary_of(again.state)
        _expect(summaries, summary, f"The final state of run {run} in {bundle.RUNS}")
        if run != TENANT_RUN:
            found.runs.add(summary)
    for name, rest in ((bundle.LEDGER, ledger), (bundle.RUNS, summaries)):
        if next(rest, None) is not None:
            raise Unverified(f"{name} has a line that no record gives.")
    progress(total, total)
    return found


def _manifest(archive: Archive, keys: Sequence[PublicKey]) -> tuple[Manifest, PublicKey]:
    text, key = open_note(archive.note(bundle.MANIFEST), keys, bundle.MANIFEST)
    version, _, body = text.partition("\n")
    if version != bundle.FORMAT:
        raise Unverified(
            f"The bundle's format is {version[:60]!r}, and this Runlatch reads {bundle.FORMAT!r}."
        )
    manifest = decoded(_read_manifest, body.encode(), bundle.MANIFEST)
    if manifest.files.keys() != set(bundle.FILES) or (manifest.run is None) == (manifest.period is None):
        raise Unverified(f"{bundle.MANIFEST} must list a bundle's files, and name either a run or a period.")
    return manifest, key


def _check_files(archive: Archive, found: Findings) -> None:
    altered = [name for name, signed in found.manifest.files.items() if not archive.matches(name, signed)]
    if not altered:
        return
    message = f"{altered[0]} is not the file that was signed."
    if bundle.LEAVES not in altered:
        try:
            _find_altered_record(archive, found, altered)
        except Unverified as detail:
            message = f"{detail} {' and '.join(altered)}: not as signed."
    raise Unverified(message)


def _find_altered_record(archive: Archive, found: Findings, altered: list[str]) -> None:
    """A file's hash shows only that something changed. The chains show what, and evaluate nothing."""
    if bundle.RECORDS not in altered and bundle.RULEBOOKS not in altered:
        return
    present = {sha256(line).hexdigest() for line in _bounded(archive, bundle.RULEBOOKS, found)}
    for run, links in runs_in(archive.lines(bundle.RECORDS), _sealed_runs(archive, found)):
        for link, _ in links:
            if (config := getattr(link.record, "config", None)) is not None and config not in present:
                raise fault_in(
                    run, link.seq, f"names the rulebook {config[:12]}, which is missing or was swapped"
                )


def _bounded(archive: Archive, name: str, found: Findings) -> Iterator[bytes]:
    """The lines of an altered file, as far as its signed size."""
    room = found.manifest.files[name].size
    for line in archive.lines(name):
        yield line
        if (room := room - len(line) - 1) <= 0:
            return


def _sealed_runs(archive: Archive, found: Findings) -> Sealed:
    manifest, checkpoint = found.manifest, found.checkpoint
    seals: Sealed = {}
    wanted: dict[str, bool] = {} if manifest.run is None else {manifest.run: True}  # false once it is pruned
    for leaf in _proved_leaves(archive, manifest.period, checkpoint):
        if leaf.pruned:
            if leaf.run in wanted:
                wanted[leaf.run] = False
                found.pruned.add(leaf.run)
            continue
        seals.setdefault(leaf.run, bytearray()).extend(seal_of(leaf))
        if manifest.period is not None and manifest.period.covers(leaf):
            wanted[leaf.run] = True
    if manifest.run is not None and not (manifest.run in seals and wanted[manifest.run]):
        raise Unverified(f"Run {manifest.run} is left out: no leaf in the bundle seals it.")
    return {run: seals[run] for run, is_kept in wanted.items() if is_kept}


def _proved_leaves(archive: Archive, period: Period | None, checkpoint: Checkpoint) -> Iterator[Leaf]:
    """Earlier leaves come each with its proof. A period's range is proved once its last leaf is read."""
    start = checkpoint.size if period is None else period.start
    tree = Frontier(start, () if period is None else period.frontier)
    if period is not None and len(tree.nodes) != start.bit_count():
        raise Unverified(f"The frontier in {bundle.MANIFEST} does not fit the start of its range.")
    index, time = -1, 0
    for number, line in enumerate(archive.lines(bundle.LEAVES), 1):
        place = f"Line {number} of {bundle.LEAVES}"
        if number > MAX_LEAVES:
            raise Unverified(f"{bundle.LEAVES} has more than {MAX_LEAVES:,} leaves. Export a later period.")
        placed = decoded(_read_placed, line, place)
        leaf, body = decoded(_read_leaf, placed.leaf, place), bytes(placed.leaf)
        if placed.index <= index or not max(time, leaf.last) <= leaf.sealed_at <= checkpoint.time:
            raise Unverified(f"The leaf {placed.index} of run {leaf.run} is out of order.")
        index, time = placed.index, leaf.sealed_at
        if index < start or period is None:
            if not is_included(leaf_hash(body), index, checkpoint.size, placed.proof or (), checkpoint.root):
                raise Unverified(
                    f"The leaf that seals record {leaf.records} of run {leaf.run} is not in the tree."
                )
        elif index != tree.size:
            raise Unverified(
                f"The leaf {tree.size} is left out of the period, and with it some run's records."
            )
        elif index == start > 0 and leaf.sealed_at >= period.since:
            raise Unverified(f"The leaves before {start} are left out, and may seal records of the period.")
        else:
            tree.append(body)
        yield leaf
    if period is not None:
        if tree.size != checkpoint.size or tree.size == start > 0:
            raise Unverified(
                f"The leaf {tree.size} is left out of the period, and with it some run's records."
            )
        if tree.root() != checkpoint.root:
            raise Unverified(f"The leaves in {bundle.LEAVES} do not give the checkpoint's root.")


def _check_growth(archive: Archive, found: Findings, earlier: Checkpoint, name: str) -> None:
    later, period = found.checkpoint, found.manifest.period
    if earlier.origin != later.origin:
        raise Unverified(f"{name} is a checkpoint of {earlier.origin}, and the bundle is of {later.origin}.")
    if earlier.size > later.size:
        raise Unverified(
            f"{name} has {earlier.size} leaves, and the bundle's tree only {later.size}: "
            "the bundle is the older of the two, or the store has lost sealed records."
        )
    if earlier.size:  # every tree grows from the empty one
        proof = () if earlier.size == later.size else _consistency_proof(archive, earlier.size, name)
        if not is_consistent(earlier.size, earlier.root, later.size, later.root, proof):
            raise Unverified(f"The tree did not grow from {name}: what that checkpoint sealed was changed.")
    # Else a leaf with a false, early time could stand before the range, and hide the leaves before it.
    if period is not None and period.start >= earlier.size > 0 and earlier.time >= period.since:
        raise Unverified(f"{name} seals leaves of the period that the bundle leaves out.")
    found.consistent_with.append(earlier)


def _consistency_proof(archive: Archive, size: int, name: str) -> tuple[bytes, ...]:
    for number, line in enumerate(archive.lines(bundle.CONSISTENCY), 1):
        if (each := decoded(_read_consistency, line, f"Line {number} of {bundle.CONSISTENCY}")).size == size:
            return each.proof
    raise Unverified(
        f"The bundle has no proof that its tree grew from {name}. Ask for an export with --checkpoint."
    )


def _expect(lines: Iterator[bytes], derived: Any, what: str) -> None:
    if next(lines, None) != canonical(derived):
        raise Unverified(f"{what} does not follow from the records.")
