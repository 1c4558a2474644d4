import json
import subprocess
import sys
import time

import pytest

from runlatch import ApprovalRequired, Blocked
from tests.support import runlatch

# Calls until it has been refused twenty times. Prints when the last call that ran was begun.
LOOP = """
import sys, time
from runlatch import Guard, Refused

run, ran, refusals = Guard.load().run(agent="looper", run_id=sys.argv[1]), [], 0
while refusals < 20 and len(ran) < 100_000:
    begun, tool = time.monotonic(), "pay" if len(ran) % 2 else "fetch"
    try:
        run.call(tool, {"amount": 0, "by": sys.argv[2]}, lambda **_: ran.append(begun))
    except Refused as refusal:
        refusals += "suspended" in refusal.reason_codes
    if len(ran) == 1:
        print("calling", flush=True)
print(ran[-1], len(ran), refusals)
"""
ONE_CALL = """
import sys
from runlatch import Guard, Refused

try:
    Guard.load().run(agent="scout", run_id=sys.argv[1]).call(sys.argv[2], {}, lambda: print("ran"))
except Refused as refusal:
    print(*refusal.reason_codes)
"""


def test_no_call_of_eight_processes_is_admitted_after_kill_returns(desk):
    commands = ([sys.executable, "-c", LOOP, f"run-{number % 4}", str(number)] for number in range(8))
    loopers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for command in commands]
    try:
        for looper in loopers:
            assert looper.stdout.readline() == "calling\n"
        desk("kill", "--agent", "looper")
        returned = time.monotonic()
        admitted = sum(row["calls"] for row in desk.rows("runs"))
        ends = [looper.communicate(timeout=120)[0].splitlines()[-1].split() for looper in loopers]
    finally:
        for looper in loopers:
            looper.kill()
            looper.wait()
    assert [refusals for _, _, refusals in ends] == ["20"] * 8
    assert max(float(begun) for begun, _, _ in ends) < returned
    assert sum(int(ran) for _, ran, _ in ends) == admitted == sum(row["calls"] for row in desk.rows("runs"))


def test_a_trigger_suspends_an_agent_across_runs_and_restarts(desk):
    def new_process(run, tool):
        return subprocess.check_output([sys.executable, "-c", ONE_CALL, run, tool], text=True).split()

    assert [new_process(f"run-{number}", "probe") for number in range(3)] == [["no_probes"]] * 3
    assert new_process("run-4", "fetch") == ["suspended"]
    suspension = json.loads(runlatch("kill", "--list", "--json").stdout)
    assert (suspension["target"], suspension["actor"]["name"]) == ("scout", "trigger prober")
    [incident] = desk.rows("incidents")
    desk("incidents", "resolve", incident["id"])
    assert "suspended  the agent scout" in desk("incidents")
    desk("revive", "--agent", "scout")
    assert new_process("run-4", "fetch") == ["ran"]


def test_kill_reports_what_it_voided_and_what_was_in_flight(desk):
    approved, pending = (desk.call("pay", amount=amount).request_id for amount in (200, 300))
    bystander = desk.call("pay", amount=200, run="r2", agent="other").request_id
    desk("approve", approved, "--as", "alice")
    run = desk.guard.run(agent="payer", run_id="r1")
    ticket = run.admit("pay", {"amount": 5})

    screen = desk("kill", "--run", "r1", "--as", "dana", "--reason", "Runaway loop")

    assert all(name in screen for name in (approved, pending, ticket.operation, "revive --run r1"))
    assert [row["id"] for row in desk.rows("requests")] == [bystander]
    with pytest.raises(Blocked, match="suspended by dana: Runaway loop") as refusal:
        run.settle(ticket, "paid")
    assert refusal.value.withheld
    assert "Nothing is suspended" in desk("revive", "--run", "r1")
    assert isinstance(desk.call("pay", amount=200), ApprovalRequired)


def test_reviving_everything_leaves_narrower_suspensions_and_says_so(desk):
    desk("kill", "--all")
    desk("kill", "--tool", "pay")
    assert "suspended  the tool pay" in desk("revive", "--all")
    assert desk.call("fetch") == "done"
    assert desk.call("pay", amount=1).reason_codes == ("suspended",)


@pytest.mark.parametrize(
    "scopes", [(), ("--all", "--run", "a"), ("--run", "a", "--run", "b"), ("--all", "--list")]
)
def test_kill_takes_exactly_one_scope(desk, scopes):
    assert "exactly one" in desk("kill", *scopes, status=2)
    assert desk.rows("kill", "--list") == []


def test_a_misspelt_name_is_pointed_out(desk):
    desk.call("fetch")
    assert "Check the spelling" in desk("kill", "--agent", "payr")
    assert "Did you mean 'pay'" in desk("kill", "--tool", "pey", status=2)
    assert "is not suspended" in desk("revive", "--agent", "payer", status=2)
    desk("kill", "--agent", "", status=2)


def test_a_warning_is_an_incident_until_resolved_and_again_when_it_recurs(desk):
    desk.call("peek")
    desk.call("peek")
    [incident] = desk.rows("incidents")
    assert (incident["kind"], incident["occurrences"], incident["run"]) == ("warning", 2, "r1")
    desk("incidents", "acknowledge", incident["id"], "--as", "dana", "-m", "Looking.")
    assert "acknowledged by dana: Looking." in desk("incidents")
    desk("incidents", "resolve", incident["id"], "--as", "dana")
    assert desk.rows("incidents") == []
    assert [row["status"] for row in desk.rows("incidents", "--all")] == ["resolved"]
    desk.call("peek")
    assert [row["status"] for row in desk.rows("incidents")] == ["open"]
    assert f"resolved     {incident['id']} by dana" in desk("show", "@tenant")
