"""Two servers on one PostgreSQL database, under 32 clients."""

import itertools
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from runlatch import ApprovalRequired, Guard, Refused
from runlatch.core.errors import Denied
from runlatch.core.records import Actor
from runlatch.engine.operator.reviews import Answer, ShowRequest
from runlatch.sdk.remote import RemoteEngine
from tests.postgres import Postgres
from tests.server.mocks import losing_replies
from tests.server.serving import serving, until
from tests.support import runlatch

CLIENTS = 32
CONFIG = """
approvers: {finance: [alice, bob]}
tools:
  send: {trusted: true, metadata: {run_fact_key: send}}
  work: {trusted: true, metadata: {run_fact_key: work}}
  pay: {trusted: true, metadata: {run_fact_numeric_keys: [amount]}}
windows: {daily: {period: 24h, per: agent}}
rules:
  - {id: send-limit, when: run.tools.send.calls > 50, decision: block}
  - {id: daily-cap, when: windows.daily.tools.pay.numericSums.amount > 5000, decision: block}
  - {id: large, when: action.arguments.amount > 1000, decision: require_approval, approvers: finance}
"""
numbers = itertools.count()


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        first = stack.enter_context(serving(folder, f"{CONFIG}store: {postgres.database()}\n"))
        servers = [first, stack.enter_context(serving(folder))]
        yield SimpleNamespace(postgres=postgres, servers=servers, folder=folder)
        assert "deadlock" not in postgres.log()
        assert not [event for server in servers for event in server.events("internal_error")]


def guards(fleet, agent):
    token = fleet.servers[0].token(agent, "agent")
    return [Guard(fleet.servers[client % 2].remote(token)) for client in range(CLIENTS)]


def attempt(run, tool, ran, **arguments):
    try:
        run.call(tool, {"number": next(numbers), **arguments}, lambda **_: ran.append(run.id))
    except Refused as refusal:
        return refusal.verdict.causes[0].rule
    return "allow"


def together(work, items):
    barrier = threading.Barrier(len(items))
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(lambda item: (barrier.wait(), work(item))[1], items))


def test_a_run_limit_and_a_cap_across_runs_hold_exactly(fleet):
    sent, paid = [], []

    def client(guard):
        shared, own = guard.run(run_id="shared"), guard.run()
        return [
            each
            for _ in range(4)
            for each in (attempt(shared, "send", sent), attempt(own, "pay", paid, amount=62.5))
        ]

    outcomes = Counter(itertools.chain(*together(client, guards(fleet, "exact"))))
    assert (len(sent), len(paid)) == (50, 80)
    assert outcomes == {"allow": 130, "send-limit": 128 - 50, "daily-cap": 128 - 80}


def test_two_reviewers_at_once_give_one_answer_which_is_spent_once(fleet):
    reviewers = [
        server.remote(server.token(name, "reviewer"))
        for server, name in zip(fleet.servers, ("alice", "bob"), strict=True)
    ]

    def answer(pair):
        try:
            return pair[0].act(Answer(request=request, approved=pair[1]), Actor(name="ignored"))
        except Denied:
            return None

    def pay(guard):
        try:
            guard.run(run_id=run_id).call("pay", {"amount": 1001}, lambda amount: paid.append(amount))
        except Refused:
            return

    for turn, second_approves in enumerate((True, False, True, False)):
        agents, run_id, paid = guards(fleet, f"held-{turn}")[:8], f"held-{turn}", []
        with pytest.raises(ApprovalRequired) as held:
            agents[0].run(run_id=run_id).call("pay", {"amount": 1001}, pytest.fail)
        request = held.value.request_id
        [status] = filter(None, together(answer, list(zip(reviewers, (True, second_approves), strict=True))))
        assert len(reviewers[1].query(ShowRequest(request=request)).answers) == 1
        together(pay, agents)
        assert len(paid) == (status == "approved")


def test_a_reply_that_one_server_lost_is_given_by_the_other(fleet):
    with losing_replies(*fleet.servers) as url:
        run = Guard(RemoteEngine(url, fleet.servers[0].token("lossy", "agent"))).run()
        with pytest.raises(ApprovalRequired) as held:
            run.call("pay", {"amount": 2000}, pytest.fail)
        reviewer = RemoteEngine(url, fleet.servers[0].token("alice", "reviewer"))
        assert (
            reviewer.act(Answer(request=held.value.request_id, approved=True), Actor(name="x")) == "approved"
        )
        assert run.call("pay", {"amount": 2000}, lambda amount: "paid") == "paid"
        assert run.facts()["tools"]["pay"]["calls"] == 1


def test_calls_fail_closed_through_a_crash_and_resume_and_the_evidence_verifies(fleet, tmp_path):
    ran, stopping, latest = [], threading.Event(), {}

    def client(number, guard):
        run = guard.run(run_id=f"crash-{number}")
        while not stopping.wait(0.05):
            latest[number] = attempt(run, "work", ran)

    def every_client_gets(outcome, of=range(CLIENTS)):
        latest.clear()
        until(lambda: all(latest.get(number) == outcome for number in of))

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, *each) for each in enumerate(guards(fleet, "crash"))]
        try:
            every_client_gets("allow")
            fleet.postgres.kill()
            every_client_gets("store-unavailable")
            so_far = len(ran)
            every_client_gets("store-unavailable")
            assert len(ran) == so_far
            with fleet.servers[0].client() as probe:
                assert (probe.get("/healthz").status_code, probe.get("/readyz").status_code) == (200, 503)
            fleet.postgres.start()
            every_client_gets("allow")
            fleet.servers[0].kill()
            every_client_gets("store-unavailable", of=range(0, CLIENTS, 2))
            every_client_gets("allow", of=range(1, CLIENTS, 2))
            fleet.servers[0].start()
            every_client_gets("allow")
        finally:
            stopping.set()
    for each in clients:
        each.result()

    with fleet.servers[0].engine() as engine:
        admitted = dict(engine.tenant.store.query("SELECT id, calls FROM runs WHERE agent = 'crash'"))
    assert all(admitted[run] >= count for run, count in Counter(ran).items())  # nothing ran unrecorded
    (tmp_path / "key.txt").write_text(runlatch("evidence", "key", cwd=fleet.folder).stdout)
    exported = runlatch("evidence", "export", "--since", "1d", "-o", tmp_path / "all.zip", cwd=fleet.folder)
    assert exported.returncode == 0, exported.stderr
    verified = runlatch("evidence", "verify", "all.zip", "--key", "key.txt", cwd=tmp_path)
    assert verified.returncode == 0, verified.stderr
