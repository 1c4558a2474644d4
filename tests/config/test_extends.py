import json

import pytest

BASE = """
tenant: acme
environment: prod
store: shared.db
strict: false
approval_ttl: 1h
approvers: {ops: [a, b], all: [a, b, c]}
default_approvers: ops
trusted_targets: ["*@acme.example", "*@b.example"]
tools:
  read: {effect: read, labels: [sensitive]}
  screen: {effect: read, trusted: true, labels: [screening], metadata: {run_fact_key: screened}}
  send: {labels: [external]}
  pay:
    targets: [to]
    retry: idempotent
    asked_by: [pay]
    metadata: {run_fact_numeric_keys: [amount]}
    facts: {eur: {path: amount, where: {currency: EUR}}}
    ledger: {max_changes: 5}
windows: {daily: {period: 24h}}
sequences: {leak: {steps: [sensitive, external]}}
chains:
  - {template: secret_then_external}
  - {template: required_before, tool: pay, requires: [screen, screening]}
"""
EXTENDS = "extends: base.yaml\n"


@pytest.mark.parametrize(
    "change",
    [
        "tenant: other",
        "environment: dev",
        "store: mine.db",
        "mode: shadow",
        "approval_ttl: 2h",
        "untrusted_calls: warn",
        "approvers: {ops: [a, c]}",
        "default_approvers: all",
        "default_approvers: [c]",
        "trusted_targets: ['*']",
        "windows: {daily: {period: 1h}}",
        "sequences: {leak: {steps: [sensitive, external], within: 1s}}",
        "tools: {pay: {effect: read}}",
        "tools: {read: {trusted: true}}",
        "tools: {read: {trusted: {argument: p, matches: x}}}",
        "tools: {pay: {retry: safe}}",
        "tools: {send: {shares_links: true}}",
        "tools: {pay: {asked_by: [pay, the]}}",
        "tools: {pay: {signed: [amount]}}",
        "tools: {pay: {optional: [amount]}}",
        "tools: {pay: {definite_errors: [Exception]}}",
        "tools: {pay: {identity: [to]}}",
        "tools: {pay: {deadline: 1ms}}",
        "tools: {pay: {idempotent_for: 9w}}",
        "tools: {pay: {metadata: {run_fact_key: other}}}",
        "tools: {pay: {facts: {eur: {path: fee}}}}",
        "tools: {pay: {ledger: {max_changes: 6}}}",
        "tools: {send: {targets: [subject]}}",
        "tools: {noop: {metadata: {run_fact_key: screened}}}",
        "tools: {read: {labels: [screening]}}",
        "tools: {refund: {metadata: {run_fact_key: pay, run_fact_numeric_keys: [amount]}, signed: [amount]}}",
    ],
)
def test_a_file_cannot_loosen_its_baseline(faults, change):
    [fault] = faults(EXTENDS + change, base_yaml=BASE)
    assert fault.startswith("runlatch.yaml:2: ") and "only add and tighten" in fault


def test_a_named_fact_cannot_replace_a_numeric_key(faults):
    [fault] = faults(EXTENDS + "tools: {pay: {facts: {amount: {path: fee}}}}", base_yaml=BASE)
    assert fault.startswith("runlatch.yaml:2: 'amount' is a fact in `metadata` already")


def test_the_environment_that_an_inherited_rule_reads_is_the_baselines_to_offer(load, faults):
    base = "rules: [{id: cap, when: environment == 'prod', decision: block}]\n"
    assert "switch off the rule cap" in faults(EXTENDS + "environment: dev", base_yaml=base)[0]
    offered = load(EXTENDS + "environment: dev", base_yaml=base + "environments: [dev, prod]")
    assert offered.rulebook.environment == "dev"


def test_trusted_targets_are_open_only_where_the_baseline_is_silent(load, faults):
    mine = EXTENDS + "trusted_targets: [a]"
    assert load(mine, base_yaml="{}").rulebook.trusted_targets == ("a",)
    for base in ("trusted_targets: []", "untrusted_calls: block", "tools: {t: {untrusted_calls: block}}"):
        assert "'trusted_targets' could loosen" in faults(mine, base_yaml=base)[0]


def test_strict_cannot_be_switched_off(faults):
    assert "'strict' could loosen" in faults(EXTENDS + "strict: false", base_yaml="strict: true")[0]


def test_a_file_adds_and_tightens(load):
    config = load(
        EXTENDS
        + """approval_ttl: 5m
untrusted_calls: block
approvers: {ops: [a], team: [z]}
trusted_targets: ["*@acme.example"]
tools:
  post: {labels: [external]}
  screen: {trusted: false}
  read: {labels: [pii]}
  pay: {targets: [bank], retry: reconcile, metadata: {run_fact_numeric_keys: [fee]}, ledger: {max_changes: 1}}
chains: [{template: secret_then_external, secret: pii}]""",
        base_yaml=BASE,
    )
    rulebook, tools = config.rulebook, config.rulebook.tools
    assert (rulebook.tenant, rulebook.approval_ttl, rulebook.untrusted_calls) == ("acme", "5m", "block")
    assert rulebook.approvers == {"ops": ("a",), "all": ("a", "b", "c"), "team": ("z",)}
    assert (tools["read"].effect, tools["read"].labels) == ("read", ("sensitive", "pii"))
    assert (tools["pay"].targets, tools["pay"].ledger.max_changes) == (("to", "bank"), 1)
    assert tools["pay"].metadata.run_fact_numeric_keys == ("amount", "fee")
    assert tools["screen"].trusted is False
    assert [policy.id for policy in rulebook.policies] == ["base", "runlatch"]
    assert rulebook.policies[1].rules[0].id == "run-tool-chain-secret-then-external-2"


def test_repeating_the_baselines_declarations_changes_nothing(load):
    repeated = load(EXTENDS + BASE.split("chains:")[0], base_yaml=BASE).rulebook
    assert repeated == load(EXTENDS).rulebook


def test_a_baseline_may_leave_tools_and_groups_to_the_file_that_extends_it(load):
    base = "chains: [{template: required_before, tool: pay, requires: screening, approvers: team}]"
    mine = "approvers: {team: [a]}\ntools: {pay: {}, screen: {labels: [screening]}}"
    assert len(load(EXTENDS + mine, base_yaml=base).rulebook.policies[0].rules) == 1


def allow_list(**keys):
    small = {"<": [{"var": "context.action.arguments.amount"}, 10]}
    rule = {"ruleId": "small", "when": {"expression": small}, "then": {"decision": "allow"}}
    return json.dumps({"policyId": "p", "version": "1", "defaultDecision": "block", "rules": [rule], **keys})


ALLOW_LIST = "policies: [p.json]\ntools: {pay: {arguments: [amount]}, wipe: {}}\n"


def test_an_added_allow_stays_outside_the_baselines_policy(load):
    mine = "rules: [{id: mine, when: action.tool == 'wipe', decision: allow}]"
    theirs, own = load(EXTENDS + mine, base_yaml=ALLOW_LIST, p_json=allow_list()).rulebook.policies
    assert (theirs.default_decision, [rule.id for rule in theirs.rules]) == ("block", ["small"])
    assert [rule.id for rule in own.rules] == ["mine"]


def test_a_new_argument_cannot_bring_a_tool_under_an_inherited_allow(faults):
    mine = "tools: {wipe: {arguments: [amount]}}"
    assert "'arguments.amount'" in faults(EXTENDS + mine, base_yaml=ALLOW_LIST, p_json=allow_list())[0]


def test_an_inherited_policy_cannot_be_shadowed_or_scoped_away(load, faults):
    files = {"base_yaml": ALLOW_LIST, "p_json": allow_list(scope={"environments": ["prod"]})}
    [policy] = load(EXTENDS + "policies: [{path: p.json, mode: shadow}]", **files).rulebook.policies
    assert not policy.shadow
    assert faults(EXTENDS + "environment: dev\nenvironments: [dev, prod]")[0].startswith(
        "base.yaml:1: policy"
    )


def test_a_baselines_paths_start_at_the_baseline(load, tmp_path):
    (tmp_path / "org").mkdir()
    (tmp_path / "org" / "base.yaml").write_text("store: s.db")
    assert load("extends: org/base.yaml").store == str(tmp_path / "org" / "s.db")


def test_a_fault_names_the_file_that_holds_it(faults):
    base = "tools: {pay: {}}\ntriggers: [{id: a, rule: suspended}]\nsequences: {s: {steps: [pay, x]}}"
    found = faults(EXTENDS + "triggers:\n  - {id: b, rule: nothing}", base_yaml=base)
    assert sorted(fault.split()[0] for fault in found) == ["base.yaml:3:", "runlatch.yaml:3:"]


def test_a_cycle_is_a_fault(faults):
    [fault] = faults(EXTENDS, base_yaml="extends: ./runlatch.yaml")
    assert fault == "base.yaml:1: 'extends' comes back round to runlatch.yaml."
