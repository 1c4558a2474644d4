"""Lays a file over the one that it extends. It can add and tighten, and never loosen.

Rules are not merged: each file's and each document's are a policy of their own, and the strongest
decision wins, so an added `allow` cannot undo a baseline's rule or its `defaultDecision`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from msgspec.structs import replace

from runlatch.config.documents import Place
from runlatch.config.source import ConfigFile, Layer
from runlatch.core.paths import ARGUMENTS
from runlatch.core.registry import Declared
from runlatch.core.rulebook import STRENGTH, Decision, LedgerSpec, Metadata, Rule, Rulebook, Tool, millis

_DEFAULTS = Rulebook()


def _subset(old: Any, new: Any) -> bool:
    return set(new) <= set(old or ())


def _ledger_tightens(old: LedgerSpec | None, new: LedgerSpec) -> bool:
    if old is None:
        return True
    for cap in ("max_changes", "max_records"):
        if None not in (before := getattr(old, cap), after := getattr(new, cap)) and after <= before:
            new = replace(new, **{cap: before})
    return new == old


# Whether a value may replace another. A key that is in no table can only be repeated.
_Test = Callable[[Any, Any], bool]
_SETTINGS: dict[str, _Test] = {
    "tenant": lambda old, _: old is None,
    "store": lambda old, _: old is None,
    "mode": lambda _, new: new == "enforce",
    "strict": lambda old, new: new or not old,
    "approval_ttl": lambda old, new: millis(new) <= millis(old or _DEFAULTS.approval_ttl),
    "untrusted_calls": lambda old, new: STRENGTH[new] >= STRENGTH[old or _DEFAULTS.untrusted_calls],
    **dict.fromkeys(("key_file", "token", "console_url"), lambda *_: True),
}
_TOOL_KEYS: dict[str, _Test] = {
    "effect": lambda _, new: new == "write",
    "trusted": lambda old, new: old is True or new is False,
    "retry": lambda _, new: new == "reconcile",
    "idempotent_for": lambda old, new: millis(new) <= millis(old),
    "asked_by": lambda old, new: not old or (bool(new) and _subset(old, new)),
    "shares_links": lambda _, new: not new,
    "ledger": _ledger_tightens,
    **dict.fromkeys(("signed", "optional", "decimal_strings", "definite_errors", "receipt"), _subset),
}
_ADDED_TO = ("labels", "targets", "titles", "outsider_fields", "secrets", "arguments")


def _union(old: tuple[Any, ...], new: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(old + new))


class Overlay:
    """`merged` is the baseline with one more file over it, less what `faults` refuses."""

    def __init__(self, base: ConfigFile, layer: Layer) -> None:
        self.base, self.layer = base, layer
        self.faults: list[str] = []
        file = layer.file
        groups = self._entries(("approvers",), base.approvers, file.approvers, _subset)
        # A baseline that says nothing of untrusted calls leaves it to each file whom to trust.
        is_open = not (base.untrusted_calls or any(tool.untrusted_calls for tool in base.tools.values()))
        tests = _SETTINGS | {
            "trusted_targets": lambda old, new: (old is None and is_open) or _subset(old, new),
            "environment": lambda old, new: old is None or new in base.environments,
            "default_approvers": lambda old, new: old is None or _subset(*_members(groups, old, new)),
        }
        settings = {
            key: self._tighter((key,), getattr(base, key), getattr(file, key), test)
            for key, test in tests.items()
            if getattr(file, key) is not None
        }
        self.merged = replace(
            base,
            **settings,
            environments=base.environments if base.environment else base.environments or file.environments,
            approvers=groups,
            tools=base.tools | {name: self._tool(name, tool) for name, tool in file.tools.items()},
            windows=self._entries(("windows",), base.windows, file.windows),
            sequences=self._entries(("sequences",), base.sequences, file.sequences),
            triggers=base.triggers + file.triggers,
            notify=_union(base.notify, file.notify),
        )

    def keep_environment(self, inherited: list[Rule], environment: str) -> None:
        """Refuses an environment that the baseline does not offer, where one of its rules reads that."""
        if environment in (self.base.environment or _DEFAULTS.environment, *self.base.environments):
            return
        for rule in inherited:
            if "context.environment" in _eased_by(rule.when, None):
                cause = f"the environment '{environment}' is not among the baseline's `environments`"
                return self._refuse(("environment",), f"{cause}, and could switch off the rule {rule.id} of")

    def keep_prerequisites(self, inherited: list[Rule]) -> None:
        """Refuses a new source for a fact where more of that fact lets a call past an inherited rule."""
        eased = {text for rule in inherited for text in _eased_by(rule.when, rule.decision != "allow")}
        for name, sequence in self.base.sequences.items():
            if f"context.sequences.{name}.matched" in eased:
                eased.update(sequence.steps)
        # A rule applies to the tools that declare its arguments, so a new argument extends an `allow`.
        allowed = {text for r in inherited if r.decision == "allow" for text in _eased_by(r.when, None)}
        eased = {text for text in eased if not text.startswith(ARGUMENTS)}
        eased |= {text for text in allowed if text.startswith(ARGUMENTS)}
        before = {name: _feeds(Declared(name, tool)) for name, tool in self.base.tools.items()}
        texts = ".".join(("", *eased, ""))
        guarded = {fact for feeds in before.values() for fact, _ in feeds if f".{fact}." in texts}
        for name in self.layer.file.tools:
            gained = _feeds(Declared(name, self.merged.tools[name])) - before.get(name, set())
            if fact := min({fact for fact, _ in gained} & guarded, default=None):
                self._refuse(
                    ("tools", name), f"{name} would feed '{fact}', which can let a call past a rule of"
                )

    def _tool(self, name: str, new: Tool) -> Tool:
        if (old := self.base.tools.get(name)) is None:
            self._check_new_tool(Declared(name, new))
            return new
        changes: dict[str, Any] = {}
        for key in Tool.__struct_fields__:
            place, before, after = ("tools", name, key), getattr(old, key), getattr(new, key)
            if not self.layer.document.has(place):
                continue
            if key == "targets" and after and not before and "external" in Declared(name, old).labels:
                # With no targets, nothing can vouch for an external write.
                self._refuse(place, "the first targets of an external tool would loosen")
            elif key in _ADDED_TO and isinstance(before, tuple) and isinstance(after, tuple):
                changes[key] = _union(before, after)
            elif key == "arguments" and not before:
                changes[key] = after
            elif key == "untrusted_calls":
                changes[key] = self._untrusted_calls(name, before, after)
            elif key == "facts":
                changes[key] = self._entries(place, before, after)
            elif key == "metadata":
                changes[key] = self._metadata(place, Declared(name, old).key, before or Metadata(), after)
            else:
                changes[key] = self._tighter(place, before, after, _TOOL_KEYS.get(key))
        return replace(old, **changes)

    def _check_new_tool(self, tool: Declared) -> None:
        if self.base.untrusted_calls:
            self._untrusted_calls(tool.name, None, tool.spec.untrusted_calls)
        others = (Declared(*entry) for entry in self.base.tools.items()) if tool.spec.signed else ()
        for other in others:
            if other.key == tool.key and (other.numbers.keys() & tool.spec.signed) - set(other.spec.signed):
                cause = f"a negative number of {tool.name} would lower the tally '{tool.key}' of"
                return self._refuse(("tools", tool.name, "signed"), cause)

    def _untrusted_calls(self, tool: str, old: Decision | None, new: Decision | None) -> Decision | None:
        floor = STRENGTH[old or self.base.untrusted_calls or _DEFAULTS.untrusted_calls]
        kept: Decision | None = self._tighter(
            ("tools", tool, "untrusted_calls"),
            old,
            new,
            lambda *_: new is not None and STRENGTH[new] >= floor,
        )
        return kept

    def _metadata(self, place: Place, key: str | None, old: Metadata, new: Metadata) -> Metadata:
        if key and new.run_fact_key:
            self._tighter((*place, "run_fact_key"), key, new.run_fact_key, None)
        return Metadata(
            run_fact_key=old.run_fact_key if key else new.run_fact_key,
            run_fact_arg_keys=_union(old.run_fact_arg_keys, new.run_fact_arg_keys),
            run_fact_numeric_keys=_union(old.run_fact_numeric_keys, new.run_fact_numeric_keys),
        )

    def _entries(
        self, place: Place, old: dict[str, Any], new: dict[str, Any], test: _Test | None = None
    ) -> dict[str, Any]:
        return old | {
            name: self._tighter((*place, name), old.get(name, entry), entry, test)
            for name, entry in new.items()
        }

    def _tighter(self, place: Place, old: Any, new: Any, test: _Test | None) -> Any:
        if new == old or (test and test(old, new)):
            return new
        self._refuse(place, f"this change to '{'.'.join(map(str, place))}' could loosen")
        return old

    def _refuse(self, place: Place, cause: str) -> None:
        rest = f"{self.layer.file.extends}. A file that extends another can only add and tighten."
        self.faults.append(self.layer.fault(place, f"{cause} {rest}"))


def _members(groups: dict[str, Any], *named: str | tuple[str, ...]) -> list[tuple[str, ...]]:
    return [groups.get(who, (who,)) if isinstance(who, str) else who for who in named]


def _feeds(tool: Declared) -> set[tuple[str, object]]:
    """What a tool counts toward, as rules spell it, each with any condition on that."""
    names = [tool.name, *(f"arguments.{name}" for name in tool.arguments)]
    for tally in (f"tools.{tool.key}", f"unreviewed.{tool.key}") if tool.key else ():
        names += [tally, *(f"{tally}.argValues.{name}" for name in tool.lists)]
        names += [f"{tally}.{m}.{name}" for name in tool.numbers for m in ("numericSums", "numericMaximums")]
    labels = {(label if isinstance(label, str) else label.label, label) for label in tool.spec.labels}
    return {*labels, *((name, None) for name in names)}


def _eased_by(logic: Any, stricter: bool | None) -> Iterator[str]:
    """An expression's paths and names, less those where more can only make the rule stricter.

    `stricter` says whether a higher value of this part does that, and is None where it could go either way.
    """
    if isinstance(logic, list):
        for item in logic:
            yield from _eased_by(item, stricter)
    elif isinstance(logic, str) and not stricter:
        yield logic
    elif isinstance(logic, dict):
        opposite = None if stricter is None else not stricter
        for operator, operands in logic.items():
            if operator in ("var", "and", "or", "+", "max", "min", "in", "length", "!!"):
                yield from _eased_by(operands, stricter)
            elif operator == "!":
                yield from _eased_by(operands, opposite)
            elif operator in (">", ">=", "<", "<=") and isinstance(operands, list) and len(operands) == 2:
                greater, lesser = operands if operator[0] == ">" else reversed(operands)
                yield from _eased_by(greater, stricter)
                yield from _eased_by(lesser, opposite)
            else:
                yield from _eased_by(operands, None)
