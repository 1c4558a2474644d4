"""The paths that a rule may read. Any other is a fault, so that no typo can silence a rule."""

from collections.abc import Iterator
from typing import Any, Literal, get_args

from msgspec import Struct

from runlatch.core.bounds import RuleError
from runlatch.core.errors import suggestion
from runlatch.core.logic import split
from runlatch.core.registry import Declared
from runlatch.core.rulebook import Gate, Rulebook, millis
from runlatch.core.series import Series
from runlatch.core.tally import Measure

GATES: frozenset[Gate] = frozenset(get_args(Gate))
CALL_GATES: frozenset[Gate] = frozenset(("tool_call", "tool_result"))
OUTPUT_GATES: frozenset[Gate] = frozenset(("tool_result", "step_output"))
ARGUMENTS = "context.action.arguments"

_WHO = ("agent", "principal", "environment", "step")
_ACTION = ("tool", "effect", "labels", "provenance", "flows")


class Path(Struct, frozen=True):
    """Where a path's value comes from, and at which gates it has one."""

    source: Literal["who", "action", "argument", "destination", "content", "tally", "sequence"]
    gates: frozenset[Gate] = GATES
    name: str = ""
    steps: tuple[str, ...] = ()
    subject: str = ""
    measure: Measure = "calls"
    series: Series | None = None


class Paths:
    """Every path that a rulebook makes readable."""

    def __init__(self, rulebook: Rulebook, tools: dict[str, Declared]) -> None:
        self._tools = tools
        self.labels = {label for tool in tools.values() for label in tool.labels}
        self.arguments = {argument for tool in tools.values() for argument in tool.arguments}
        known = self._known = {f"context.{name}": Path("who", name=name) for name in _WHO}
        known |= {f"context.action.{name}": Path("action", CALL_GATES, name) for name in _ACTION}
        known["context.action.destination"] = Path("destination", CALL_GATES)
        known[ARGUMENTS] = Path("argument", CALL_GATES)
        for subject, measure, name in {fact for tool in tools.values() for fact in _facts(tool)}:
            tail = f"{subject}.{measure}.{name}" if name else f"{subject}.{measure}"
            known[f"context.run.{tail}"] = Path("tally", GATES, name, (), subject, measure)
            for title, window in rulebook.windows.items():
                if not subject.startswith("unreviewed."):
                    lists = (name,) if measure == "argValues" else ()
                    series = Series(
                        per=window.per, period=millis(window.period), subject=subject, lists=lists
                    )
                    path = Path("tally", _gates(series), name, (), subject, measure, series)
                    known[f"context.windows.{title}.{tail}"] = path
        for title, sequence in rulebook.sequences.items():
            period = millis(sequence.within) if sequence.within else None
            series = Series(per=sequence.per or "run", period=period, steps=sequence.steps)
            known[f"context.sequences.{title}.matched"] = Path("sequence", _gates(series), series=series)
        self._words = {
            "context.action.tool": set(tools),
            "context.action.effect": {"read", "write"},
            "context.action.provenance": {"trusted", "untrusted_external_content", "mixed"},
            "context.action.labels": self.labels,
            "context.action.flows": self.labels,
        }

    def find(self, path: str) -> Path:
        if path in self._known:
            return self._known[path]
        steps = tuple(path.split("."))
        if steps[:2] == ("context", "input"):
            return Path("content", frozenset(("input",)), steps=steps[2:])
        if steps[:2] == ("context", "output"):
            return Path("content", OUTPUT_GATES, steps=steps[2:])
        if path.startswith(f"{ARGUMENTS}."):
            self._check_argument(steps[3:])
            return Path("argument", CALL_GATES, steps[3], steps[3:])
        raise RuleError(f"it reads {path}, which nothing declares.{self._hint(path, steps)}")

    def _hint(self, path: str, steps: tuple[str, ...]) -> str:
        for name in steps:
            if (tool := self._tools.get(name)) is not None and tool.key is None:
                return f" Give {name} facts, such as `metadata: {{run_fact_key: {name}}}`."
        # Comparing with every path is slow, so keep those that share the most leading steps.
        nearby = [*self._known, "context.input", "context.output"]
        for count in range(1, len(steps)):
            start = ".".join(steps[:count]) + "."
            if not (nearer := [known for known in nearby if known.startswith(start)]):
                break
            nearby = nearer
        return suggestion(path, nearby)

    def _check_argument(self, steps: tuple[str, ...]) -> None:
        name = steps[0]
        if name not in self.arguments:
            hint = suggestion(name, self.arguments)
            raise RuleError(f"it reads the argument '{name}', which no tool lists under `arguments`.{hint}")
        schemas: list[Any] = [t.spec.arguments for t in self._tools.values() if name in t.arguments]
        for step in steps:
            fields = [schema.get("properties") if isinstance(schema, dict) else None for schema in schemas]
            if not all(isinstance(each, dict) and each for each in fields):
                return
            schemas = [each[step] for each in fields if each and step in each]
            if not schemas:
                hint = suggestion(step, {field for each in fields for field in each or ()})
                raise RuleError(f"the argument '{name}' has no field '{step}'.{hint}")

    def check_words(self, expression: Any) -> None:
        """Refuses a comparison with a tool, label or other word that can never occur."""
        name, operands = split(expression)
        if name in ("==", "===", "!=", "!==", "in"):
            for one, other in (operands, operands[::-1]):
                reader, path = split(one)
                known = self._words.get(path[0]) if reader == "var" and path else None
                if known is None or (name == "in" and one is operands[1] and not path[0].endswith("s")):
                    continue  # the second case looks for part of a name
                for word in other if type(other) is list else [other]:
                    if type(word) is str and word not in known:
                        raise RuleError(f"{path[0]} is never '{word}'.{suggestion(word, known)}")
        for operand in expression if type(expression) is list else operands:
            self.check_words(operand)


def _gates(series: Series) -> frozenset[Gate]:
    return CALL_GATES if series.per.startswith("argument.") else GATES


def _facts(tool: Declared) -> Iterator[tuple[str, Measure, str]]:
    for subject in tool.subjects:
        yield subject, "calls", ""
        if not subject.startswith("labels."):
            yield from ((subject, "argValues", name) for name in tool.lists)
            for name in tool.numbers:
                yield subject, "numericSums", name
                yield subject, "numericMaximums", name
