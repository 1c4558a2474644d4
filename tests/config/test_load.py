import json
import re
from pathlib import Path

import pytest
import yaml

from runlatch.config.load import load_config, parse_config
from runlatch.core.errors import ConfigError
from tests.support import shared

TOOLS = "tools: {pay: {metadata: {run_fact_numeric_keys: [amount]}}}\n"
LISTED = TOOLS + "policies: [p.json]\n"


def policy(limit=5, fact="calls", **keys):
    expression = {">": [{"var": f"context.run.tools.pay.{fact}"}, limit]}
    rule = {"ruleId": "cap", "when": {"expression": expression}, "then": {"decision": "block"}}
    return json.dumps({"policyId": "p", "version": "1.0", "rules": [rule], **keys}, indent=1)


def test_the_reference_configuration_loads_unchanged():
    config = load_config(shared("data", "reference", "runlatch.yaml"))
    [loaded] = config.rulebook.policies
    assert [rule.approvers for rule in loaded.rules] == [None, "security_reviewers", "payments_reviewers"]
    assert "draft" in config.notes[0]
    assert [path.name for path in config.files] == ["runlatch.yaml", "policy.json"]


@pytest.mark.parametrize(
    ("text", "store", "key"),
    [
        ("", "{}/.runlatch/runlatch.db", ".runlatch/runlatch.key"),
        ("store: data/a.sqlite", "{}/data/a.sqlite", "data/a.key"),
        ("key_file: k", "{}/.runlatch/runlatch.db", "k"),
        ("store: postgresql://db/x", "postgresql://db/x", ".runlatch/runlatch.key"),
        ("store: https://guard.example", "https://guard.example", None),
        ("store: ':memory:'", ":memory:", None),
    ],
)
def test_paths_start_at_the_file(tmp_path, text, store, key):
    config = parse_config(text, tmp_path)
    assert (config.store, config.key_file) == (store.format(tmp_path), key and tmp_path / key)


def test_the_environment_names_the_file_and_the_token(load, monkeypatch):
    monkeypatch.setenv("RUNLATCH_CONFIG", "other.yaml")
    monkeypatch.setenv("RUNLATCH_TOKEN", "t")
    config = load("tenant: a", other_yaml="tenant: b")
    assert (config.rulebook.tenant, config.token) == ("b", "t")


@pytest.mark.parametrize("path", ["absent.yaml", ".", "x" * 5000], ids=["absent", "folder", "long"])
def test_an_unreadable_path_is_a_fault(load, path):
    with pytest.raises(ConfigError, match=r"no such configuration|cannot be read"):
        load_config(path)


def test_faults_of_every_kind_come_in_one_pass(faults):
    found = faults(
        """
        tenent: acme
        policies: [p.json, polcy.json]
        tools:
          pay:
            metadata: {run_fact_numeric_keys: [amount]}
            signed: [amont]
        chains:
          - {template: budgit, tool: pay}
          - {template: budget, tool: pya, max_calls: 1}
        rules:
          - {id: a, when: "run.tools.pay.calls > 1", decision: deny}
          - id: b
            when: run.tools.pay.calls = 1
            decision: block
          - id: c
            when: run.tools.pay.calls > 1
            decision: require_approval
            approvers: nobody
        sequences:
          leak: {steps: [pay, paid]}
        triggers:
          - {id: t, rule: capp}
        """,
        p_json=policy(fact="numericSums.amonut"),
    )
    wanted = {
        "runlatch.yaml:1:": "'tenant'?",
        "runlatch.yaml:2:": "no file polcy.json",
        "runlatch.yaml:6:": "'amount'?",
        "runlatch.yaml:8:": "'budget'?",
        "runlatch.yaml:9:": "'pay'?",
        "runlatch.yaml:11:": "cannot be 'deny'",
        "runlatch.yaml:13:": "Write ==",
        "runlatch.yaml:18:": "no group 'nobody'",
        "runlatch.yaml:20:": "'pay'?",
        "runlatch.yaml:22:": "'cap'?",
        "p.json:7:": "numericSums.amount'?",
    }
    assert sorted(fault.split()[0] for fault in found) == sorted(wanted)
    assert [fault for fault in found if wanted[fault.split()[0]] not in fault] == []


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("- a", "must be a mapping"),
        ("store: mysql://u:hunter2@db/x", "'store' must be"),
        ("store: host=db dbname=x password=hunter2", "'store' must be"),
        ("store: /", "'store' must be"),
        ("approval_ttl: 2 days", "such as 90m"),
        ("approvers: {finance: }", "needs 1 or more entries"),
        ("approvers: {finance: 'alice, bob'}", "must be a list"),
        ("notify: [{slack: hunter2}]", "must start with https://"),
        ("notify: [{webhook: 'https://a.example/hunter2'}]", "needs a 'secret'"),
        ("notify: [{webhook: 'https://a.example', secret: hunter2xy}]", "must be whsec_"),
        ("tools: {t: {secrets: [pn], arguments: {properties: {pin: {}}}}}", "no argument 'pn'"),
        ("tools: {t: {targets: [a.c], arguments: {properties: {a: {properties: {b: {}}}}}}}", "no field 'c'"),
        ("tools: {t: {targets: ['to[0]']}}", "picks from a list"),
        ("tools: {t: {receipt: ['rows[].id']}}", "several values"),
        ("{tools: {t: {}}, rules: [{id: r, when: action.destination == 1, decision: block}]}", "`targets`"),
        (
            "{tools: {a: {}, b: {arguments: [x]}}, sequences: {s: {steps: [a, b], per: argument.x}}}",
            "unlike a",
        ),
        ("notify: [{events: [request]}]", "either 'slack' or 'webhook'"),
        ("notify: ['https://a.example/hunter2']", "must be a mapping"),
        ("environments: [staging, production]", "'prod' is not listed"),
        ("rules: [{id: a, when: , decision: block}]", "nothing is tested"),
        ("rules: [{id: a, when: '\"agent == 1\"', decision: block}]", "nothing is tested"),
        ("extends:", "'extends' is empty"),
        ("tenant: ${UNSET_NAME}", "UNSET_NAME is not set"),
        ("tenant: ${a b}", "write a variable as"),
        ('key_file: "a\\0"', "control character"),
        ("rules: [{id: a, when: {'>': [1, .nan]}, decision: block}]", "not finite"),
    ],
)
def test_a_bad_setting_names_its_cause_and_no_password(faults, text, cause):
    [fault] = faults(text)
    assert fault.startswith("runlatch.yaml:1: ") and cause in fault and "hunter2" not in fault


def test_variables_fill_text_and_numbers(load, monkeypatch):
    monkeypatch.setenv("N", "0.50")
    config = load(
        TOOLS
        + """token: ${N}
tenant: ${UNSET_NAME:-acme}
chains: [{template: budget, tool: pay, field: amount, max_total: "${N}", reason: "$${N}"}]
rules:
  - {id: a, when: "run.tools.pay.calls > ${N}", decision: block}
  - {id: b, when: {">": [{var: context.run.tools.pay.calls}, "${N}"]}, decision: block}"""
    )
    rules = config.rulebook.policies[0].rules
    assert (config.token, config.rulebook.tenant, rules[0].reason) == ("0.50", "acme", "${N}")
    assert [rule.when[">"][1] for rule in rules] == [0.5] * 3


@pytest.mark.parametrize("key", ["mode", "strict", "approval_ttl", "default_approvers", "extends", "tools"])
def test_no_fault_shows_an_expanded_value(faults, monkeypatch, key):
    monkeypatch.setenv("SECRET", "s3cr3t-value")
    [fault] = faults(f"{key}: ${{SECRET}}")
    assert "${SECRET}" in fault and "s3cr3t" not in fault


def test_default_approvers_are_a_group_or_people(load):
    assert load("approvers: {ops: [a]}\ndefault_approvers: ops").rulebook.default_approvers == "ops"
    rulebook = load("default_approvers: [a, b]").rulebook
    assert rulebook.approvers[rulebook.default_approvers] == ("a", "b")


def test_shadow_mode_is_set_at_each_level(load):
    rulebook = load(
        TOOLS
        + """mode: shadow
policies: [{path: p.json, mode: shadow}]
chains: [{template: budget, tool: pay, max_calls: 1, mode: shadow}]
rules: [{id: a, when: run.tools.pay.calls > 1, decision: block, mode: shadow}]""",
        p_json=policy(),
    ).rulebook
    listed, own = rulebook.policies
    assert [rulebook.shadow, listed.shadow, *(rule.shadow for rule in own.rules)] == [True] * 4
    enforced = load(LISTED).rulebook.policies[0]
    assert (enforced.shadow, enforced.hash) == (False, listed.hash)
    assert load(LISTED, p_json=policy(mode="shadow")).rulebook.policies[0].shadow


def test_a_policys_hash_follows_its_content_and_not_its_spelling(load):
    def digest(name, text):
        return load(TOOLS + f"policies: [p.{name}]", **{f"p_{name}": text}).rulebook.policies[0].hash

    respelt = yaml.safe_dump(json.loads(policy(5.0, defaultDecision="allow"))).replace("'1.0'", "1.0")
    assert digest("json", policy()) == digest("yaml", respelt)
    assert re.fullmatch("[0-9a-f]{64}", digest("json", policy()))
    assert len({digest("json", text) for text in (policy(), policy(6), policy(name="n"))}) == 3


def test_the_rulebook_does_not_depend_on_the_folder():
    text = TOOLS + "rules: [{id: a, when: run.tools.pay.calls > 1, decision: block}]"
    one, other = (parse_config(text, Path(f), f"{f}/runlatch.yaml").rulebook for f in ("/a", "/b"))
    assert one == other and (one.policies[0].id, one.policies[0].status) == ("runlatch", "file")


def test_a_policy_for_another_environment_must_be_expected(load, faults):
    staging = policy(scope={"environments": ["staging"], "agentIds": ["x"]})
    assert "environments: [staging, prod]" in faults(LISTED, p_json=staging)[0]
    config = load(LISTED + "environments: [staging, prod]")
    assert config.rulebook.policies == () and "not enforced" in config.notes[0]
    assert load(LISTED + "environment: staging").rulebook.policies[0].agents == ("x",)


@pytest.mark.parametrize(
    ("keys", "cause"), [({"status": "archived"}, "cannot be 'archived'"), ({"rules": []}, "has no rules")]
)
def test_listing_a_policy_is_never_a_no_op(faults, keys, cause):
    assert cause in faults(LISTED, p_json=policy(**keys))[0]


def test_two_policies_cannot_share_an_id(faults):
    [fault] = faults(TOOLS + "policies: [p.json, q.json]", p_json=policy(), q_json=policy(6))
    assert "the id 'p' is already listed" in fault


@pytest.mark.parametrize("name", ["p.json", "p.yaml"])
def test_a_rule_may_nest_64_operators_and_no_more(load, faults, name):
    def nested(depth):
        document = json.loads(policy())
        when = document["rules"][0]["when"]
        for _ in range(depth - 2):
            when["expression"] = {"!": [when["expression"]]}
        return {name.replace(".", "_"): json.dumps(document)}

    assert load(f"{TOOLS}policies: [{name}]", **nested(64)).rulebook.policies
    assert "more than 64 operators" in faults(f"{TOOLS}policies: [{name}]", **nested(65))[0]
