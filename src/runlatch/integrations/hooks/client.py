"""The installed hook: `python -I -S client.py CONFIG HOST [AGENT]`. It hands the event to a worker.

A host starts this for every event, so it imports next to nothing. It sends only after the worker's
greeting: until then another try is safe, and after it any failure blocks.
"""

# ruff: noqa: PTH108, PTH112, PTH116, PTH118, PTH120, PTH123

import _signal  # type: ignore[import-not-found]  # `signal` and `socket` import `enum`, which is slow
import _socket
import os
import sys
from binascii import crc32

FOLDER = ".runlatch/hooks"  # beside the configuration
GREETING = b"+"
DEADLINE = 25  # seconds; the host's own time-out is longer, because some hosts then run the tool
WORKER = [sys.executable, "-P", "-m", "runlatch.integrations.hooks.worker"]


def socket_name(config: str) -> str:
    """Relative, since a socket's path may have only about 100 bytes."""
    return f"{crc32(os.fsencode(f'{sys.executable} {__file__} {config}')):08x}.sock"


def _connect(name: str) -> _socket.socket:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(name)
    except OSError:
        connection.close()
        raise
    return connection


def _start_worker(config: str, name: str) -> _socket.socket:
    """The socket is made here and inherited, so nobody has to poll for a worker that is still loading."""
    import fcntl
    import subprocess
    from contextlib import closing, suppress

    with open("lock", "ab") as lock, closing(_socket.socket(_socket.AF_UNIX)) as listener:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(OSError):
            return _connect(name)
        with suppress(FileNotFoundError):
            os.unlink(name)
        listener.bind(name)
        listener.listen(128)
        null, number = subprocess.DEVNULL, listener.fileno()
        command = [*WORKER, config, name, str(number)]
        subprocess.Popen(command, stdin=null, stdout=null, stderr=null, pass_fds=[number], process_group=0)
        return _connect(name)


def _greeted(config: str, name: str) -> _socket.socket | None:
    for _ in range(2):  # a worker that was idle or out of date leaves without a greeting
        try:
            try:
                connection = _connect(name)
            except OSError:
                connection = _start_worker(config, name)
            if connection.recv(1) == GREETING:
                return connection
        except OSError:
            continue
    return None


def _enter_folder(config: str) -> bool:
    """Whether the folder is this user's alone, so that whoever listens there is too."""
    folder = os.path.join(os.path.dirname(config), FOLDER)
    try:
        if not os.path.isdir(folder):
            return False  # the one-off answer makes it
        os.chdir(folder)
        found = os.stat(".")
    except OSError:
        return False
    return found.st_uid == os.getuid() and not found.st_mode & 0o077


def main(config: str, host: str, agent: str = "") -> int:
    name, connection = socket_name(config), None

    def give_up(*_: object) -> None:
        os.write(2, b"Runlatch did not answer in time, so this is blocked. Try again.\n")
        try:
            os.unlink(name)  # the next event gets a new worker
        finally:
            os._exit(2)

    _signal.signal(_signal.SIGALRM, give_up)
    _signal.alarm(DEADLINE)
    os.umask(0o077)
    environment = b"\0".join(key + b"=" + value for key, value in os.environb.items())
    head = os.fsencode(f"{host}\n{agent}\n{len(environment)}\n")
    request = head + environment + sys.stdin.buffer.read()
    if _enter_folder(config):
        connection = _greeted(config, name)
    if connection is None:
        import subprocess

        reply = subprocess.run([*WORKER, config], input=request, stdout=subprocess.PIPE).stdout
    else:
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        reply = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    if reply[:1] == b"0" and reply.endswith(b"\n"):
        sys.stdout.buffer.write(reply[1:])
        return 0
    sys.stderr.buffer.write(reply[1:] if reply[:1] == b"2" else b"Runlatch failed, so this is blocked.\n")
    return 2


if __name__ == "__main__":
    try:
        sys.exit(main(*sys.argv[1:]))
    except Exception as error:
        print(f"Runlatch failed, so this is blocked: {error}", file=sys.stderr)
        sys.exit(2)
