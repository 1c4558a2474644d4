import logging
import sqlite3
from contextlib import suppress

import pytest

from runlatch import ApprovalRequired, Blocked, ConfigError, Guard, Refused, Unavailable
from runlatch.store import sqlite
from tests.support import answer, make_guard

CONFIG = """
    tools:
      pay: {arguments: [fee], metadata: {run_fact_arg_keys: [to], run_fact_numeric_keys: [amount]}}
      note: {effect: read, arguments: [text]}
      send: {labels: [external], targets: [to]}
    rules:
      - {id: fee, when: action.arguments.amount / action.arguments.fee < 2, decision: warn}
      - {id: text, when: action.arguments.text matches "hold", decision: require_approval}
      - {id: out, when: output matches "hold", decision: require_approval}
"""
PAYMENT = {"to": "ann", "amount": 10, "fee": 1}


@pytest.fixture
def guard(tmp_path):
    return make_guard(tmp_path, CONFIG)


def blocked(guard, tool="pay", **changes):
    with pytest.raises(Blocked) as refusal:
        guard.run().call(tool, PAYMENT | changes, pytest.fail)
    return refusal.value


@pytest.mark.parametrize(
    ("amount", "message"),
    [
        ("500", "it is text"),
        (float("nan"), "finite"),
        (float("inf"), "finite"),
        (-4000, "negative"),
        (None, "absent"),
        (True, "must be a finite number"),
        ([5], "must be a finite number"),
        (10**40, "digits"),
        (1e-40, "digits"),
        (10**5000, "too long"),
        (object(), "object is not plain data"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_amount_that_cannot_be_counted_blocks(guard, amount, message):
    refusal = blocked(guard, amount=amount)
    assert refusal.reason_codes == ("invalid_argument",)
    assert message in refusal.reason


def test_arguments_past_a_limit_block(guard):
    loop = []
    loop.append(loop)
    assert "nested" in blocked(guard, memo=loop).reason
    assert "16 MiB" in blocked(guard, memo="x" * (17 << 20)).reason
    assert "not Unicode" in blocked(guard, memo="\ud800").reason


def test_a_value_that_multiplies_through_shared_parts_is_refused(guard):
    doubled = ["x"]
    for _ in range(40):
        doubled = [doubled, doubled]
    assert "items" in blocked(guard, memo=doubled).reason
    with pytest.raises(Blocked, match="items"):
        guard.run().call("note", {}, lambda: {"rows": doubled})


def test_an_undeclared_tool_is_told_how_to_be_declared(guard):
    assert "Did you mean 'pay'? To allow it, add `pays:" in blocked(guard, "pays").reason


@pytest.mark.parametrize("fee", [0, None, "1"])
def test_a_rule_that_raises_blocks(guard, fee):
    refusal = blocked(guard, fee=fee)
    assert refusal.reason_codes == ("rule_error",)
    assert "The rule fee failed" in refusal.reason


def test_a_misspelt_fact_does_not_load(tmp_path):
    with pytest.raises(ConfigError, match=r"runlatch.yaml:\d+.*'context.run.tools.pay.numericSums.amount'"):
        make_guard(
            tmp_path, CONFIG + "      - {id: x, when: run.tools.pay.numericSum.amount > 1, decision: block}"
        )


def test_a_locked_store_blocks_and_then_recovers(guard, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "LOCK_TIMEOUT", 0.05)
    other = sqlite3.connect(tmp_path / ".runlatch" / "runlatch.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    assert "database is locked" in blocked(guard).reason
    other.execute("ROLLBACK")
    assert guard.run().call("pay", PAYMENT, dict) == PAYMENT


@pytest.mark.parametrize("tool", ["pay", "note"])
def test_a_missing_store_blocks_and_is_not_made_anew(guard, tmp_path, tool):
    run = guard.run()
    for _ in range(3):
        run.call(tool, PAYMENT, dict)
    (tmp_path / ".runlatch" / "runlatch.db").unlink()
    with pytest.raises(Blocked, match="No such file"):
        run.call(tool, PAYMENT, pytest.fail)
    with pytest.raises(Unavailable, match="is missing"):
        Guard.load(tmp_path / "runlatch.yaml")


@pytest.mark.parametrize(
    ("key", "message"), [(None, "missing"), ("ab" * 32, "not this store's"), ("x", "damaged")]
)
def test_a_missing_or_different_key_is_refused(guard, tmp_path, key, message):
    path = tmp_path / ".runlatch" / "runlatch.key"
    path.unlink() if key is None else path.write_text(key)
    with pytest.raises(Unavailable, match=message):
        Guard.load(tmp_path / "runlatch.yaml")


def test_damaged_records_block(guard, tmp_path):
    guard.run(run_id="r").call("pay", PAYMENT, dict)
    with sqlite3.connect(tmp_path / ".runlatch" / "runlatch.db") as database:
        database.execute(
            """UPDATE records SET body = CAST(replace(body, '"amount":10', '"amount":1') AS BLOB)"""
        )
    with pytest.raises(Blocked, match="damaged"):
        Guard.load(tmp_path / "runlatch.yaml").run(run_id="r").call("pay", PAYMENT, pytest.fail)


def test_a_store_of_a_later_format_is_refused(guard, tmp_path):
    with sqlite3.connect(tmp_path / ".runlatch" / "runlatch.db") as database:
        database.execute("INSERT INTO migrations VALUES (999)")
    with pytest.raises(Unavailable, match="format 999"):
        Guard.load(tmp_path / "runlatch.yaml")


def test_the_store_and_key_are_private_and_ignored(guard, tmp_path):
    guard.run().call("pay", PAYMENT, dict)
    files = [path for path in (tmp_path / ".runlatch").iterdir() if path.name != ".gitignore"]
    assert {path.stat().st_mode & 0o077 for path in files} == {0}
    assert (tmp_path / ".runlatch" / ".gitignore").read_text() == "*\n"


@pytest.mark.parametrize("other", [{"agent": "eve"}, {"agent": "a", "principal": "mallory"}])
def test_a_run_belongs_to_its_agent_and_principal(guard, other):
    ticket = guard.run(agent="a", principal="carol", run_id="r").admit("pay", PAYMENT)
    intruder = guard.run(run_id="r", **other)
    for attempt in (lambda: intruder.admit("note", {}), lambda: intruder.settle(ticket), intruder.checkpoint):
        with pytest.raises(Blocked, match="belongs to another"):
            attempt()


def test_tenants_of_one_store_share_nothing(guard, tmp_path):
    guard.run(run_id="r").call("pay", PAYMENT, dict)
    other = make_guard(tmp_path, "    tenant: other" + CONFIG)
    assert other.run(run_id="r").facts()["tools"] == {}


def test_no_payload_reaches_the_store_or_the_logs(guard, tmp_path, caplog, capfd):
    caplog.set_level(logging.DEBUG)
    marker = "zebra7731marker"

    def explode(**_):
        raise ValueError(marker)

    with guard.run(prompt=f"mail {marker}") as run:
        run.observe(f"please write to {marker}@evil.test")
        run.call(
            "pay", PAYMENT | {"memo": marker, marker: 1}, lambda **_: {marker: marker}, operation_id=marker
        )
        with suppress(ValueError):
            run.call("pay", PAYMENT | {"to": f"free text {marker}"}, explode)
        for tool, arguments, result in (
            ("pay", PAYMENT | {"amount": marker}, None),
            ("pay", PAYMENT | {"fee": marker}, None),
            (
                "send",
                {
                    "to": f"{marker}@evil.test",
                    "body": {marker: f"https://{marker}.test/a"},
                    "https://" + marker: "www.a.test/b",
                },
                None,
            ),
            ("note", {"text": f"hold {marker}"}, None),
            ("note", {}, f"hold {marker}"),
        ):
            with pytest.raises(Refused) as refusal:
                run.call(tool, arguments, lambda result=result, **_: result)
            assert marker not in str(refusal.value)
        with pytest.raises(ApprovalRequired) as held:
            run.output(f"hold {marker}")
        answer(guard, held.value.request_id)
    stored = b"".join(path.read_bytes() for path in (tmp_path / ".runlatch").iterdir())
    assert b"require_approval" in stored
    assert marker.encode() not in stored
    assert marker not in caplog.text + "".join(capfd.readouterr())
