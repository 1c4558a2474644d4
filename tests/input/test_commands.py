"""Commands on a bad day: odd paths, odd names, and streams that are closed or full."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from runlatch.cli.main import main
from runlatch.drafting import schemas
from tests.support import BIN, make_guard

CHAT = [
    {"role": "user", "content": "Pay"},
    {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "pay", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "1", "content": "paid"},
]
SERVERS = json.dumps({"mcpServers": {"files": {"command": "cat"}}})
only_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's devices and file names")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RUNLATCH_CONFIG", raising=False)
    with make_guard(tmp_path, "tools: {pay: {}}") as guard, guard.run(agent="payer", run_id="r1") as run:
        run.call("pay", {}, lambda: "paid")
    Path("chat.json").write_text(json.dumps(CHAT))


def invoke(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    return result.exit_code, result.output


def in_shell(line):
    return subprocess.run(["sh", "-c", f'"$0" {line}', BIN / "runlatch"], capture_output=True, text=True)


@pytest.mark.parametrize("path", ["folder", "binary", "wide", "absent/file", "binary/file", "n" * 300])
def test_a_file_that_cannot_be_read_is_named(path):
    Path("folder").mkdir()
    Path("binary").write_bytes(bytes(range(256)))
    Path("wide").write_text("{}", encoding="utf-16")
    for command in (
        "check -c",
        "check --against",
        "init -o -",
        "test",
        "replay",
        "replay chat.json --compare",
        "mcp wrap",
        "ledger check",
        "evidence verify bundle.zip --key",
    ):
        status, output = invoke(*command.split(), path)
        assert (status, path in output) == (2, True), command


@pytest.mark.parametrize("name", [".runlatch/runlatch.db", "runlatch.yaml", "chat.json"])
def test_a_replay_report_replaces_no_other_kind_of_file(name):
    before = Path(name).read_bytes()
    assert invoke("replay", "chat.json", "--html", name)[0] == 2
    assert Path(name).read_bytes() == before


def test_a_replay_report_replaces_an_earlier_one():
    Path("report.html").write_text("<!doctype html>earlier")
    assert invoke("replay", "chat.json", "--html", "report.html")[0] == 0
    assert Path("report.html").read_text().rstrip().endswith("</html>")


def test_an_empty_workflow_is_none():
    assert invoke("replay", "chat.json", "--workflow", "") == invoke("replay", "chat.json")


@pytest.mark.parametrize("agent", ["", "x" * 257, "caf\udce9"])
def test_wrap_writes_no_name_that_the_proxy_would_refuse(agent):
    Path("mcp.json").write_text(SERVERS)
    status, output = invoke("mcp", "wrap", "mcp.json", "--agent", agent)
    assert (status, "--agent must be" in output, Path("mcp.json").read_text()) == (2, True, SERVERS)


def test_a_file_of_schemas_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(schemas, "MAX_BYTES", 1 << 20)
    Path("tools.json").write_text("[]" + " " * (1 << 20))
    assert invoke("check", "--against", "tools.json") == (2, "tools.json: is larger than 1 MiB.\n")


def test_a_period_before_every_row_does_not_call_the_ledger_empty():
    assert invoke("ledger", "list", "--until", "1970-01-01") == (0, "No ledger rows fit.\n")


@only_linux
def test_a_backup_goes_to_a_path_that_is_not_utf8():
    assert invoke("store", "backup", "caf\udce9.db")[0] == 0
    Path("caf\udce9.db").rename("copy.db")
    with closing(sqlite3.connect("copy.db")) as copy:
        assert copy.execute("SELECT name FROM tenants").fetchall() == [("default",)]


@only_linux
@pytest.mark.parametrize("command", ["runs", "ledger list --csv"])
def test_output_to_a_full_disk_fails_in_one_line(command):
    result = in_shell(f"{command} > /dev/full")
    assert (result.returncode, result.stderr) == (2, "No space left on device.\n")


@only_linux
@pytest.mark.parametrize(
    ("line", "status"),
    [("runs >&-", 0), ("replay chat.json 2>&-", 0), ("store prune --older-than 1d <&-", 2)],
)
def test_a_closed_stream_is_an_empty_one(line, status):
    result = in_shell(line)
    assert (result.returncode, "Traceback" in result.stderr) == (status, False)


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("repeat: 300001", "'repeat' must be at most 300,000, not '300001'."),
        ("step: " + "x" * 257, "'step' is longer than 256 characters."),
    ],
    ids=["number", "text"],
)
def test_a_value_past_its_limit_is_named(key, cause):
    Path("scenarios.yaml").write_text(f"scenarios: [{{name: a, steps: [{{call: pay, {key}}}]}}]")
    assert invoke("test") == (2, f"scenarios.yaml:1: {cause}\n")
