"""The commands, as an operator and an auditor use them."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from runlatch.cli.main import main
from tests.evidence.story import CONFIG, edited, look, sql
from tests.support import Clock, make_guard, runlatch


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RUNLATCH_CONFIG", raising=False)
    clock = Clock()
    clock.now = 1_600_000_000_000  # 2020-09-13
    with make_guard(tmp_path, CONFIG, clock) as guard:
        look(guard, "old")
    with make_guard(tmp_path, CONFIG) as guard:
        look(guard, "new")

    def run(line, status=0):
        result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output if status else result.stdout

    Path("key.txt").write_text(run("evidence key"))
    return run


def test_an_auditor_needs_only_the_bundle_and_the_key(cli, tmp_path):
    cli("evidence export new -o new.zip")
    (elsewhere := tmp_path / "auditor").mkdir()
    for name in ("new.zip", "key.txt"):
        shutil.move(name, elsewhere)
    shutil.rmtree(".runlatch")
    result = runlatch("evidence", "verify", "new.zip", "--key", "key.txt", cwd=elsewhere)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("Verified: run new of the tenant acme")
    assert "Attested only" in result.stdout
    assert sorted(path.name for path in elsewhere.iterdir()) == ["key.txt", "new.zip"]


def test_an_altered_bundle_exits_with_1_and_gets_no_report(cli):
    cli("evidence export new -o new.zip")
    Path("new.zip").write_bytes(
        edited(Path("new.zip").read_bytes(), "records.jsonl", lambda lines: lines[:-1])
    )
    assert "Not verified: Record 4 of run new" in cli(
        "evidence verify new.zip --key key.txt --report r.html", 1
    )
    assert json.loads(cli("evidence verify new.zip --key key.txt --json", 1))["verified"] is False
    assert not Path("r.html").exists()


@pytest.mark.parametrize(
    ("period", "runs"), [("--since 1h", 1), ("--until 2020-09-14", 1), ("--since 2020-01-01", 2)]
)
def test_a_period_takes_dates_and_ages(cli, period, runs):
    cli(f"evidence export {period} -o period.zip")
    assert json.loads(cli("evidence verify period.zip --key key.txt --json --report r.html"))["runs"] == runs
    assert "Runlatch evidence report" in Path("r.html").read_text("utf-8")


@pytest.mark.parametrize(
    "saved", [lambda t: t, lambda t: "\ufeff" + t.replace("\n", "\r\n"), lambda t: f"\n {t[:-1]}"]
)
def test_keys_and_checkpoints_may_be_saved_by_any_editor(cli, saved):
    Path("kept.txt").write_bytes(saved(cli("evidence checkpoint")).encode())
    Path("keys.txt").write_bytes(saved(cli("evidence key --rotate --all")).encode())
    cli("evidence export old -o old.zip --checkpoint kept.txt")
    found = json.loads(cli("evidence verify old.zip --key keys.txt --checkpoint kept.txt --json"))
    assert found["consistentWith"] == [2]
    assert "another key" in cli("evidence verify old.zip --key key.txt", 1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evidence export -o a.zip", "either a run"),
        ("evidence export new --since 1h -o a.zip", "either a run"),
        ("evidence export nwe -o a.zip", "no run nwe"),
        ("evidence export --since yesterday -o a.zip", "write an age"),
        ("evidence export new -o runlatch.yaml", "another kind of file"),
        ("evidence export new -o nowhere/a.zip", "cannot be written"),
        ("evidence export new -o a.zip --checkpoint key.txt", "not a signed note"),
        ("evidence verify absent.zip --key key.txt", "absent.zip cannot be read"),
        ("evidence verify runlatch.yaml --key key.txt", "runlatch.yaml: This is no bundle"),
        ("evidence verify a.zip --key runlatch.yaml", "runlatch.yaml:2: this is no public key"),
        ("evidence verify a.zip --key key.txt --report key.txt", "another kind of file"),
        ("store backup runlatch.yaml", "exists"),
        ("store prune --older-than 90d", "Add --yes"),
        ("store prune --older-than 2999-01-01 --yes", "in the future"),
    ],
)
def test_bad_input_exits_with_2_and_changes_no_file(cli, line, message):
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert message in cli(line, 2)
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before


def test_upkeep(cli, tmp_path):
    assert "2 runs and 8 records" in cli("store check")
    assert cli("store backup backups/monday.db").count(".key") == 2
    assert "Would prune 1 run with 4 records" in cli("store prune --older-than 90d --dry-run")
    assert json.loads(cli("store prune --older-than 90d --yes --json"))["runs"] == 1
    cli("evidence export --since 2020-01-01 -o all.zip")
    assert "Pruned, and so not in the bundle: 1 run (old)" in cli("evidence verify all.zip --key key.txt")
    with make_guard(tmp_path, CONFIG) as guard:
        sql(guard.engine, "DELETE FROM records WHERE kind = 'outcome'")
    assert "Record 3 of run new is missing" in cli("store check", 1)
    assert "Record 3 of run new" in cli("evidence export new -o new.zip", 1)
    assert list(Path().glob("*new.zip*")) == []


def test_a_store_that_is_not_there_is_not_called_sound(cli):
    shutil.rmtree(".runlatch")
    assert "There is no store" in cli("store check", 2)
