import json

import pytest
from click.testing import CliRunner

from runlatch import Refused
from runlatch.cli.main import main
from tests.support import make_guard

CONFIG = """
    approvers: {finance: [alice], security: [bob]}
    tools:
      fetch: {effect: read}
      peek: {effect: read, trusted: true}
      probe: {}
      send: {labels: [external], targets: [to]}
      pay:
        secrets: [pin]
        arguments: [country]
        metadata: {run_fact_numeric_keys: [amount]}
    chains:
      - {template: budget, id: cap, tool: pay, field: amount, max_total: 100, approvers: finance}
    rules:
      - id: abroad
        when: default(action.arguments.country, "home") != "home"
        decision: require_approval
        approvers: security
      - {id: trial, when: action.arguments.amount > 50, decision: block, mode: shadow}
      - {id: no-probes, when: action.tool == "probe", decision: block}
      - {id: peeking, when: action.tool == "peek", decision: warn, reason: It peeked.}
    triggers:
      - {id: prober, rule: no-probes, count: 3, then: suspend}
"""


class Desk:
    """An operator's terminal, and agents on the same store."""

    def __init__(self, folder):
        self.folder, self.guard = folder, make_guard(folder, CONFIG)

    def __call__(self, *arguments, status=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    def rows(self, *arguments):
        return [json.loads(line) for line in self(*arguments, "--json").splitlines()]

    def call(self, tool, run="r1", agent="payer", result="done", **arguments):
        """The tool's result, or the refusal."""
        try:
            return self.guard.run(agent=agent, run_id=run).call(tool, arguments, lambda **_: result)
        except Refused as refusal:
            return refusal


@pytest.fixture
def desk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RUNLATCH_CONFIG", raising=False)
    desk = Desk(tmp_path)
    yield desk
    desk.guard.close()
