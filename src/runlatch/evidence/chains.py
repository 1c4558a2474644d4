"""Holds a run's records to their chain, and the chain to the leaves that sealed it."""

import struct
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile

from runlatch.core.records import Link, link_hash
from runlatch.core.values import decoder
from runlatch.evidence.bundle import Leaf
from runlatch.evidence.failure import Unverified, decoded, fault_in

_read_link = decoder(Link)
_SEAL = struct.Struct("4q32s")  # packed, because a period can have millions

Chained = tuple[Link, str]  # with its hash


def seal_of(leaf: Leaf) -> bytes:
    """What `chained` needs of a leaf. A run's seals are these, joined in the order of the tree."""
    return _SEAL.pack(leaf.after, leaf.records, leaf.first, leaf.last, bytes.fromhex(leaf.head))


def sealed_count(seals: bytes | bytearray) -> int:
    count: int = _SEAL.unpack(seals[-_SEAL.size :])[1]
    return count


def chained(run: str, seals: bytes | bytearray, lines: Iterator[bytes]) -> Iterator[Chained]:
    """Takes a run's sealed records from `lines`. A record is given only once a later hash vouches for it."""
    done, head = 0, ""
    waiting: Link | None = None
    for after, records, first, last, sealed_head in _SEAL.iter_unpack(seals):
        if after != done or records <= after:
            raise fault_in(run, done + 1, f"is not where the run's next leaf starts, which is {after + 1}")
        for seq in range(after + 1, records + 1):
            if (line := next(lines, None)) is None:
                raise _missing(run, seq, seals)
            link = decoded(_read_link, line, f"Record {seq} of run {run}")
            if link.run != run or link.seq != seq:
                raise _misplaced(run, seq, link, head, seals)
            if link.prev != head:
                if waiting is None:  # a leaf vouched for the one before, or there is none
                    raise fault_in(run, seq, "was altered: it does not follow from what was sealed before it")
                raise fault_in(run, seq - 1, f"was altered: its hash is not the one that record {seq} holds")
            if waiting is not None:
                yield waiting, head
            if not first <= link.at <= last:
                raise fault_in(run, seq, "was altered: its time is outside those of its leaf")
            waiting, head = link, link_hash(line)
        if head != sealed_head.hex():
            rewritten = f", or the records from {after + 1} on were rewritten" if records > after + 1 else ""
            raise fault_in(run, records, f"was altered{rewritten}: its hash is not the one that was sealed")
        assert waiting is not None
        yield waiting, head
        done, waiting = records, None


def _missing(run: str, seq: int, seals: bytes | bytearray) -> Unverified:
    return fault_in(run, seq, f"is missing: the run was sealed with {sealed_count(seals)} records")


def _misplaced(run: str, seq: int, link: Link, head: str, seals: bytes | bytearray) -> Unverified:
    if head and link.prev == head:
        return fault_in(run, seq, "was altered: it names another run or number")
    if link.run != run:
        return _missing(run, seq, seals)
    return fault_in(run, seq, f"is missing or out of order: record {link.seq} stands in its place")


def runs_in(lines: Iterable[bytes], sealed: dict[str, bytearray]) -> Iterator[tuple[str, Iterator[Chained]]]:
    """Splits a bundle's records into the sealed runs, which come whole and in the order of `sealed`."""
    rest = iter(lines)
    for run, seals in sealed.items():
        if (line := next(rest, None)) is None:
            raise _left_out(run, seals)
        link = decoded(_read_link, line, f"Record 1 of run {run}")
        if link.run != run:
            is_later = link.run in dropwhile(run.__ne__, sealed)
            raise _left_out(run, seals) if is_later else _extra(link, sealed)
        yield run, chained(run, seals, chain((line,), rest))
    if (line := next(rest, None)) is not None:
        link = decoded(_read_link, line, "What follows the last sealed record")
        raise _extra(link, sealed)


def _left_out(run: str, seals: bytearray) -> Unverified:
    return Unverified(f"Run {run} is left out: records 1 to {sealed_count(seals)} of it are sealed.")


def _extra(link: Link, sealed: dict[str, bytearray]) -> Unverified:
    if link.run in sealed and link.seq <= sealed_count(sealed[link.run]):
        return fault_in(link.run, link.seq, "is in the bundle twice")
    return fault_in(link.run[:256], link.seq, "was added: no leaf in the bundle seals it")
