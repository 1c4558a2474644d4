"""Numbered migrations, and the layout of record ids."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from runlatch.core.errors import Unavailable
from runlatch.store.base import Statement, Store

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("[0-9]*.sql"))
FORMAT_VERSION = int(MIGRATIONS[-1].name[:4])

# A record's id is its run's key and its number, so a run's records lie together and need no index.
SEQ_BITS = 28
MAX_SEQ = (1 << SEQ_BITS) - 1


def record_id(run_key: int, seq: int) -> int:
    return run_key << SEQ_BITS | seq


def migrate(store: Store, types: Mapping[str, str], tuning: Sequence[Statement] = ()) -> None:
    """Brings a store to this format in one transaction. `types` spells the columns' types."""
    transaction = store.begin(
        [("migrations", True)],
        [
            ("CREATE TABLE IF NOT EXISTS migrations (version INTEGER PRIMARY KEY)", ()),
            ("SELECT coalesce(max(version), 0) FROM migrations", ()),
        ],
    )
    try:
        [(version,)] = transaction.results[1]
        if version > FORMAT_VERSION:
            raise Unavailable(
                f"The store has format {version}, and this Runlatch reads up to {FORMAT_VERSION}. Upgrade it."
            )
        writes: list[Statement] = []
        for path in MIGRATIONS:
            if (number := int(path.name[:4])) > version:
                script = path.read_text(encoding="utf-8").replace(" TEXT", " {text}").format_map(types)
                writes += [(statement, ()) for statement in script.split(";\n") if statement.strip()]
                writes.append(("INSERT INTO migrations VALUES (?)", (number,)))
        transaction.commit([*writes, *tuning] if writes else [], durable=bool(writes))
    finally:
        transaction.rollback()
    if writes:
        store.flush()
