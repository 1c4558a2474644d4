"""A floor for `proxy.py`: a relay that decides nothing, and commits one row for each message.

It syncs before it forwards a payment. Usage: python bare_relay.py COMMAND...
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
import threading


def main(folder):
    database = sqlite3.connect(f"{folder}/floor.db", isolation_level=None, check_same_thread=False)
    database.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL; CREATE TABLE t (body BLOB)")
    log = os.open(f"{folder}/floor.db-wal", os.O_RDWR)

    def relay(source, sink):
        with sink:
            for line in source:
                database.execute("INSERT INTO t VALUES (?)", (bytes(400),))
                if b'"name": "payment_submit"' in line:
                    getattr(os, "fdatasync", os.fsync)(log)
                sink.write(line)
                sink.flush()

    with subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        requests = os.fdopen(os.dup(0), "rb")  # Python cannot exit while a thread reads its own stdin
        threading.Thread(target=relay, args=(requests, server.stdin), daemon=True).start()
        relay(server.stdout, sys.stdout.buffer)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as name:
        main(name)
