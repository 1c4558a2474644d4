import json
import re

import jsonschema
import pytest
import yaml

from runlatch.config.schemas import schemas
from tests.support import ROOT, shared


def validator(name):
    schema = json.loads((ROOT / "schemas" / f"{name}.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def test_the_published_schemas_are_current():
    published = {path.name: json.loads(path.read_text()) for path in (ROOT / "schemas").glob("*.json")}
    for name, text in schemas().items():
        assert published[name] == json.loads(text), "Run: python -m runlatch.config.schemas schemas"


@pytest.mark.parametrize(
    ("schema", "file"), [("runlatch", "runlatch.yaml"), ("policy-version", "policy.json")]
)
def test_the_reference_files_fit(schema, file):
    validator(schema).validate(yaml.safe_load(shared("data", "reference", file).read_text()))


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ("chains: [{template: budget, tool: pay, max_calls: '${N}'}]", True),
        ("chains: [{template: budget, tool: pay, max_calls: many}]", False),
        ("tools: {pay: {efect: read}}", False),
    ],
)
def test_the_schema_tells_right_from_wrong(text, fits):
    assert validator("runlatch").is_valid(yaml.safe_load(text)) is fits


def test_the_manual_names_every_key():
    manual = "".join((ROOT / "docs" / page).read_text() for page in ("configuration.md", "rules.md"))
    kinds = validator("runlatch").schema["$defs"].values()
    keys = {key for kind in kinds for key in kind["properties"]} - {"$schema"}
    assert sorted(key for key in keys if not re.search(rf"[`{{ ]{key}[`:]", manual)) == []
