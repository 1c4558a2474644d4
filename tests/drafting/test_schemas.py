import json

import pytest

from runlatch.core.errors import InputError
from runlatch.core.rulebook import Metadata, Rulebook, Tool
from runlatch.drafting.drift import drift
from runlatch.drafting.schemas import ToolSchema, read_schemas, schemas_of

SCHEMA = {"type": "object", "properties": {"to": {"type": "string"}}}
MCP = {"name": "send", "description": "Sends.", "inputSchema": SCHEMA}
FUNCTION = {"name": "send", "description": "Sends.", "parameters": SCHEMA}


@pytest.mark.parametrize(
    "document",
    [
        [MCP],
        MCP,
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [MCP]}},
        [{"type": "function", "function": FUNCTION}],
        {"tools": [{"type": "web_search"}, {"type": "function", **FUNCTION}]},
        [{"name": "send", "description": "Sends.", "input_schema": SCHEMA}],
    ],
)
def test_every_shape_gives_the_same_schema(tmp_path, document):
    path = tmp_path / "tools.json"
    path.write_text(json.dumps(document, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert read_schemas(path) == [ToolSchema("send", {"to": {"type": "string"}}, "Sends.")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"name": }]', "tools.json:2: is not JSON"),
        ('{"a": 1}', "holds no tool schemas"),
        (json.dumps([MCP, {"description": "x"}]), "tool 2 has no name"),
        (json.dumps([{"name": "x", "parameters": "y"}]), "tool 1 is not a JSON object"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(5),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    (tmp_path / "tools.json").write_text(text)
    with pytest.raises(InputError, match=message):
        read_schemas(tmp_path / "tools.json")


def test_references_are_followed_and_a_loop_ends():
    node = {"properties": {"email": {"type": "string"}, **{k: {"$ref": "#/$defs/Node"} for k in "abcdef"}}}
    schema = {"properties": {"guest": {"$ref": "#/$defs/Node"}}, "$defs": {"Node": node}}
    [tool] = schemas_of([{"name": "invite", "inputSchema": schema}])
    assert tool.arguments["guest"]["properties"]["email"] == {"type": "string"}


def test_drift_names_each_difference():
    pay = Tool(arguments=("memo",), targets=("payee",), metadata=Metadata(run_fact_numeric_keys=("amount",)))
    rulebook = Rulebook(tools={"pay": pay, "look": Tool(effect="read"), "elsewhere": Tool()})
    declared = {"memo": {}, "payee": {}, "amount": {"type": "number"}}
    assert drift(rulebook, [ToolSchema("pay", declared), ToolSchema("look", {"query": {}})]) == []

    changed = {"memo": {}, "payee_id": {}, "amount": {"type": "string"}, "date": {}}
    schemas = [
        ToolSchema("pay", changed),
        ToolSchema("look", annotations={"readOnlyHint": False}),
        ToolSchema("new"),
    ]
    assert drift(rulebook, schemas) == [
        "pay: the declared argument 'payee' is not in its schema. Did you mean 'payee_id'?",
        "pay: the argument 'payee_id' is not declared, and looks like a target.",
        "pay: the argument 'date' is not declared.",
        "pay: 'amount' is summed as a number, but its schema makes it a string.",
        "look: is declared as a read, but its server says that it writes.",
        "new: is not declared, so its calls are blocked.",
    ]
