"""Writes a bundle as a stream, while agents go on. It reads only what is sealed, which never changes."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from tempfile import SpooledTemporaryFile
from typing import IO, NamedTuple

from msgspec import Raw

from runlatch.core.errors import InputError, NotFound
from runlatch.core.records import Answered, Judged, Link, link_hash
from runlatch.core.rulebook import Rulebook
from runlatch.core.state import apply, new_state
from runlatch.core.values import canonical, decoder, encode
from runlatch.engine.protocol import Export
from runlatch.engine.sealer import issue
from runlatch.engine.tenant import Tenant
from runlatch.engine.tree import PAGE, damaged, leaves_between, leaves_of, nodes_in, read_leaf, record_bodies
from runlatch.evidence import bundle
from runlatch.evidence.archive import CHUNK, Writer
from runlatch.evidence.bundle import Consistency, Manifest, Period, Placed, Progress, unwatched
from runlatch.evidence.failure import Unverified, decoded
from runlatch.evidence.merkle import frontier_of, prove_consistency, prove_inclusion
from runlatch.evidence.rulebooks import read_rulebook
from runlatch.store.base import Row

PROVED_CHECKPOINTS = 1000

_ISSUED = "SELECT size FROM issued_checkpoints WHERE tenant = ? AND size < ? ORDER BY size DESC LIMIT ?"
_BEFORE = (
    "SELECT number FROM leaves WHERE tenant = ? AND sealed_at < ? AND number < ?"
    " ORDER BY sealed_at DESC, number DESC LIMIT 1"
)

_read_link = decoder(Link)


class _Sealed(NamedTuple):
    key: int
    records: int


def export_bundle(tenant: Tenant, message: Export, progress: Progress = unwatched) -> Iterator[bytes]:
    """Seals and finds the runs at once, so that a refusal comes before the first chunk of the ZIP file."""
    if message.run is not None and (message.since is not None or message.until is not None):
        raise InputError("Export either a run or a period, not both.")
    if message.until is not None and message.until <= (message.since or 0):
        raise InputError("The period must end after it starts.")
    try:
        return _Export(tenant, message, progress).chunks()
    except Unverified as error:
        raise damaged(error) from None


class _Export:
    def __init__(self, tenant: Tenant, message: Export, progress: Progress) -> None:
        self._tenant, self._message, self._progress = tenant, message, progress
        self._tree, self._began = issue(tenant, progress)
        self._size = self._tree.checkpoint.size
        self._node_at = nodes_in(tenant.store.query, tenant.name)
        self._rulebook = lru_cache(16)(self._read_rulebook)
        self._configs: set[str] = set()
        self._runs: dict[str, _Sealed] = {}
        self._earlier: list[Row] = []  # the leaves that need a proof of their own
        self._period = None
        if message.run is None:
            self._period = self._find_period(message.since or 0, message.until)
        else:
            self._find_run(message.run)

    def _find_run(self, run: str) -> None:
        self._earlier = leaves_of(self._tenant, run, self._size)
        if not self._earlier:
            raise NotFound(f"There is no run {run}. `runlatch runs` lists them.")
        number, key, body = self._earlier[-1]
        if (leaf := decoded(read_leaf, body, f"The leaf {number}")).pruned:
            raise NotFound(f"Run {run} was pruned. Only an earlier bundle or a backup has its records.")
        self._runs[run] = _Sealed(key, leaf.records)

    def _find_period(self, since: int, until: int | None) -> Period:
        """The range starts at the last leaf sealed before the period, which shows that none is left out."""
        before = self._tenant.store.query(_BEFORE, (self._tenant.name, since, self._size))
        start = before[0][0] if before else 0
        frontier = tuple(frontier_of(self._node_at, start).nodes)
        period, runs = Period(since=since, until=until, start=start, frontier=frontier), self._runs
        continued = set()
        for number, key, body, _ in leaves_between(self._tenant, start, self._size):
            leaf = decoded(read_leaf, body, f"The leaf {number}")
            if leaf.pruned:
                runs.pop(leaf.run, None)
            elif leaf.run in runs or period.covers(leaf):
                if leaf.after and leaf.run not in runs:
                    continued.add(leaf.run)
                runs[leaf.run] = _Sealed(key, leaf.records)
        self._earlier = sorted(
            row for run in continued & runs.keys() for row in leaves_of(self._tenant, run, start)
        )
        return period

    def chunks(self) -> Iterator[bytes]:
        archive = Writer()
        yield from archive.add(bundle.CHECKPOINT, [self._tree.note.encode()])
        yield from archive.add(bundle.CONSISTENCY, _lines(map(encode, self._consistency())))
        yield from archive.add(bundle.LEAVES, _lines(map(encode, self._leaves())))
        # A ZIP file takes one file at a time, and these two come from the same pass as the records.
        with SpooledTemporaryFile(8 << 20) as summaries, SpooledTemporaryFile(8 << 20) as ledger:
            yield from archive.add(bundle.RECORDS, _lines(self._records(summaries, ledger)))
            for name, spooled in ((bundle.RUNS, summaries), (bundle.LEDGER, ledger)):
                spooled.seek(0)
                yield from archive.add(name, iter(partial(spooled.read, CHUNK), b""))
        yield from archive.add(bundle.RULEBOOKS, _lines(map(self._config, sorted(self._configs))))
        manifest = Manifest(
            tenant=self._tenant.name,
            exported_at=self._began,
            run=self._message.run,
            period=self._period,
            files=archive.files,
        )
        note = self._tree.signer.sign(f"{bundle.FORMAT}\n{encode(manifest).decode()}\n")
        yield from archive.add(bundle.MANIFEST, [note.encode()])
        yield archive.finish()

    def _consistency(self) -> Iterator[Consistency]:
        issued = self._tenant.store.query(_ISSUED, (self._tenant.name, self._size, PROVED_CHECKPOINTS))
        for size in sorted({size for (size,) in issued}.union(self._message.checkpoints)):
            if 0 < size < self._size:
                yield Consistency(size=size, proof=tuple(prove_consistency(self._node_at, size, self._size)))

    def _leaves(self) -> Iterator[Placed]:
        for number, _, body in self._earlier:
            proof = prove_inclusion(self._node_at, number, self._size)
            yield Placed(index=number, leaf=Raw(body), proof=tuple(proof))
        if self._period is not None:
            for number, _, body, _ in leaves_between(self._tenant, self._period.start, self._size):
                yield Placed(index=number, leaf=Raw(body))

    def _records(self, summaries: IO[bytes], ledger: IO[bytes]) -> Iterator[bytes]:
        done, total = 0, sum(sealed.records for sealed in self._runs.values())
        for run, (key, records) in self._runs.items():
            state = new_state(run, ())
            for body in record_bodies(self._tenant, key, records):
                try:
                    link = _read_link.decode(body)
                    if link.seq != state.seq + 1:
                        break
                    apply(state, link, link_hash(body))
                except (ValueError, LookupError):
                    break
                if type(link.record) is Judged or type(link.record) is Answered:
                    self._configs.add(link.record.config)
                if (line := bundle.ledger_line(link, self._rulebook)) is not None:
                    ledger.write(canonical(line) + b"\n")
                yield body
                if (done := done + 1) % PAGE == 0:
                    self._progress(done, total)
            if state.seq != records:
                raise damaged(f"Record {state.seq + 1} of run {run} was pruned just now, or is damaged.")
            summaries.write(canonical(bundle.summary_of(state)) + b"\n")
        self._progress(total, total)

    def _config(self, name: str) -> bytes:
        select = "SELECT body FROM configs WHERE tenant = ? AND hash = ?"
        if not (rows := self._tenant.store.query(select, (self._tenant.name, name))):
            raise damaged(f"The rulebook {name[:12]} is missing from the store.")
        return bytes(rows[0][0])

    def _read_rulebook(self, name: str) -> Rulebook:
        return decoded(read_rulebook, self._config(name), f"The store's rulebook {name[:12]}")


def _lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    return (line + b"\n" for line in lines)
