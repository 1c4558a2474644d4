import json

import pytest
from click.testing import CliRunner

from runlatch.cli.main import main
from tests.support import BIN

CONFIG = """
windows: {daily: {period: 24h}}
tools:
  pay: {metadata: {run_fact_numeric_keys: [amount]}, ledger: {}}
  "\\e[2Jsend": {labels: [externl]}
rules:
  - {id: cap, when: run.tools.pay.calls > 3, decision: block, mode: shadow}
"""


@pytest.fixture
def check(tmp_path):
    def check(text, *arguments):
        (tmp_path / "runlatch.yaml").write_text(text)
        command = ["check", "-c", tmp_path / "runlatch.yaml", *arguments]
        return CliRunner().invoke(main, [*map(str, command)], catch_exceptions=False)

    return check


def test_the_screen_shows_gates_boundaries_and_notes(check):
    result = check(CONFIG)
    assert result.exit_code == 0
    assert "  cap: block (shadow)\n    tool_call    pay\n    policy_gate  each checkpoint\n" in result.stdout
    assert "\\x1b[2Jsend  write  credential, scope, effect, evidence" in result.stdout
    assert "No rule reads the window 'daily'" in result.stdout
    assert "'externl'. Did you mean 'external'?" in result.stdout


def test_json_has_a_line_for_each_rule_tool_and_note(check):
    rule, pay, send, *notes = map(json.loads, check(CONFIG, "--json").stdout.splitlines())
    assert rule["gates"] == {"tool_call": ["pay"], "policy_gate": []}
    assert (pay["undeclaredBoundaries"], len(send["undeclaredBoundaries"])) == ([], 4)
    assert [note["kind"] for note in notes] == ["note", "note"]


def test_faults_exit_with_2(check):
    plain, as_json = check("tols: {}\nmode: x"), check("tols: {}\nmode: x", "--json")
    assert plain.exit_code == as_json.exit_code == 2
    assert [json.loads(line)["message"] for line in as_json.stdout.splitlines()] == plain.stderr.splitlines()
    assert len(plain.stderr.splitlines()) == 2


def test_a_file_in_place_of_a_command_is_not_run(check):
    result = check(CONFIG, "other.yaml")
    assert result.exit_code == 2 and "--config other.yaml" in result.stderr


@pytest.mark.parametrize(("argument", "status"), [("amount", 0), ("cents", 1)])
def test_drift_from_a_schema_file_exits_with_1(check, tmp_path, argument, status):
    schema = {"type": "object", "properties": {argument: {"type": "number"}}, "required": [argument]}
    (tmp_path / "tools.json").write_text(json.dumps([{"name": "pay", "inputSchema": schema}]))
    text = "tools: {pay: {metadata: {run_fact_numeric_keys: [amount]}}}"
    result = check(text, "--against", tmp_path / "tools.json")
    assert (result.exit_code, "amount" in result.stdout) == (status, bool(status))


def test_drift_from_a_real_server_names_its_undeclared_tools(check):
    result = check("tools: {git_status: {effect: read}}", "--", BIN / "mcp-server-git")
    assert result.exit_code == 1 and "git_commit" in result.stdout
