import pytest

from runlatch import Blocked, current_operation
from runlatch.engine.operator.operations import ListUnsettled
from tests.support import make_guard

CONFIG = """
tools:
  pay: {definite_errors: [ValueError]}
rules:
  - {id: key, when: output matches "AKIA", decision: block}
"""


def test_an_errors_text_passes_the_result_gate_and_its_class_still_counts(tmp_path):
    with make_guard(tmp_path, CONFIG) as guard, guard.run() as run:
        with pytest.raises(Blocked):
            run.settle(run.admit("pay", {}), "Bad key AKIA1234", error=ValueError())
        assert guard.engine.query(ListUnsettled()) == []


def test_a_host_that_runs_the_tool_can_tell_it_its_operation(tmp_path):
    with make_guard(tmp_path, CONFIG) as guard, guard.run() as run:
        ticket = run.admit("pay", {})
        with ticket.running():
            assert current_operation() == ticket.operation is not None
        assert current_operation() is None
