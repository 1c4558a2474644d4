"""A real, throwaway PostgreSQL on loopback.

`database()` gives the address of a fresh database on a server that the whole test process shares.
A test that stops or kills its server takes its own: `with Postgres() as server`.
"""

import atexit
import functools
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psycopg

from tests.support import missing

PASSWORD = "throwaway-password"

# Ends the server once its input closes, so also when the tests themselves are killed.
_WATCHDOG = 'read _; "$0/pg_ctl" stop -D "$1/data" -m immediate; rm -rf "$1"'


def _programs():
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")) or [shutil.which("initdb")]
    if found[-1] is None:
        missing("PostgreSQL is not installed")
    return Path(found[-1]).parent


class Postgres:
    def __init__(self):
        self._programs, self._numbers = _programs(), itertools.count(1)
        self._folder = Path(tempfile.mkdtemp(prefix="runlatch-postgres-"))
        self._options = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        (self._folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # it refuses to run as root
            nobody = pwd.getpwnam("nobody")
            self._options |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (self._folder, self._folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid)
        self._watchdog = subprocess.Popen(
            ["sh", "-c", _WATCHDOG, self._programs, self._folder],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
            **self._options,
        )
        initdb = "-D data -U runlatch -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run([self._programs / "initdb", *initdb.split()], check=True, **self._options)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.start()

    def url(self, name="postgres"):
        return f"postgresql://runlatch:{PASSWORD}@127.0.0.1:{self.port}/{name}"

    def database(self):
        """The address of a new, empty database."""
        name = f"test{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        settings = "-D data -h 127.0.0.1 -N 200 -B 32MB --unix_socket_directories="
        with (self._folder / "log").open("ab") as log:
            command = [self._programs / "postgres", "-p", str(self.port), *settings.split()]
            self._process = subprocess.Popen(command, stderr=log, **self._options)
        deadline = time.monotonic() + 90
        while True:
            with suppress(psycopg.OperationalError), psycopg.connect(self.url(), connect_timeout=5):
                return
            assert self._process.poll() is None and time.monotonic() < deadline, self.log()
            time.sleep(0.05)

    def log(self):
        return (self._folder / "log").read_text()

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait()

    def kill(self):
        """Sends SIGKILL to the server and to each of its children."""
        pid = self._process.pid
        self._process.send_signal(signal.SIGSTOP)  # so that it starts no more of them
        children = [int(child) for child in _children(pid)]
        for child in children:
            with suppress(ProcessLookupError):
                os.kill(child, signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        while any(map(_is_running, children)):
            time.sleep(0.01)

    def close(self):
        self._watchdog.communicate(b"\n")
        self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _status(pid):
    """A process's state and its parent's id."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return ["Z", "0"]


def _children(pid):
    return [path.name for path in Path("/proc").glob("[0-9]*") if _status(path.name)[1] == str(pid)]


def _is_running(pid):
    return _status(pid)[0] != "Z"


@functools.cache
def shared_server():
    server = Postgres()
    atexit.register(server.close)
    return server


def database():
    return shared_server().database()
