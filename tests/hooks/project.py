"""A project with the hooks installed, and a stand-in for its host."""

import itertools
import json
import subprocess
from functools import cached_property

from runlatch.config.load import load_config
from runlatch.engine.local import LocalEngine
from runlatch.engine.operator.reviews import ListRequests
from runlatch.engine.protocol import Read, RunRef
from runlatch.integrations.hooks import install
from runlatch.integrations.hooks.hosts import HOSTS
from runlatch.integrations.hooks.worker import Worker
from tests.hooks.processes import stop_workers

SECRET = "API_KEY=sk-made-up-4f9a8b7c6d5e\n"


class Project:
    """`rules` and `tools` are lines to add to the preset's."""

    def __init__(self, folder, rules="", tools="", top="", host="claude-code"):
        self.folder, self.host, self.path = folder, host, folder / "runlatch.yaml"
        folder.mkdir(exist_ok=True)
        preset = install.PRESET.read_text().replace("\nrules:\n", f"\n{top}\nrules:\n{rules}\n")
        self.path.write_text(f"{preset}{tools}\n")
        self.worker, self.session, self.mode, self._ids = (
            Worker(self.path),
            "s1",
            "default",
            itertools.count(),
        )

    def install(self):
        list(install.install(self.folder, self.path, [self.host], None))
        return self

    def event(self, name, **fields):
        common = {"session_id": self.session, "cwd": str(self.folder), "permission_mode": self.mode}
        return json.dumps({"hook_event_name": name, **common, **fields})

    def send(self, name, **fields):
        status, line = self.worker.answer(self.event(name, **fields).encode(), self.host, None)
        assert status == 0, line
        return json.loads(line)

    def installed(self, event, **options):
        """Runs the command in the host's settings, as the host does."""
        settings = json.loads((self.folder / HOSTS[self.host].settings).read_text())
        command = settings["hooks"]["PreToolUse"][-1]["hooks"][0]["command"]
        return subprocess.run(command, shell=True, input=event, capture_output=True, text=True, **options)

    def before(self, tool, **arguments):
        """The decision. The call is then `self.last`, and the reason `self.reason`."""
        self.last = {"tool_name": tool, "tool_input": arguments, "tool_use_id": f"use_{next(self._ids)}"}
        self.reply = self.send("PreToolUse", **self.last)
        output = self.reply.get("hookSpecificOutput", {})
        self.reason = output.get("permissionDecisionReason")
        return output.get("permissionDecision", "pass")

    def after(self, response="ok"):
        return self.send("PostToolUse", **self.last, tool_response=response)

    def batch(self, response="refused"):
        return self.send("PostToolBatch", tool_calls=[{**self.last, "tool_response": response}])

    def call(self, tool, response="ok", **arguments):
        if (decision := self.before(tool, **arguments)) == "pass":
            assert self.after(response) == {}
        return decision

    def bash(self, command, output="ok"):
        return self.call("Bash", {"stdout": output, "stderr": ""}, command=command)

    @cached_property
    def engine(self):
        return LocalEngine(load_config(self.path))

    def facts(self, run=None):
        run = run or (f"codex-{self.session}" if self.host == "codex" else self.session)
        return self.engine.read(Read(run=RunRef(id=run, agent=self.host))).facts

    def in_flight(self):
        return self.engine.tenant.step(self.session, lambda step: len(step.state.flights))

    def requests(self):
        return self.engine.query(ListRequests(status=None))

    def close(self):
        self.worker.close()
        if "engine" in vars(self):
            self.engine.close()
        stop_workers(self.folder)
