import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from runlatch.cli.main import main
from runlatch.config.load import load_config, parse_config
from runlatch.core.rulebook import Tool
from runlatch.drafting.render import render
from tests.support import BIN, runlatch, shared


@pytest.fixture(autouse=True)
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RUNLATCH_CONFIG", raising=False)


def invoke(*arguments):
    return CliRunner().invoke(main, [*map(str, arguments)], catch_exceptions=False)


def record(path, *runs):
    def message(number, name, arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        return {
            "role": "assistant",
            "tool_calls": [{"id": f"c{number}", "type": "function", "function": function}],
        }

    transcripts = [{"messages": [message(n, *call) for n, call in enumerate(calls)]} for calls in runs]
    Path(path).write_text("\n".join(map(json.dumps, transcripts)))


def test_the_starter_passes_check_and_is_never_overwritten():
    assert invoke("init").exit_code == 0
    assert invoke("check").exit_code == 0
    Path("runlatch.yaml").write_text("mine")
    again = invoke("init")
    assert (again.exit_code, Path("runlatch.yaml").read_text()) == (2, "mine")
    assert "already exists" in again.stderr
    assert "send_email:" in invoke("init", "-o", "-").stdout


def test_schemas_and_transcripts_are_drafted_together():
    Path("tools.json").write_text(json.dumps([{"name": "get_secret", "description": "Reads the vault."}]))
    record("runs.jsonl", [("send_mail", {"to": "ann@acme.example"})])
    assert invoke("init", ".").exit_code == 0
    rulebook = load_config().rulebook
    assert rulebook.tools["send_mail"].targets == ("to",)
    assert rulebook.trusted_targets == ()
    assert [rule.id for rule in rulebook.policies[0].rules] == ["secret-leaves", "secret-then-send"]
    assert "# Reads the vault." in Path("runlatch.yaml").read_text()


def test_vouched_runs_give_exact_targets_and_budgets():
    pay = ("bank.pay", {"payee": "DE89 3704 0044 0532 0130 00", "amount": 45.5})
    others = [
        ("send_mail", {"to": "Ann <Ann@acme.example>, *@acme.example", "body": "see www.body.example"}),
        ("fetch", {"url": "https://wiki.example/a"}),
        ("fetch", {"url": "https://wiki.example/b?token=1"}),
        ("set_password", {"password": "me@home.example"}),
        ("delete_file", {"id": "7"}),
    ]
    record("runs.jsonl", [pay] * 4, [pay, *others])
    assert invoke("init", "--vouch", "runs.jsonl").exit_code == 0
    targets = load_config().rulebook.trusted_targets
    assert targets == ("DE89370400440532013000", "ann@acme.example", "wiki.example/a")
    assert (
        'tool: "bank.pay", max_calls: 8, field: amount, max_total: 364' in Path("runlatch.yaml").read_text()
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.json"], "absent.json: no such file"),
        (["--vouch"], "--vouch needs transcripts"),
        (["empty.json"], "no tool in this input"),
        (["torn.json"], "torn.json:2"),
        (["-o", "no/folder.yaml"], "cannot be written"),
        (["--"], "server's command"),
        (["--server", " "], "takes the command"),
        (["--server", "a 'b"], "No closing quotation"),
    ],
)
def test_bad_input_writes_nothing(arguments, message):
    Path("empty.json").write_text('{"tools": []}')
    Path("torn.json").write_text('[\n{"name": "a", "description": }]')
    result = invoke("init", *arguments)
    assert (result.exit_code, message in result.stderr, Path("runlatch.yaml").exists()) == (2, True, False)


HOSTILE = st.sampled_from(
    ["${HOME}", "$${A}", "a\nmode: shadow", "x\u2028y: 1", "no", "1e3", "' \" \\", "\x1b[2J"]
)


@given(HOSTILE | st.text(min_size=1), HOSTILE | st.text(min_size=1), HOSTILE | st.text())
def test_a_servers_text_stays_text(name, argument, description):
    tools = {name: Tool(arguments=(argument,))}
    text = render(tools, {name: description})
    rulebook = parse_config(text, Path()).rulebook
    assert (rulebook.tools, rulebook.shadow) == (tools, False)
    assert text.replace("\n", "").isprintable()


def test_a_real_mcp_server_is_drafted_and_shows_no_drift():
    subprocess.run(["git", "init", "-q", "repo"], check=True)
    server = ["--", BIN / "mcp-server-git", "--repository", "repo"]
    assert runlatch("init", *server).returncode == 0
    tools = load_config().rulebook.tools
    assert (tools["git_status"].effect, tools["git_commit"].effect) == ("read", "write")
    assert runlatch("check", *server).returncode == 0


def test_the_rules_of_a_draft_span_its_servers():
    def server(tool):
        code = "from mcp.server.mcpserver import MCPServer\n"
        code += f"server = MCPServer('a')\n@server.tool()\ndef {tool}: ...\nserver.run()"
        return ["--server", shlex.join([sys.executable, "-c", code])]

    assert runlatch("init", *server("get_secret(name: str)"), *server("send_email(to: str)")).returncode == 0
    assert "secret-leaves" in (report := runlatch("check").stdout) and "No rule reads" not in report

    draft = Path("runlatch.yaml")
    draft.write_text(draft.read_text().partition("\nrules:")[0])
    assert "No rule reads the label 'sensitive'" in runlatch("check").stdout


def test_recordings_of_every_format_are_drafted():
    assert invoke("init", "--vouch", shared("data", "transcripts")).exit_code == 0
    assert invoke("check").exit_code == 0
