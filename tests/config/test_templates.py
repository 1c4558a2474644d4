import json
from pathlib import Path

import jsonschema
import pytest

from runlatch.config.load import parse_config
from runlatch.config.templates import build_dangerous_tool_chain_rules
from runlatch.core.errors import ConfigError
from runlatch.core.logic import Compiler, flat
from runlatch.core.program import Program
from tests.support import ROOT, shared

TOOLS = """
windows: {daily: {period: 24h}}
tools:
  vault: {effect: read, labels: [sensitive], metadata: {run_fact_key: secret}}
  screen: {effect: read, metadata: {}}
  send: {labels: [external]}
  pay: {labels: [money], metadata: {run_fact_numeric_keys: [amount]}}
  refund: {labels: [money], metadata: {run_fact_numeric_keys: [amount]}}
  cat: {labels: [{label: dotfile, argument: path, matches: env}], metadata: {}}
"""


def rulebook(*chains):
    return parse_config(
        f"{TOOLS}chains: [{', '.join(f'{{template: {c}}}' for c in chains)}]", Path()
    ).rulebook


def articles_rules():
    return build_dangerous_tool_chain_rules(
        secret_then_external={"secret": "secret_read", "external": "external_send"},
        enumeration_then_export={
            "enumeration": "customer_enumeration",
            "export": "customer_export",
            "field": "record_count",
            "min_records": 500,
            "approvers": "security_reviewers",
        },
        repeated_low_value={
            "tool": "payment_submit",
            "field": "amount",
            "min_calls": 10,
            "min_total": 4000,
            "max_each": 500,
            "approvers": "payments_reviewers",
        },
    )


def test_the_builder_regenerates_the_articles_rules():
    def substance(rule):
        then = {key: value for key, value in rule["then"].items() if key != "reason"}
        return json.dumps([rule["ruleId"], rule["when"], then, rule["execution"], rule["evidence"]])

    printed = json.loads(shared("data", "reference", "policy.json").read_text())["rules"]
    assert [*map(substance, articles_rules())] == [*map(substance, printed)]


def test_the_builders_rules_fit_the_published_schema():
    schema = json.loads((ROOT / "schemas" / "policy-version.schema.json").read_text())
    jsonschema.validate({"policyId": "p", "version": "1", "rules": articles_rules()}, schema)


def test_the_builder_refuses_an_unknown_key():
    with pytest.raises(ConfigError, match=r"secret_then_external: .*secrets"):
        build_dangerous_tool_chain_rules(secret_then_external={"secrets": "a"})


SUM, MAX = "numericSums.amount", "numericMaximums.amount"


# Each case: the chain, the tools that it can stop, facts that just match, and changes that each undo that.
@pytest.mark.parametrize(
    ("chain", "tools", "facts", "misses"),
    [
        (
            "secret_then_external, secret: vault",
            ["vault", "send"],
            {"run.tools.secret.calls": 1, "run.labels.external.calls": 1},
            {"run.tools.secret.calls": 0, "run.labels.external.calls": 0},
        ),
        (
            "capability_then_use, capability: dotfile, use: [pay, refund]",
            ["pay", "refund", "cat"],
            {"run.labels.dotfile.calls": 1, "run.tools.refund.calls": 1},
            {"run.labels.dotfile.calls": 0, "run.tools.refund.calls": 0},
        ),
        (
            "enumeration_then_export, enumeration: screen, export: money, field: amount, min_records: 500",
            ["screen", "pay", "refund"],
            {"run.tools.screen.calls": 1, f"run.tools.pay.{SUM}": 250, f"run.tools.refund.{SUM}": 250},
            {"run.tools.screen.calls": 0, f"run.tools.pay.{SUM}": 249},
        ),
        (
            "repeated_low_value, tool: pay, field: amount, min_calls: 3, min_total: 90, max_each: 30",
            ["pay"],
            {"run.tools.pay.calls": 3, f"run.tools.pay.{SUM}": 90, f"run.tools.pay.{MAX}": 30},
            {"run.tools.pay.calls": 2, f"run.tools.pay.{SUM}": 89, f"run.tools.pay.{MAX}": 31},
        ),
        (
            "required_before, tool: pay, requires: [screen, vault]",
            ["pay"],
            {"action.tool": "pay", "run.tools.screen.calls": 1},
            {"action.tool": "refund", "run.tools.secret.calls": 1},
        ),
        (
            "budget, tool: pay, field: amount, max_total: 100, max_calls: 5",
            ["pay"],
            {f"run.unreviewed.pay.{SUM}": 101, "run.unreviewed.pay.calls": 5},
            {f"run.unreviewed.pay.{SUM}": 100},
        ),
        (
            "budget, tool: [money, pay], max_calls: 5, window: daily",
            ["pay", "refund"],
            {"windows.daily.tools.pay.calls": 3, "windows.daily.tools.refund.calls": 3},
            {"windows.daily.tools.pay.calls": 2},
        ),
    ],
)
def test_a_template_matches_from_its_threshold(chain, tools, facts, misses):
    [(rule, gates)] = Program(rulebook(chain)).firing()
    compiler = Compiler(flat)
    test = compiler.compile(rule.when)

    def matches(values):
        return test({path: values.get(path.removeprefix("context."), 0) for path in compiler.paths}, None)

    assert gates["tool_call"] == tools and rule.owasp
    assert matches(facts)
    assert [path for path, value in misses.items() if matches(facts | {path: value})] == []


def test_the_same_template_twice_gets_distinct_ids():
    budget = "budget, tool: pay, max_calls: 1"
    rules = rulebook(budget, budget, budget + ", id: mine").policies[0].rules
    assert [rule.id for rule in rules] == ["run-tool-chain-budget", "run-tool-chain-budget-2", "mine"]


@pytest.mark.parametrize(
    ("chain", "cause"),
    [
        ("budget, tool: pay", "needs 'max_calls'"),
        ("budget, tool: pay, max_total: 1, max_calls: 1", "'field' with 'max_total'"),
        ("budget, tool: send, max_calls: 1", "run_fact_key: send"),
        ("budget, tool: pay, field: amonut, max_total: 1", "Did you mean 'amount'?"),
        ("budget, tool: dotfile, max_calls: 1", "only some calls of 'cat'"),
        ("budget, tool: pay, max_calls: 1, window: dayly", "windows.daily"),
        ("budget, tool: pay, field: amount, max_total: 4,000", "unknown key '000'"),
        ("budget, tool: pay, field: amount, max_total: .inf", "finite"),
        ("required_before, tool: pay", "needs the key 'requires'"),
        ("required_before, tool: pay, requires: money", "counts as its own prerequisite"),
    ],
)
def test_a_template_that_could_not_work_is_a_fault(chain, cause):
    with pytest.raises(ConfigError) as raised:
        rulebook(chain)
    assert cause in str(raised.value)
