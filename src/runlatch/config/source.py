"""`runlatch.yaml` as users write it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, field

from runlatch.config.documents import Document, Place
from runlatch.config.expressions import checked_condition, compile_expression
from runlatch.config.policies import Mode, Name
from runlatch.config.settings import Channel
from runlatch.config.templates import Chain
from runlatch.core.errors import ConfigError, suggestion
from runlatch.core.rulebook import (
    Decision,
    Duration,
    Gate,
    Rule,
    SequenceSpec,
    Spec,
    Tool,
    Trigger,
    WindowSpec,
)

People = Annotated[tuple[Name, ...], Meta(min_length=1)]


class ShortRule(Spec, frozen=True, kw_only=True):
    """A rule whose `when` is an expression in the short form, or JSON Logic."""

    id: Name
    when: str | dict[str, Any]
    decision: Decision
    reason: str = ""
    reason_codes: tuple[str, ...] = ()
    approvers: str | None = None
    gate: Gate | None = None
    mode: Mode = "enforce"
    owasp: tuple[str, ...] = ()

    def rule(self) -> Rule:
        logic = compile_expression(self.when) if isinstance(self.when, str) else self.when
        return Rule(
            id=self.id,
            when=checked_condition(logic),
            decision=self.decision,
            reason=self.reason.strip(),
            reason_codes=self.reason_codes,
            approvers=self.approvers,
            gate=self.gate,
            shadow=self.mode == "shadow",
            owasp=self.owasp,
        )


class Listing(Spec, frozen=True, kw_only=True):
    """A policy file with a mode, so that a published policy can leave shadow mode unchanged."""

    path: Name
    mode: Mode = "enforce"


class ConfigFile(Spec, frozen=True, kw_only=True):
    """One tenant's Runlatch configuration. A key that is left out is inherited, or takes its default."""

    schema: str | None = field(default=None, name="$schema")
    extends: Name | None = None
    tenant: Name | None = None
    environment: Name | None = None
    environments: tuple[Name, ...] = ()
    mode: Mode | None = None
    strict: bool | None = None
    store: Name | None = None
    key_file: Name | None = None
    token: Name | None = None
    console_url: Name | None = None
    notify: tuple[Channel, ...] = ()
    approvers: dict[str, People] = field(default_factory=dict)
    default_approvers: Name | People | None = None
    approval_ttl: Duration | None = None
    trusted_targets: tuple[Name, ...] | None = None
    untrusted_calls: Decision | None = None
    tools: dict[str, Tool] = field(default_factory=dict)
    policies: tuple[Name | Listing, ...] = ()
    chains: tuple[Chain, ...] = ()
    rules: tuple[ShortRule, ...] = ()
    windows: dict[str, WindowSpec] = field(default_factory=dict)
    sequences: dict[str, SequenceSpec] = field(default_factory=dict)
    triggers: tuple[Trigger, ...] = ()


@dataclass(frozen=True)
class Layer:
    """One file of an `extends` chain."""

    file: ConfigFile
    document: Document
    path: Path  # as the user would type it

    def beside(self, path: str) -> Path:
        return self.path.parent / (Path.home() / path[2:] if path.startswith("~/") else path)

    def fault(self, place: Place, cause: str) -> str:
        return self.document.fault(place, cause)

    def existing(self, place: Place, name: str) -> Path:
        """The file that a value names. Raises ConfigError, at that value, where there is none."""
        path = self.beside(name)
        if not os.access(path, os.F_OK):
            nearby = [p.name for p in self.path.parent.glob("*") if p.suffix in (".json", ".yaml", ".yml")]
            hint = suggestion(path.name, nearby)
            raise ConfigError(self.fault(place, f"there is no file {path}.{hint}"))
        return path
