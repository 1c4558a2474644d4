"""The workers that a test's own hooks started."""

import subprocess
import time


def workers(folder):
    listing = subprocess.run(["ps", "-Aww", "-o", "pid=,args="], capture_output=True, text=True).stdout
    return [int(line.split()[0]) for line in listing.splitlines() if f"hooks.worker {folder}/" in line]


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def stop_workers(folder):
    if sockets := list(folder.glob(".runlatch/hooks/*.sock")):
        for socket in sockets:
            socket.unlink()
        until(lambda: not workers(folder))
