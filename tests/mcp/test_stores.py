"""Idle runs and pins go through the protocol, so they hold on PostgreSQL, behind a server and in a bundle."""

import re
from concurrent.futures import ThreadPoolExecutor

from tests.mcp.rigs import Bench, codes_of, decision_of
from tests.postgres import database
from tests.server.serving import serving
from tests.support import answer, make_guard, runlatch

CONFIG = """
tools:
  pay: {retry: safe, metadata: {run_fact_key: pay}}
rules:
  - {id: once, when: run.tools.pay.calls > 1, decision: block, reason: Once., reason_codes: [once]}
"""
PAY = {"name": "pay", "description": "Pays.", "inputSchema": {"maximum": 1.5}}
CHANGED = {**PAY, "description": "Pays more."}


def play(guard, approve):
    assert Bench(guard).list_tools(PAY) == [PAY]
    bench = Bench(guard)
    assert bench.list_tools(CHANGED) == [PAY]
    approve(decision_of(bench.call("pay")[0])["request"])
    assert bench.list_tools(CHANGED) == [CHANGED]
    with ThreadPoolExecutor(4) as pool:
        codes = pool.map(lambda _: codes_of(Bench(guard).call("pay")[0]), range(4))
    assert sorted(codes) == [[], ["once"], ["once"], ["once"]]


def test_on_postgresql(tmp_path):
    with make_guard(tmp_path, f"store: {database()}\n{CONFIG}") as guard:
        play(guard, lambda request: answer(guard, request))


def test_behind_a_server_each_token_is_an_agent(tmp_path):
    with serving(tmp_path, CONFIG) as server, server.guard("one") as one, server.guard("two") as two:
        play(one, lambda request: runlatch("approve", request, "--as", "alice", cwd=tmp_path))
        again = {**PAY, "description": "Pays all."}
        assert Bench(two).list_tools(again) == [CHANGED]  # which a reviewer approved
        assert Bench(two).call("pay")[1] is not None


def test_the_review_of_a_definition_verifies_offline(tmp_path):
    with make_guard(tmp_path, CONFIG) as guard:
        play(guard, lambda request: answer(guard, request))
    run = re.search(r"definitions_\w+", runlatch("runs", cwd=tmp_path).stdout)[0]
    assert re.search("held +the definition of pay", runlatch("show", run, cwd=tmp_path).stdout)
    (tmp_path / "public").write_text(runlatch("evidence", "key", cwd=tmp_path).stdout)
    runlatch("evidence", "export", run, "-o", "run.zip", cwd=tmp_path)
    assert runlatch("evidence", "verify", "run.zip", "--key", "public", cwd=tmp_path).returncode == 0
