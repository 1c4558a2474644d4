import json
from datetime import UTC, datetime

import pytest
import yaml

from runlatch import ConfigError
from runlatch.config.ledger_rows import MAX_FAULTS, read_rows
from tests.ledger.rows import SAFE, changed
from tests.support import runlatch, shared

NOW = datetime(2027, 3, 1, 9, 5, tzinfo=UTC)
TOKEN = "eyJhbGciOiJFUzI1NiJ9." + "eyJzdWIiOiJzdXBwb3J0In0.c2lnbmF0dXJl"
ROWS = [SAFE, changed(("id", "wide"), ("credential.scopes", ["refund", "delete"]))]
LINES = "\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS)


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, name="rows.json"):
        (tmp_path / name).write_bytes(text.encode())
        return read_rows(tmp_path / name, NOW)

    return write_and_read


def test_the_published_cases_get_their_dispositions():
    result = runlatch("ledger", "check", shared("data", "ledger-cases.json"), "--json")
    judged = [json.loads(line) for line in result.stdout.splitlines()]
    expected = json.loads(shared("data", "ledger-expected.json").read_text())
    assert {each["id"]: each["disposition"] for each in judged} == expected
    assert [each["disposition"] for each in judged[:9]].count("proceed") == 2
    assert all(bool(each["repair"]) == (each["disposition"] != "proceed") for each in judged)
    assert result.returncode == 1


def test_the_summary_counts_dispositions_and_ids_stay_text(tmp_path):
    path = tmp_path / "rows.json"
    path.write_text(json.dumps([*ROWS, changed(("id", "\x1b[2J[red]"))]))
    result = runlatch("ledger", "check", path)
    assert "1  stop_scope\n2  proceed\n2 of 3 may proceed." in result.stdout
    assert "\\x1b[2J[red]" in result.stdout
    path.write_text(json.dumps(SAFE))
    assert runlatch("ledger", "check", path).returncode == 0


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("rows.jsonl", LINES),
        ("rows.JSONL", "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n")),
        ("rows.json", LINES),
        ("rows.jsonl", json.dumps(ROWS, indent=2)),
        ("rows.txt", json.dumps(ROWS, indent=2)),
        ("rows.json", json.dumps({"rows": ROWS})),
        ("rows.yaml", yaml.safe_dump(ROWS, allow_unicode=True) + "-\n"),
        ("rows.yml", yaml.safe_dump(ROWS).replace("'2027-03-01T09:00:00Z'", "2027-03-01 10:00 +01:00")),
    ],
    ids=lambda value: value[:10],
)
def test_every_form_gives_the_same_rows(read, name, text):
    assert read(text, name) == read(json.dumps(ROWS), "clean.json")


def test_a_row_with_no_time_is_judged_as_of_now(read):
    assert read(json.dumps(changed(("at", None))))[0].at == NOW


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (("credential.expires", "x"), "unknown key 'expires' in 'credential'. Did you mean 'expiresAt'?"),
        (("credential.expiresAt", "2027-03-01 09:10"), "credential.expiresAt has no time zone"),
        (("at", "01/03/2027"), "at is not a time"),
        (("at", ["x"]), "at is not a time"),
        (("action.effect", "writes"), "Did you mean 'write'?"),
        (("impact.maxChanges", -1), "at least 0"),
        (("impact.changes", "many"), "decimal"),
    ],
)
def test_a_fault_names_its_line_and_cause(read, change, cause):
    with pytest.raises(ConfigError) as raised:
        read(f"{LINES}\n\n{json.dumps(changed(change))}", "rows.jsonl")
    [fault] = raised.value.faults
    assert "rows.jsonl:4: " in fault
    assert cause in fault


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("rows.jsonl", LINES[:-1], "rows.jsonl:2: not valid JSON"),
        ("rows.json", "[\n3]", "rows.json:2: a row must be a mapping"),
        ("rows.json", " \n", "holds no rows"),
        ("rows.yaml", "[]", "holds no rows"),
        ("rows.jsonl", "[" * 10_000, "rows.jsonl:1: nested more than"),
        ("rows.jsonl", "x\n" * 10_000, f"stopped after {MAX_FAULTS} faults"),
    ],
    ids=lambda value: value[:10],
)
def test_a_broken_file_is_refused(read, name, text, cause):
    with pytest.raises(ConfigError, match=cause):
        read(text, name)


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(changed(("credential.reference", TOKEN))),
        json.dumps(changed(("credential.shared", TOKEN))),
        json.dumps(changed(("credential.scopes", ["refund", TOKEN]))),
        json.dumps(changed(("credential.token", "c2lnbmF0dXJl"))),
        json.dumps(changed(("evidence.location", "https://me:c2lnbmF0dXJl@shop.example/"))),
        json.dumps({**SAFE, TOKEN: 1}),
        f'{{"{TOKEN}": 1, "{TOKEN}": 2}}',
    ],
    ids=range(7),
)
def test_a_row_that_holds_a_secret_is_refused_and_not_echoed(read, text):
    with pytest.raises(ConfigError, match="holds a secret") as raised:
        read(text)
    assert "eyJ" not in str(raised.value)
    assert "c2lnbmF0dXJl" not in str(raised.value)
