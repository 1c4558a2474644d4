"""The conformance scenarios, through the relay and through the real command."""

from runlatch import Guard
from runlatch.core.values import encode
from runlatch.scenarios.doors import Door, Told
from tests.conformance.suite import conformance
from tests.mcp.rigs import Bench, Proxied, decision_of, says, text_of

CARRIES = {
    *("observe", "start", "runs", "principal", "operation_id"),
    *("error", "error_type", "withhold", "release", "odd_calls", "long"),
}


class RelayDoor(Door):
    def __init__(self, setting):
        super().__init__(setting)
        self.rigs, self.started = {}, {}

    def connect(self, run):
        return Bench(Guard(self.setting.engine), agent=run.agent, principal=run.principal)

    def rig(self, run):
        if (owner := (run.agent, run.principal)) not in self.rigs:
            self.rigs[owner] = self.connect(run)
        return self.rigs[owner]

    def start(self, run, script):
        rig = self.rig(run)
        meta = {"runlatch/run": run.id, "runlatch/operation": script.operation_id}
        rig.start(script.tool, script.arguments, _meta=meta)
        if requests := rig.forwarded():
            script.runs += 1
            self.started[id(script)] = requests[0]
            return Told()
        return self.told(rig.reply())

    def finish(self, run, script):
        rig, request, result = self.rig(run), self.started.pop(id(script)), script.result
        if script.error == "NotExecuted":
            rig.answer(request, error={"code": -32602, "message": ""})
        elif script.error is not None:
            rig.answer(request, {"content": [], "structuredContent": {"code": script.error}, "isError": True})
        else:
            rig.answer(request, says(result if type(result) is str else encode(result).decode()))
        return self.told(rig.reply())

    def call(self, run, script):
        told = self.start(run, script)
        return self.finish(run, script) if id(script) in self.started else told

    def gate(self, run, kind, content, step):
        text = content if type(content) is str else encode(content).decode()
        self.rig(run).ask(
            "resources/read", {"_meta": {"runlatch/run": run.id}}, {"contents": [{"text": text}]}
        )
        return Told()

    @staticmethod
    def told(reply):
        has_text = "error" in reply or reply["result"]["content"]
        return Told(text_of(reply) if has_text else "", bool(decision_of(reply)))

    def close(self):
        for rig in self.rigs.values():
            rig.close()


class CommandDoor(RelayDoor):
    def connect(self, run):
        principal = ("--principal", run.principal) if run.principal else ()
        return Proxied(self.setting.config.parent, "--agent", run.agent, *principal)


@conformance(CARRIES | {"wait"})
def test_relay(case, tmp_path):
    case.play(RelayDoor, tmp_path, store=":memory:")


@conformance(CARRIES, every=12)
def test_command(case, tmp_path):
    case.play(CommandDoor, tmp_path)
