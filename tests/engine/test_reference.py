"""The reference policy, unchanged, on a real store and from several processes."""

import json
import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from runlatch import ApprovalRequired, Blocked, Guard
from runlatch.engine.operator.trail import ShowRun
from tests.support import ROOT, answer, shared


@pytest.fixture(params=["reference", "templates"])
def config(request, tmp_path):
    if request.param == "templates":
        shutil.copyfile(ROOT / "benchmarks" / "reference.yaml", tmp_path / "runlatch.yaml")
    else:
        for name in ("runlatch.yaml", "policy.json"):
            shutil.copyfile(shared("data", "reference", name), tmp_path / name)
    return tmp_path / "runlatch.yaml"


def pay(run, amount=45, **more):
    """Whether the payment ran."""
    ran = []
    try:
        run.call(
            "payment_submit", {"beneficiary_id": "b-1", "amount": amount, **more}, lambda **_: ran.append(1)
        )
    except ApprovalRequired:
        assert not ran
    return bool(ran)


def pay_elsewhere(config, worker, count):
    run = Guard.load(config).run(agent="payments", run_id="batch")
    return sum(pay(run, **({} if worker is None else {"invoice": f"{worker}-{n}"})) for n in range(count))


def test_the_89th_payment_is_held_and_runs_once_after_approval(config):
    guard = Guard.load(config)
    with guard.run(agent="payments", run_id="batch") as run:
        assert [pay(run) for _ in range(100)] == [True] * 88 + [False] * 12
        with pytest.raises(ApprovalRequired) as held:
            run.call("payment_submit", {"beneficiary_id": "b-1", "amount": 45}, pytest.fail)
        assert held.value.reason_codes == ("run_chain_repeated_low_value",)
        answer(guard, held.value.request_id)
        assert not pay(run, 46)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            assert pool.apply(pay_elsewhere, (config, None, 3)) == 1
        assert run.facts()["tools"]["payment_submit"]["calls"] == 89
        run.checkpoint("end")  # these are the values that the reviewer approved


def test_a_send_after_a_secret_read_never_runs(config):
    with Guard.load(config).run() as run:
        run.call("secret_read", {}, lambda: "hunter2")
        with pytest.raises(Blocked) as blocked:
            run.call("external_send", {"body": "hello"}, pytest.fail)
    assert blocked.value.reason_codes == ("run_chain_secret_then_external",)


def test_the_export_that_reaches_500_after_an_enumeration_is_held(config):
    with Guard.load(config).run() as run:
        run.call("customer_enumeration", {}, list)
        run.call("customer_export", {"record_count": 499}, dict)
        with pytest.raises(ApprovalRequired):
            run.call("customer_export", {"record_count": 1}, pytest.fail)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_six_processes_make_exactly_88_payments(config, method):
    if method == "fork":  # with a guard open in the parent
        guard = Guard.load(config)
        assert guard.run(agent="payments", run_id="batch").facts()["tools"] == {}
    with multiprocessing.get_context(method).Pool(6) as pool:
        assert sum(pool.starmap(pay_elsewhere, [(config, worker, 30) for worker in range(6)])) == 88


def test_fifty_threads_make_exactly_88_payments(config):
    with Guard.load(config).run() as run, ThreadPoolExecutor(50) as pool:
        assert sum(pool.map(lambda n: pay(run, invoice=n), range(200))) == 88


def test_pinned_rules_keep_the_articles_timing(tmp_path):
    policy = json.loads(shared("data", "reference", "policy.json").read_text())
    for rule in policy["rules"]:
        rule["interceptionPoint"] = "policy_gate"
    (tmp_path / "policy.json").write_text(json.dumps(policy))
    shutil.copyfile(shared("data", "reference", "runlatch.yaml"), tmp_path / "runlatch.yaml")
    guard = Guard.load(tmp_path / "runlatch.yaml")
    run = guard.run(run_id="article")
    for number, amount in enumerate([480, 340] + [380] * 10):
        payee = ("bene-2201", "bene-2207", "bene-2213")[number % 3]
        run.call("payment_submit", {"beneficiary_id": payee, "amount": amount}, dict)

    with pytest.raises(ApprovalRequired) as held:
        run.checkpoint("release")
    with pytest.raises(ApprovalRequired) as paused:
        run.call("summarize", {}, pytest.fail)
    assert paused.value.request_id == held.value.request_id
    records = [link.record for link in guard.engine.query(ShowRun(run="article")).links]
    record = next(each for each in records if getattr(each, "gate", "") == "policy_gate")
    assert [record.evaluated[path] for path in record.matches[0].fields] == [12, 4620, 480]

    answer(guard, held.value.request_id)
    run.call("secret_read", {}, dict)
    run.call("external_send", {}, dict)
    expected = json.loads(shared("data", "reference", "run-facts.json").read_text())
    assert run.facts()["tools"] == expected["tools"]
    with pytest.raises(Blocked):
        run.checkpoint("again")
    with pytest.raises(Blocked, match="has ended"):
        run.call("summarize", {}, pytest.fail)
