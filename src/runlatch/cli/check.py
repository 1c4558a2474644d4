"""`runlatch check`: validates a configuration and says what it enforces."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from runlatch.cli.options import config_option, config_path, json_option
from runlatch.core.errors import ConfigError
from runlatch.core.text import printable

if TYPE_CHECKING:
    from runlatch.config.settings import Config
    from runlatch.core.rulebook import Rulebook

Row = dict[str, Any]

_COLOURS = {"allow": "green", "warn": "cyan", "require_approval": "yellow", "block": "red"}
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
        for fault in error.faults:
            click.echo(json.dumps({"kind": "fault", "message": fault}))
        sys.exit(2)

    drift = _drift(config.rulebook, against, command)
    rows = [*_rules(config.rulebook), *_tools(config.rulebook)]
    rows += [{"kind": "note", "message": note} for note in _notes(config)]
    rows += [{"kind": "drift", "message": message} for message in drift]
    for line in map(json.dumps, rows) if as_json else _screen(config, rows, bool(against or command)):
        click.echo(line)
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
    for label in sorted(labels - read):
        for nearest in get_close_matches(label.lower(), read, n=1, cutoff=0.8):
            yield f"No rule reads the label '{label}'. Did you mean '{nearest}'?"


def _screen(config: "Config", rows: list[Row], compared: bool) -> Iterator[str]:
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
        yield _heading(f"{title} ({'; '.join(traits)})" if traits else title)
        for rule in rules:
            if rule["policy"] == policy.id:
                yield from _rule_lines(rule)
        yield ""
    if bare := [tool for tool in tools if tool["undeclaredBoundaries"]]:
        yield _heading("Ledger boundaries left undeclared (no `ledger:` block)")
        width = min(40, max(len(tool["name"]) for tool in bare))
        for tool in bare:
            boundaries = ", ".join(tool["undeclaredBoundaries"])
            yield printable(f"  {tool['name']:{width}}  {tool['effect']:5}  {boundaries}")
        yield ""
    for title, entries in (("Notes", notes), ("Drift from the real tools", drift)):
        if entries:
            yield from (_heading(title), *(f"  {printable(entry['message'])}" for entry in entries), "")
    counts = f"{_counted(tools, 'tool')}, {_counted(rules, 'rule')}"
    where = f"tenant {rulebook.tenant}, environment {rulebook.environment}"
    yield printable(f"{config.files[0].name} is valid: {counts}; {where}.")
    if compared:
        yield f"{_counted(drift, 'difference')} from the real tools."


def _rule_lines(rule: Row) -> Iterator[str]:
    decision = click.style(rule["decision"], fg=_COLOURS[rule["decision"]])
    group = f" by {printable(rule['approvers'])}" if rule["approvers"] else ""
    yield f"  {printable(rule['id'])}: {decision}{group}{' (shadow)' if rule['shadow'] else ''}"
    for gate, tools in rule["gates"].items():
        where = _names(tools) or ("each checkpoint" if gate == "policy_gate" else "")
        yield printable(f"    {gate:11}  {where}".rstrip())


def _heading(text: str) -> str:
    return click.style(printable(text), bold=True)


def _names(names: list[str]) -> str:
    rest = len(names) - _MOST_NAMES
    return ", ".join(names[:_MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


def _counted(items: list[Row], noun: str) -> str:
    return f"{len(items)} {noun}{'' if len(items) == 1 else 's'}"
