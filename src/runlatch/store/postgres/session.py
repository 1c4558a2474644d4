"""One connection, which runs any number of statements in one round trip.

It drives libpq's pipeline through `psycopg.pq`. A cursor would wait for ever on a server that has
frozen, wait for each rollback, and forget its prepared statements after one.
"""

import re
import selectors
import time
from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import Any

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import Loader, Transformer
from psycopg.pq import DiagnosticField, ExecStatus

from runlatch.store.base import LOCK_TIMEOUT, Row, Statement
from runlatch.store.postgres.address import Address

STATEMENT_TIMEOUT = 30.0  # seconds; also how long a transaction may sit idle on its locks
SILENCE_TIMEOUT = STATEMENT_TIMEOUT + 5
REPLAN_EVERY = 1.0  # seconds
MAX_PREPARED = 256
MAX_PREPARED_PARAMETERS = 32  # longer statements hold lists, and seldom recur

_SETTINGS = f"""
SET lock_timeout = {LOCK_TIMEOUT * 1000:.0f};
SET statement_timeout = {STATEMENT_TIMEOUT * 1000:.0f};
SET idle_in_transaction_session_timeout = {STATEMENT_TIMEOUT * 1000:.0f};
SET tcp_keepalives_idle = 5; SET tcp_keepalives_interval = 2; SET tcp_keepalives_count = 3;
SET jit = off;
SET enable_seqscan = off;
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_BYTEA, _BIGINT, _TEXT, _DOUBLE, _INFERRED = 17, 20, 25, 701, 0
_MARK_OR_QUOTED = re.compile(r"""\?|'[^']*'|"[^"]*"|--.*""")


class Rejected(Exception):
    """The server refused a statement, or did not answer. To send it again would not help."""


class _NumberLoader(Loader):
    """`sum` and `avg` give a numeric, where SQLite gives an integer or a float."""

    def load(self, data: Buffer) -> int | float:
        text = bytes(data)
        return float(text) if b"." in text else int(text)


@lru_cache(MAX_PREPARED)
def _numbered(sql: str) -> bytes:
    numbers = count(1)
    return _MARK_OR_QUOTED.sub(lambda m: f"${next(numbers)}" if m[0] == "?" else m[0], sql).encode()


def storable(text: str) -> str:
    """PostgreSQL's text cannot hold a NUL. What stands for it is not printable either, so no name has it."""
    return text.replace("\0", "\uffff")


def _bind(value: Any) -> tuple[int, bytes | None, bool]:
    """A parameter's type, its bytes, and whether they are binary."""
    if isinstance(value, str):
        return _TEXT, storable(value).encode(), False
    if isinstance(value, int):
        return _BIGINT, b"%d" % value, False
    if isinstance(value, float):
        return _DOUBLE, repr(value).encode(), False
    return (_INFERRED, None, False) if value is None else (_BYTEA, bytes(value), True)


class Session:
    """After any error it must be closed, which also rolls back and frees the locks."""

    def __init__(self, address: Address) -> None:
        self._connection = address.connect()
        self._connection.adapters.register_loader("numeric", _NumberLoader)
        self._loader = Transformer(self._connection)
        self._wire = self._connection.pgconn
        self.socket = self._wire.socket
        self._wire.enter_pipeline_mode()
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
        self._planned_at = time.monotonic()
        self._batches = 0  # sent, and not yet read
        self._wanted: list[bool] = []  # for each result to come: false where it only confirms a preparation
        self.send([(setting, ()) for setting in _SETTINGS.split(";")])

    def send(self, statements: Sequence[Statement]) -> None:
        """Does not wait. If one of these fails, so does the next `run`."""
        wire = self._wire
        for sql, parameters in statements:
            types, values, binary = zip(*map(_bind, parameters), strict=True) if parameters else ((), (), ())
            name = self._prepared.get((sql, types))
            if name is None:
                name = b""  # the unnamed statement, which the next one replaces
                if len(self._prepared) < MAX_PREPARED and len(types) <= MAX_PREPARED_PARAMETERS:
                    name = self._prepared[sql, types] = b"s%d" % len(self._prepared)
                wire.send_prepare(name, _numbered(sql), types)
                self._wanted.append(False)
            wire.send_query_prepared(name, values, binary)
            self._wanted.append(True)
        wire.pipeline_sync()
        self._batches += 1
        while wire.flush():
            self._wait(writing=True)

    def run(self, statements: Sequence[Statement]) -> list[list[Row]]:
        """The rows of each statement."""
        self.send(statements)
        wire, wanted, found = self._wire, iter(self._wanted), []
        while self._batches:
            while wire.is_busy():
                self._wait(writing=False)
            if (result := wire.get_result()) is None:
                continue
            if result.status == ExecStatus.PIPELINE_SYNC:
                self._batches -= 1
            elif result.status not in (ExecStatus.COMMAND_OK, ExecStatus.TUPLES_OK):
                cause = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
                is_lost = result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) != b"ERROR"
                raise (psycopg.OperationalError if is_lost else Rejected)(cause.decode(errors="replace"))
            elif next(wanted):
                self._loader.set_pgresult(result)
                found.append(self._loader.load_rows(0, result.ntuples, tuple))
        self._wanted.clear()
        return found[len(found) - len(statements) :]

    def start(self, statements: Sequence[Statement]) -> list[list[Row]]:
        """As `run`. On a small table any index will do, so now and then it has the plans made anew."""
        if (now := time.monotonic()) < self._planned_at + REPLAN_EVERY:
            return self.run(statements)
        self._planned_at = now
        return self.run([*statements, ("DISCARD PLANS", ())])[:-1]

    def _wait(self, writing: bool) -> None:
        with _Selector() as selector:
            selector.register(self.socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if writing else 0))
            if not selector.select(SILENCE_TIMEOUT):
                raise Rejected(f"it has not answered for {SILENCE_TIMEOUT:.0f} seconds")
        self._wire.consume_input()

    def close(self) -> None:
        self._connection.close()
