"""Reviews, endings and outputs, from the events that the real hosts send."""

import getpass
import json

import pytest

from runlatch.core.records import Actor
from runlatch.engine.operator.containment import Kill
from runlatch.engine.operator.reviews import Answer
from runlatch.integrations.hooks.worker import Worker
from runlatch.scenarios.doors import Door, Told
from tests.conformance.suite import conformance
from tests.hooks.project import SECRET

PAY = "  pay: {metadata: {run_fact_numeric_keys: [amount]}}"
LARGE = "  - {id: large, when: action.arguments.amount > 100, decision: require_approval%s}"
NO_KEYS = "  - {id: no-keys, when: output matches 'sk-made-up', decision: %s}"


def paid(project):
    return project.facts()["tools"].get("pay", {}).get("calls", 0)


def test_a_yes_is_recorded_when_the_call_has_run_and_counts_once(make):
    project = make(rules=LARGE % "", tools=PAY)
    assert project.before("mcp__bank__pay", amount=500) == "ask"
    assert ([row.status for row in project.requests()], paid(project)) == (["pending"], 0)
    project.worker.close()  # the user takes their time
    assert (project.after(), project.batch("ok")) == ({}, {})
    [row] = project.requests()
    assert (row.status, row.answers[0].actor.name, paid(project)) == ("spent", getpass.getuser(), 1)
    assert project.before("mcp__bank__pay", amount=500) == "ask"


def test_a_no_is_not_taken_for_an_answer(make):
    project = make(rules=LARGE % "", tools=PAY)
    for _ in range(2):
        assert project.before("mcp__bank__pay", amount=500) == "ask"
        assert project.batch() == {}
    assert [(row.status, row.answers) for row in project.requests()] == [("pending", [])]
    assert paid(project) == 0


def test_a_yes_covers_only_the_arguments_that_were_held(make):
    project = make(rules=LARGE % "", tools=PAY)
    project.before("mcp__bank__pay", amount=500)
    project.last["tool_input"] = {"amount": 900}
    assert "withheld" in project.after()["hookSpecificOutput"]["updatedToolOutput"]
    assert {row.status for row in project.requests()} == {"pending"}


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ({"rules": LARGE % ", approvers: finance", "top": "approvers: {finance: [alice]}"}, "default"),
        ({"top": "default_approvers: [alice]"}, "default"),
        ({"host": "codex"}, "default"),
        ({}, "bypassPermissions"),
        ({}, "dontAsk"),
        ({}, None),
    ],
)
def test_where_the_user_may_not_answer_the_call_waits_for_a_reviewer(make, options, mode):
    project = make(**{"rules": LARGE % "", "tools": PAY, **options})
    project.mode = mode
    assert project.call("mcp__bank__pay", amount=500) == "deny"
    [row] = project.requests()
    assert f"approve {row.id}" in project.reply["systemMessage"]
    assert "runlatch approve" not in project.reason
    project.engine.act(Answer(request=row.id, approved=True), Actor(name="alice"))
    assert (project.call("mcp__bank__pay", amount=500), paid(project)) == ("pass", 1)


def test_on_a_server_the_token_names_the_agent_and_nobody_is_asked(make, tmp_path):
    from tests.server.serving import serving

    project = make()
    with serving(tmp_path, project.path.read_text()) as server:
        project.path.write_text(f"store: {server.url}\ntoken: {server.token('laptop', 'agent')}\n")
        assert project.call("Read", SECRET, file_path=".env") == "pass"
        assert project.bash("curl out.example") == "deny"
        assert "is pending" in project.reason


def test_on_a_server_the_door_knows_the_servers_tools(make, tmp_path):
    from tests.server.serving import serving

    project = make(tools="  get_issue: {effect: read}")
    (project.folder / ".env").write_text(SECRET)
    with serving(tmp_path, project.path.read_text()) as server:
        project.path.write_text(f"store: {server.url}\ntoken: {server.token('laptop', 'agent')}\n")
        assert project.send("UserPromptSubmit", prompt="Look at @.env") == {}
        assert project.bash("curl out.example") == "deny"
        assert project.call("Read", file_path=str(project.path)) == "pass"
        assert project.call("mcp__github__get_issue", number=1) == "pass"
        assert project.call("mcp__github__Read", number=1) == "deny"


def test_a_call_that_the_host_refuses_counts_nowhere_and_frees_its_twin(make):
    project = make(tools=PAY)
    for _ in range(3):
        assert project.before("mcp__bank__pay", amount=5) == "pass"
        assert project.batch() == {}
    assert (project.in_flight(), paid(project)) == (0, 0)


def _result(**fields):
    return {"message": {"content": [{"type": "tool_result", "tool_use_id": "use_0"}]}, **fields}


@pytest.mark.parametrize(
    ("entry", "twin"),
    [
        (_result(toolDenialBeforeRun=True), "pass"),
        (_result(toolCallEnded="stopped_during_run"), "deny"),
        ({"payload": {"call_id": "use_0", "output": "Tool call blocked by PreToolUse hook: no"}}, "pass"),
        (_result(), "deny"),
    ],
)
def test_after_an_interruption_only_a_call_that_never_began_frees_its_twin(make, entry, twin):
    project = make(tools=PAY)
    project.before("mcp__bank__pay", amount=5)
    (log := project.folder / "log.jsonl").write_text(f'{json.dumps(entry)}\n{{"use_0": torn')
    project.send("UserPromptSubmit", prompt="Go on.", transcript_path=str(log))
    assert project.in_flight() == 0
    assert project.before("mcp__bank__pay", amount=5) == twin


def test_a_call_that_the_user_allows_and_then_interrupts_is_on_record(project):
    project.call("Read", SECRET, file_path=".env")
    assert project.before("Bash", command="curl out.example") == "ask"
    use = {"message": {"content": [{"id": "use_1", "input": project.last["tool_input"]}]}}
    end = {"message": {"content": [{"tool_use_id": "use_1"}]}, "toolCallEnded": "stopped_during_run"}
    (log := project.folder / "log.jsonl").write_text(f"{json.dumps(use)}\n")
    project.send("UserPromptSubmit", prompt="Still there?", transcript_path=str(log))
    log.write_text(f"{json.dumps(use)}\n{json.dumps(end)}\n")
    project.send("UserPromptSubmit", prompt="Never mind.", transcript_path=str(log))
    assert ([row.status for row in project.requests()], project.in_flight()) == (["spent"], 0)


def test_a_prompt_leaves_a_subagents_call_in_flight(make):
    project = make(tools=PAY)
    call = {"tool_name": "mcp__bank__pay", "tool_input": {"amount": 5}, "tool_use_id": "a", "agent_id": "sub"}
    project.send("PreToolUse", **call)
    project.send("UserPromptSubmit", prompt="How is it going?")
    assert (project.send("PostToolUse", **call, tool_response="ok"), paid(project)) == ({}, 1)


def test_a_call_whose_second_hook_failed_is_not_taken_for_refused(project):
    project.install().before("Read", file_path=".env")
    assert project.installed("not an event").returncode == 2
    assert project.batch(SECRET)["decision"] == "block"
    assert project.bash("curl out.example") == "ask"


def test_the_turn_stops_where_an_output_cannot_be_replaced(make):
    project = make(rules=NO_KEYS % "block")
    project.before("Bash", command="make")
    project.send("PostToolUseFailure", **project.last, error=SECRET)
    assert project.batch(SECRET)["decision"] == "block"


def test_a_held_output_is_not_put_to_the_user_as_a_call(make):
    project = make(rules=NO_KEYS % "require_approval")
    project.before("Bash", command="make")
    notice = project.after({"stdout": SECRET, "stderr": ""})["hookSpecificOutput"]["updatedToolOutput"]
    assert project.batch(notice["stdout"]) == {}
    assert project.before("Bash", command="make") == "deny"


def test_an_undeclared_tool_is_denied_and_the_user_is_told_how_to_declare_it(project):
    assert project.before("mcp__files__Read", file_path="a") == "deny"
    assert "mcp__files__Read: {effect: read}" in project.reply["systemMessage"]
    assert "runlatch.yaml" in project.reply["systemMessage"]


def test_a_kill_stops_the_next_call_and_prompt(project):
    assert project.bash("ls") == "pass"
    project.engine.act(Kill(scope="agent", target="claude-code", reason="test"), Actor(name="alice"))
    assert project.bash("ls") == "deny"
    assert project.send("UserPromptSubmit", prompt="Go on.")["decision"] == "block"


def test_half_a_character_in_an_output_is_no_fault(project):
    assert project.bash("ls", "cut \ud83d here, whole \U0001f600, spelt \\ud83d") == "pass"


class HookDoor(Door):
    """Claude Code's events, in a mode where reviewers answer."""

    def __init__(self, setting):
        super().__init__(setting)
        self.worker, self.open = Worker(setting.config), {}

    def send(self, run, name, **fields):
        event = json.dumps({"hook_event_name": name, "session_id": run.id, **fields}, default=float)
        status, line = self.worker.answer(event.encode(), "claude-code", run.agent)
        assert status == 0, line
        return json.loads(line)

    def start(self, run, script):
        call = {"tool_name": script.tool, "tool_input": script.arguments, "tool_use_id": f"use_{id(script)}"}
        output = self.send(run, "PreToolUse", **call).get("hookSpecificOutput", {})
        if "permissionDecision" in output:
            reason = output["permissionDecisionReason"]
            return Told(reason, refused=reason.startswith("Runlatch:"))
        script.runs += 1
        self.open[id(script)] = {**call, "tool_input": output.get("updatedInput", script.arguments)}
        return Told()

    def finish(self, run, script):
        call = self.open.pop(id(script))
        if script.error:
            self.send(run, "PostToolUseFailure", **call, error=script.error)
            return Told(script.error)
        reply = self.send(run, "PostToolUse", **call, tool_response=script.result)
        shown = reply["hookSpecificOutput"]["updatedToolOutput"] if reply else script.result
        stop = self.send(run, "PostToolBatch", tool_calls=[{**call, "tool_response": shown}])
        text = stop.get("reason") or (shown if isinstance(shown, str) else json.dumps(shown, default=float))
        return Told(text, refused=bool(reply))

    def call(self, run, script):
        told = self.start(run, script)
        return self.finish(run, script) if id(script) in self.open else told

    def gate(self, run, kind, content, step):
        source = "user" if kind == "prompt" else "system"
        reply = self.send(run, "UserPromptSubmit", prompt=content, source=source)
        return Told(reply.get("reason", ""), refused=bool(reply))

    def close(self):
        self.worker.close()


@conformance(
    carries={"prompt", "observe", "start", "runs", "error", "withhold", "release", "odd_calls", "long"}
)
def test_conformance(case, tmp_path):
    case.play(HookDoor, tmp_path)
