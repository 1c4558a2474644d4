"""Compares declarations with the schemas that tools have now."""

from collections.abc import Iterable, Iterator

from runlatch.core.errors import suggestion
from runlatch.core.registry import Declared, root
from runlatch.core.rulebook import Rulebook, Tool
from runlatch.drafting.schemas import ToolSchema
from runlatch.drafting.tools import draft_tool


def drift(rulebook: Rulebook, schemas: Iterable[ToolSchema]) -> list[str]:
    """One sentence for each difference. A declared tool that is absent may belong to another server."""
    findings = []
    for schema in schemas:
        if (tool := rulebook.tools.get(schema.name)) is None:
            findings.append(f"{schema.name}: is not declared, so its calls are blocked.")
        else:
            findings += [f"{schema.name}: {finding}" for finding in _differences(tool, schema)]
    return findings


def _differences(tool: Tool, schema: ToolSchema) -> Iterator[str]:
    resolved = Declared(schema.name, tool)
    listed, declared = resolved.listed, resolved.named - {tool.idempotency_argument}
    for name in sorted(declared - schema.arguments.keys()):
        yield f"the declared argument '{name}' is not in its schema.{suggestion(name, schema.arguments)}"

    draft = draft_tool(schema.name, schema.arguments)
    likely_targets = set(map(root, draft.targets))
    for name in schema.arguments:
        if name not in declared and name in likely_targets and (listed or tool.targets):
            yield f"the argument '{name}' is not declared, and looks like a target."
        elif name not in declared and listed:
            yield f"the argument '{name}' is not declared."

    for name in resolved.numbers:
        spec = schema.arguments.get(name)
        if isinstance(spec, dict) and spec.get("type") == "string" and name not in tool.decimal_strings:
            yield f"'{name}' is summed as a number, but its schema makes it a string."
    if tool.effect == "read" and schema.annotations.get("readOnlyHint") is False:
        yield "is declared as a read, but its server says that it writes."
