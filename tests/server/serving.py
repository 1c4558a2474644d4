"""A real `runlatch serve` on loopback, for tests and benchmarks."""

import json
import os
import re
import subprocess
import textwrap
import time
from contextlib import closing, contextmanager
from pathlib import Path

import httpx

from runlatch import Guard
from runlatch.config.load import load_config
from runlatch.engine.local import LocalEngine
from runlatch.sdk.remote import RemoteEngine
from runlatch.server import credentials
from tests.support import BIN


def follow(client, link):
    """Opens a one-time link, and presses its button."""
    form = re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', client.get(link).text)
    return client.post(link.partition("?")[0], data=dict(form))


def until(condition, seconds=60):
    """Waits for a true value, and returns it."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


class Server:
    """Runs in `folder`, on its runlatch.yaml unless `options` say otherwise."""

    def __init__(self, folder, *options, env=None):
        self.folder, self.options, self.env = Path(folder), options, env or {}
        self.port, self.process = 0, None
        name = f"server-{os.urandom(3).hex()}"
        self._out, self._err = self.folder / f"{name}.out", self.folder / f"{name}.log"

    def start(self):
        """After a stop, it starts on the same port again."""
        command = [BIN / "runlatch", "serve", "--port", self.port, *self.options]
        with self._out.open("w") as out, self._err.open("a") as err:
            self.process = subprocess.Popen(
                list(map(str, command)), cwd=self.folder, stdout=out, stderr=err, env=os.environ | self.env
            )

        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"https?://127\.0\.0\.1:(\d+)", self.output)

        found = until(address)
        self.url, self.port = found[0], int(found[1])
        httpx.get(f"{self.url}/healthz", timeout=60, verify=False, trust_env=False)
        return self

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_):
        self.stop()

    @property
    def output(self):
        return self._out.read_text()

    @property
    def log(self):
        return self._err.read_text()

    def events(self, name):
        lines = [json.loads(line) for line in self.log.split("\n")[:-1]]
        return [line for line in lines if line["event"] == name]

    def engine(self, config="runlatch.yaml"):
        """The tenant's own engine, beside the server. Use it in a `with`."""
        return closing(LocalEngine(load_config(self.folder / config)))

    def token(self, name, role, groups=(), config="runlatch.yaml", kind="token", lasts=None):
        with self.engine(config) as engine:
            return credentials.issue(engine.tenant, kind, name, role, tuple(groups), lasts=lasts)

    def link(self, name, role="reviewer", groups=(), config="runlatch.yaml"):
        return f"{self.url}/login?code={self.token(name, role, groups, config, 'link')}"

    def client(self, token=None):
        headers = {"authorization": f"Bearer {token}"} if token else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=60, verify=False, trust_env=False)

    def signed_in(self, name, role="reviewer", groups=(), config="runlatch.yaml"):
        """A client with a session's cookie."""
        client = self.client()
        with self.client() as first:  # so that the caller may still open its client in a `with`
            assert follow(first, self.link(name, role, groups, config)).status_code == 303
        client.cookies = first.cookies
        return client

    def remote(self, token):
        return RemoteEngine(self.url, token)

    def guard(self, agent, config="runlatch.yaml"):
        """A guard that reaches the server with a new token for this agent."""
        return Guard(self.remote(self.token(agent, "agent", config=config)))


@contextmanager
def serving(folder, text=None, *options, env=None):
    """Writes `text` as runlatch.yaml, if it is given, and serves the folder."""
    if text is not None:
        Path(folder, "runlatch.yaml").write_text(textwrap.dedent(text), encoding="utf-8")
    with Server(folder, *options, env=env) as server:
        yield server
