"""Temporal's own development server, on loopback."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

INSTALLED = Path(__file__).resolve().parents[2] / ".tools/temporal/bin/temporal"
PROGRAM = str(INSTALLED) if INSTALLED.exists() else shutil.which("temporal")
SETTINGS = (
    "frontend.enableServerVersionCheck=false",  # it would ask the internet
    'history.timerProcessorMaxTimeShift="10ms"',  # or no timer fires in under a second
    "history.transferProcessorMaxPollRPS=1000",  # or it hands out 20 tasks a second
)


@contextmanager
def dev_server():
    """Yields its address. It stops by itself after ten minutes, should this process be killed."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = ["timeout", "600", PROGRAM, "server", "start-dev", "--headless", "--log-level", "never"]
    command += ["--ip", "127.0.0.1", "--port", str(port)]
    command += [word for setting in SETTINGS for word in ("--dynamic-config-value", setting)]
    environment = {**os.environ, "TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            # It prints its address once it serves.
            if not any(str(port) in line for line in server.stdout):
                raise RuntimeError("Temporal's development server did not start.")
            yield f"127.0.0.1:{port}"
        finally:
            server.terminate()
