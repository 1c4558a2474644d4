"""Proposes trusted targets and budgets from runs that a person vouches for."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from runlatch.core.provenance.fields import leaves
from runlatch.core.provenance.probe import declaration_of
from runlatch.core.provenance.spelling import canonical, is_address, mailboxes, words_of
from runlatch.core.rulebook import Metadata, Tool
from runlatch.core.secrets import holds_secret
from runlatch.drafting.vocabulary import AMOUNTS

MAX_TARGETS = 200
HEADROOM = 2
LEAST_CALLS = 5

_MAX_COUNTED = 20_000
_ACCOUNT = re.compile(rb"[a-z]{2}\d\d[a-z\d]{10,30}|\+\d{7,15}")
_PLAIN = re.compile(rb"[\w.@+:/~-]{1,200}")  # no wildcard, and no query, which may hold a token


class Habits:
    """What vouched runs did with drafted tools."""

    def __init__(self, tools: Mapping[str, Tool]) -> None:
        self._tools = tools
        self._targets: Counter[str] = Counter()
        self._run: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._most: defaultdict[tuple[str, str], float] = defaultdict(float)  # by tool and field; "" is calls
        self._not_amounts: set[tuple[str, str]] = set()

    def see_call(self, name: str, arguments: Mapping[str, Any]) -> None:
        tool = self._tools[name]
        for path, value in leaves(dict(arguments)):
            if declaration_of(path, tool.targets) and not declaration_of(path, tool.secrets):
                self._targets.update(filter(None, map(_pattern, mailboxes(value))))
        if len(self._targets) > _MAX_COUNTED:
            self._targets = Counter(dict(self._targets.most_common(_MAX_COUNTED // 2)))
        if tool.effect == "write" and (tool.targets or tool.asked_by):
            self._run[name, ""] += 1
            for field, amount in arguments.items():
                if amount is not None and field.isidentifier() and AMOUNTS & {*words_of(field)[-1:]}:
                    if type(amount) in (int, float) and 0 <= amount < 1e15:
                        self._run[name, field] += amount
                    else:
                        self._not_amounts.add((name, field))

    def end_run(self) -> None:
        for key, total in self._run.items():
            self._most[key] = max(self._most[key], total)
        self._run.clear()

    def trusted_targets(self) -> list[str]:
        """Exact addresses only: a whole site or mail domain may have strangers on it."""
        return sorted(target for target, _ in self._targets.most_common(MAX_TARGETS))

    def budgets(self) -> list[dict[str, Any]]:
        """An entry of `chains` for each write that has targets or weight."""
        budgets = []
        for name in sorted(name for name, field in self._most if not field):
            calls = max(LEAST_CALLS, int(self._most[name, ""]) * HEADROOM)
            budget = {"template": "budget", "id": f"budget-{name}", "tool": name, "max_calls": calls}
            if field := self._amount_of(name):
                budget |= {"field": field, "max_total": math.ceil(self._most[name, field] * HEADROOM)}
            budgets.append(budget)
        return budgets

    def tools(self) -> dict[str, Tool]:
        """The declarations, with the tallies that the budgets read."""
        tools = dict(self._tools)
        for budget in self.budgets():
            name, amounts = budget["tool"], (budget["field"],) if "field" in budget else ()
            metadata = Metadata(run_fact_key=re.sub(r"\W", "_", name), run_fact_numeric_keys=amounts)
            tools[name] = replace(tools[name], metadata=metadata, optional=amounts)
        return tools

    def _amount_of(self, tool: str) -> str | None:
        sums = (key for key, most in self._most.items() if most and key not in self._not_amounts)
        return next((field for name, field in sums if name == tool and field), None)


def _pattern(target: bytes) -> str | None:
    """A name or a number is left out: `trusted_targets` serves every tool, and "7" could be anything."""
    plain = canonical(target)
    if not _PLAIN.fullmatch(plain) or holds_secret(target.decode()):
        return None
    if _ACCOUNT.fullmatch(plain):
        return plain.decode().upper()
    return plain.decode() if is_address(target) else None
