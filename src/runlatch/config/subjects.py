"""Turns the tools and labels that a template names into the paths of their facts."""

from collections.abc import Mapping
from typing import Any

from runlatch.core.errors import InputError, suggestion
from runlatch.core.registry import Declared
from runlatch.core.rulebook import Tool

Logic = dict[str, Any]
Names = str | tuple[str, ...]


class SubjectError(InputError):
    """A template names something that the declarations cannot supply."""


class Registry:
    """The declared tools. Without any, each name is taken as a fact key."""

    def __init__(self, tools: Mapping[str, Tool] | None) -> None:
        self.tools = None if tools is None else {name: Declared(name, tool) for name, tool in tools.items()}
        self.bearers: dict[str, list[str]] = {}
        for name, tool in (self.tools or {}).items():
            for label in tool.labels:
                self.bearers.setdefault(label, []).append(name)

    def counters(self, subject: Names) -> list[str]:
        """The path of each name's count of calls in the run."""
        return [
            f"context.run.labels.{name}.calls" if is_label else f"context.run.tools.{self._key(name)}.calls"
            for name, is_label in self._classify(subject)
        ]

    def is_called(self, subject: Names) -> list[Logic]:
        """For each name, a test of whether the proposed call is one of its calls."""
        return [
            {"in": [name, {"var": "context.action.labels"}]}
            if is_label
            else {"==": [{"var": "context.action.tool"}, name]}
            for name, is_label in self._classify(subject)
        ]

    def tallies(self, subject: Names, root: str, field: str | None) -> list[str]:
        """The path of each tally once. A label has no sums, so it stands for the tools that bear it."""
        keys = []
        for name, is_label in self._classify(subject):
            for tool in self.bearers[name] if is_label else [name]:
                if is_label and self.tools and name not in self.tools[tool].spec.labels:
                    raise SubjectError(
                        f"only some calls of '{tool}' bear the label '{name}', but its tally counts them "
                        "all. Name the tools instead."
                    )
                keys.append(self._key(tool, field))
        return [f"context.{root}.{key}" for key in dict.fromkeys(keys)]

    def refuse_overlap(self, subject: Names, counters: list[str]) -> None:
        """Facts include the proposed call, so a tool that feeds its own prerequisite would always pass."""
        for name, is_label in self._classify(subject) if self.tools else ():
            for tool in self.bearers[name] if is_label else [name]:
                if self.tools and any(
                    f"context.run.{s}.calls" in counters for s in self.tools[tool].subjects
                ):
                    raise SubjectError(f"a call of '{tool}' counts as its own prerequisite.")

    def _classify(self, subject: Names) -> list[tuple[str, bool]]:
        names = [subject] if isinstance(subject, str) else subject
        if self.tools is not None:
            for name in names:
                if name not in self.tools and name not in self.bearers:
                    hint = suggestion(name, [*self.tools, *self.bearers])
                    raise SubjectError(f"no tool or label is called '{name}'.{hint}")
                if name in self.tools and name in self.bearers:
                    raise SubjectError(f"'{name}' is both a tool and a label. Rename the label.")
        return [(name, name in self.bearers) for name in names]

    def _key(self, name: str, field: str | None = None) -> str:
        if self.tools is None:
            return name
        tool = self.tools[name]
        if tool.key is None:
            needed = f"run_fact_numeric_keys: [{field}]" if field else f"run_fact_key: {name}"
            raise SubjectError(f"the tool '{name}' keeps no tally. Give it `metadata: {{{needed}}}`.")
        # Checked for each tool: a tally that two tools share would hide the one that adds nothing to it.
        if field is not None and field not in tool.numbers:
            hint = suggestion(field, tool.numbers) or " List it under run_fact_numeric_keys."
            raise SubjectError(f"the tool '{name}' declares no numeric fact '{field}'.{hint}")
        return tool.key
