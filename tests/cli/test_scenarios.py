import textwrap

import pytest

from runlatch.scenarios.doors import PythonDoor, Told
from tests.conformance.suite import SCENARIOS, Case


def write(desk, steps):
    """The first step is on line 4."""
    text = "scenarios:\n  - name: one\n    steps:\n" + textwrap.indent(
        textwrap.dedent(steps).strip(), " " * 6
    )
    (desk.folder / "scenarios.yaml").write_text(text + "\n", encoding="utf-8")


def test_scenarios_leave_the_real_store_alone(desk):
    desk("kill", "--tool", "pay")
    write(desk, "- {call: pay, arguments: {amount: 200}, expect: require_approval}\n- kill: all")
    assert "1 passed, 0 failed" in desk("test")
    assert desk.rows("runs") == []
    assert len(desk.rows("kill", "--list")) == 1


def test_scenarios_need_no_server_and_notify_nobody(desk):
    (desk.folder / "remote").mkdir()
    (desk.folder / "remote/runlatch.yaml").write_text(
        "store: http://127.0.0.1:9\nnotify: [{slack: 'http://127.0.0.1:9'}]\ntools: {pay: {}}\n"
    )
    write(desk, "- call: pay")
    desk("test", "-c", "remote/runlatch.yaml")
    assert [path.name for path in (desk.folder / "remote").iterdir()] == ["runlatch.yaml"]


def test_a_failure_names_file_line_expected_and_actual(desk):
    write(desk, "- call: fetch\n- {call: pay, arguments: {amount: 45}, repeat: 5}")
    screen = desk("test", status=1)
    assert (
        "scenarios.yaml:5\n      expected: allow\n      actual:   require_approval, at call 3 of 5" in screen
    )
    assert "run.unreviewed.pay.numericSums.amount = 135" in screen
    assert '"passed":false,"file":"scenarios.yaml","line":5' in desk("test", "--json", status=1)


@pytest.mark.parametrize(
    ("step", "actual"),
    [
        ("{call: peek}", "warn"),
        ("{call: probe, expect: {decision: block, reason_codes: other}}", "no_probes"),
        ("{call: probe, expect: {decision: block, rules: cap}}", "no-probes"),
        ("{call: probe, expect: {decision: block, gate: tool_result}}", "tool_call"),
        ("{call: probe, expect: {decision: block, ran: true}}", "the tool does not run"),
        ("{call: fetch, result: pears, expect: {told: apples}}", "pears"),
        ("{call: fetch, expect: {shadow: block}}", "allow"),
        ("{call: prob, expect: block}", "prob is not declared. Did you mean 'probe'?"),
        ("{facts: {tools.pay.calls: 1}}", "0"),
        ("{facts: {tools.pey.calls: 0}}", "No tool declares this fact. Did you mean 'tools.pay.calls'?"),
        ("{approve: alice}", "The run run has made 0."),
        ("{finish: pay}", "none"),
        ("{reconcile: present}", "The run run has none."),
        ("{revive: agent}", "The agent agent is not suspended."),
        ("{status: paused}", "The run has not started."),
        ("{requests: [pending]}", "none"),
        ("{incidents: 1}", "0"),
    ],
)
def test_each_expectation_can_fail(desk, step, actual):
    write(desk, f"- {step}")
    assert f"actual:   {actual}\n" in desk("test", status=1)


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("{cal: pay}", "there is no step 'cal'. Did you mean 'call'?"),
        ("{call: pay, expects: block}", "Did you mean 'expect'?"),
        ("{call: pay, expect: blocked}", "Did you mean 'block'?"),
        ("{call: pay, approve: alice}", "both 'call' and 'approve'"),
        ("checkpoint", "a step is a mapping"),
        ("{kill: tool}", "go together"),
        ("{wait: soon}", "with a unit"),
        ("{call: pay, repeat: 1000000}", "300"),
        ("{call: }", "call"),
    ],
)
def test_a_malformed_step_is_bad_input_at_its_line(desk, step, cause):
    write(desk, f"- call: fetch\n- {step}")
    [fault] = desk("test", status=2).splitlines()
    assert fault.startswith("scenarios.yaml:5: ")
    assert cause in fault


def test_the_clock_stays_inside_the_calendar(desk):
    write(desk, "- wait: 36500d\n- {call: pay, arguments: {amount: 1}}")
    desk("test")
    write(desk, "- wait: 36500d\n- wait: 1s")
    assert "waits for more than" in desk("test", status=2)


def test_a_file_as_people_save_it(desk):
    text = "scenarios:\n  -\n  - name: café\n    steps:\n      -\n      - checkpoint:\n      - call: fetch\n"
    (desk.folder / "scenarios.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "ok    café" in desk("test")


def test_nothing_to_test_is_no_success(desk):
    assert "There is no scenarios.yaml" in desk("test", status=2)
    assert "no scenario in it" in desk("test", ".", status=2)
    assert "is a configuration" in desk("test", "runlatch.yaml", status=2)
    write(desk, "-")
    assert "no steps" in desk("test", status=2)
    write(desk, "- call: fetch")
    assert "1 passed" in desk("test", ".", "-k", "ONE")
    assert "No scenario has" in desk("test", "-k", "two", status=2)


def test_a_fault_in_a_configuration_in_place_has_the_scenario_files_line(desk):
    text = "config: |\n  tools:\n    pay: {efect: read}\nscenarios: [{name: a, steps: [{call: pay}]}]\n"
    (desk.folder / "scenarios.yaml").write_text(text)
    assert desk("test", status=2).startswith("scenarios.yaml:3: unknown key 'efect'")


class RunsAnyway(PythonDoor):
    def call(self, run, script):
        reply = super().call(run, script)
        script.runs = 1
        return reply


class HidesTheReason(PythonDoor):
    def call(self, run, script):
        return Told("no", super().call(run, script).refused)


class Unguarded(PythonDoor):
    def call(self, run, script):
        return Told(script.perform())


@pytest.mark.parametrize("door", [RunsAnyway, HidesTheReason, Unguarded])
def test_the_conformance_suite_fails_a_faulty_door(door, tmp_path):
    [scenario] = [each for each in SCENARIOS if each.name == "a prerequisite must come first"]
    with pytest.raises(pytest.fail.Exception, match="expected: "):
        Case(scenario, True).play(door, tmp_path)
