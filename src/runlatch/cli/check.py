"""`runlatch check`: validates a configuration and says what it enforces."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from runlatch.cli.options import config_option, config_path, json_option
from runlatch.cli.output import Styled, paragraph, print_json, print_table, say
from runlatch.core.errors import ConfigError
from runlatch.core.text import printable

if TYPE_CHECKING:
    from runlatch.config.settings import Config
    from runlatch.core.rulebook import Rulebook

Row = dict[str, Any]

_TONES = {"allow": "good", "warn": "note", "require_approval": "hold", "block": "stop"}
_MOST_NAMES = 8


@click.command()
@config_option
@json_option
@click.option(
    "--against",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Compare the declarations with the tool schemas in this file.",
)
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def check(as_json: bool, against: Path | None, command: tuple[str, ...]) -> None:
    """Validate the configuration, and show where each rule fires.

    With --against, or an MCP server's COMMAND, also compare the declarations with the real tools.
    Exits with 2 on a fault, and with 1 where the tools have drifted.
    """
    from runlatch.config.load import load_config

    if len(command) == 1 and command[0].endswith((".yaml", ".yml", ".json")):
        raise click.UsageError(f"To check that file, write: runlatch check --config {printable(command[0])}")
    try:
        config = load_config(config_path())
    except ConfigError as error:
        if not as_json:
            raise
        print_json({"kind": "fault", "message": fault} for fault in error.faults)
        sys.exit(2)

    drift = _drift(config.rulebook, against, command)
    rows = [*_rules(config.rulebook), *_tools(config.rulebook)]
    rows += [{"kind": "note", "message": note} for note in _notes(config)]
    rows += [{"kind": "drift", "message": message} for message in drift]
    if as_json:
        print_json(rows)
    else:
        _show(config, rows, bool(against or command))
    sys.exit(1 if drift else 0)


def _drift(rulebook: "Rulebook", against: Path | None, command: tuple[str, ...]) -> list[str]:
    if not against and not command:
        return []
    from runlatch.drafting.drift import drift
    from runlatch.drafting.schemas import read_schemas, schemas_of

    schemas = [*read_schemas(against)] if against else []
    if command:
        from runlatch.integrations.mcp.listing import list_tools

        schemas += schemas_of(list_tools(list(command)))
    return drift(rulebook, schemas)


def _rules(rulebook: "Rulebook") -> Iterator[Row]:
    from runlatch.core.program import Program

    policies = {rule.id: policy for policy in rulebook.policies for rule in policy.rules}
    for rule, gates in Program(rulebook).firing():
        yield {
            "kind": "rule",
            "id": rule.id,
            "policy": policies[rule.id].id,
            "decision": rule.decision,
            "approvers": rule.approvers,
            "shadow": rulebook.shadow or policies[rule.id].shadow or rule.shadow,
            "gates": gates,
            "owasp": rule.owasp,
        }


def _tools(rulebook: "Rulebook") -> Iterator[Row]:
    from runlatch.core.ledger import ALWAYS_DECLARED, BOUNDARIES

    optional = [name for name in BOUNDARIES if name not in ALWAYS_DECLARED]
    for name, tool in rulebook.tools.items():
        undeclared = optional if tool.ledger is None else []
        yield {"kind": "tool", "name": name, "effect": tool.effect, "undeclaredBoundaries": undeclared}


def _notes(config: "Config") -> Iterator[str]:
    from runlatch.core.logic import Compiler, flat

    rulebook = config.rulebook
    if rulebook.shadow:
        yield "`mode: shadow` is on: decisions are recorded, and only the kill switch stops a call."
    if not rulebook.tools:
        yield "No tool is declared, so every call is blocked."
    yield from config.notes
    compiler = Compiler(flat)
    for rule in (rule for policy in rulebook.policies for rule in policy.rules):
        compiler.compile(rule.when)
    for section, names in (("window", rulebook.windows), ("sequence", rulebook.sequences)):
        for name in names:
            if not any(path.startswith(f"context.{section}s.{name}.") for path in compiler.paths):
                yield f"No rule reads the {section} '{name}', so it stops nothing."
    yield from _label_notes(rulebook)


def _label_notes(rulebook: "Rulebook") -> Iterator[str]:
    """Labels are free text, so a misspelt one can only be pointed out."""
    from difflib import get_close_matches

    from runlatch.core.registry import Declared

    labels = {label for name, tool in rulebook.tools.items() for label in Declared(name, tool).labels}
    readers = repr(([rule.when for p in rulebook.policies for rule in p.rules], rulebook.sequences))
    read = {"external", *(label for label in labels if f"'{label}'" in readers or f".{label}." in readers)}
    if {"sensitive", "external"} <= labels and "sensitive" not in read:
        yield (
            "No rule reads the label 'sensitive', so a secret may go to any target that is vouched for. "
            "`runlatch init` drafts such rules when it is given all the tools together."
        )
    for label in sorted(labels - read):
        for nearest in get_close_matches(label.lower(), read, n=1, cutoff=0.8):
            yield f"No rule reads the label '{label}'. Did you mean '{nearest}'?"


def _show(config: "Config", rows: list[Row], compared: bool) -> None:
    from runlatch.sdk.describe import counted

    rulebook = config.rulebook
    rules, tools, notes, drift = (
        [r for r in rows if r["kind"] == k] for k in ("rule", "tool", "note", "drift")
    )
    for policy in rulebook.policies:
        scope = {"agents": policy.agents, "workflows": policy.workflows, "steps": policy.steps}
        traits = [f"only {kind} {_names(list(names))}" for kind, names in scope.items() if names]
        if policy.default_decision != "allow":
            traits.append(f"{policy.default_decision} where no rule matches")
        title = f"Rules of {policy.id}" if policy.status == "file" else f"Policy {policy.id} {policy.version}"
        say(Styled(title, "bold"), f" ({'; '.join(traits)})" if traits else "")
        for rule in rules:
            if rule["policy"] == policy.id:
                _show_rule(rule)
        say()
    if bare := [tool for tool in tools if tool["undeclaredBoundaries"]]:
        say(Styled("Ledger boundaries left undeclared (no `ledger:` block)", "bold"))
        print_table((), ((t["name"], t["effect"], ", ".join(t["undeclaredBoundaries"])) for t in bare), 2)
        say()
    for title, entries in (("Notes", notes), ("Drift from the real tools", drift)):
        if entries:
            say(Styled(title, "bold"))
            for entry in entries:
                paragraph(entry["message"], 2)
            say()
    where = f"tenant {rulebook.tenant}, environment {rulebook.environment}"
    counts = f"{counted(len(tools), 'tool')}, {counted(len(rules), 'rule')}"
    say(f"{config.files[0].name} is valid: {counts}; {where}.")
    if compared:
        say(f"{counted(len(drift), 'difference')} from the real tools.")


def _show_rule(rule: Row) -> None:
    group = f" by {rule['approvers']}" if rule["approvers"] else ""
    decision = Styled(rule["decision"], _TONES[rule["decision"]])
    say(f"  {rule['id']}: ", decision, group, " (shadow)" if rule["shadow"] else "")
    for gate, tools in rule["gates"].items():
        where = _names(tools) or ("each checkpoint" if gate == "policy_gate" else "")
        say(f"    {gate:11}  {where}".rstrip())


def _names(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")
