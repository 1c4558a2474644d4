import contextlib
import json
from datetime import datetime
from typing import Annotated, Any, Literal

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Meta, Struct

from runlatch.config.documents import parse_document, read_document
from runlatch.config.nodes import MAX_BYTES
from runlatch.core.errors import ConfigError


class Step(Struct, forbid_unknown_fields=True, rename="camel"):
    tool_name: str
    times: Annotated[int, Meta(ge=1)] = 1
    expect: Literal["allow", "block"] = "allow"
    tags: tuple[str, ...] = ()
    strict: bool = False
    at: datetime | None = None
    result: Any = "none given"


def refusal(text, name="f.yaml", kind=Any):
    with pytest.raises(ConfigError) as raised:
        parse_document(text, name).convert(kind)
    return list(raised.value.faults)


def trees(texts):
    scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False)
    keys = texts.filter(lambda key: key != "<<")
    return st.recursive(scalars | texts, lambda c: st.lists(c) | st.dictionaries(keys, c), max_leaves=12)


@given(trees(st.text()), st.sampled_from([None, 2, "\t"]), st.booleans())
def test_json_reads_as_the_standard_library_reads_it(value, indent, escaped):
    assert parse_document(json.dumps(value, indent=indent, ensure_ascii=escaped), "f.json").value == value


@given(trees(st.text("ab é:#-\n'")), st.booleans())
def test_yaml_reads_back_what_another_library_wrote(value, flow):
    assert parse_document(yaml.safe_dump(value, default_flow_style=flow), "f.yaml").value == value


@given(st.text(" \n\t-:,[]{}&*!<|>?#'\"\\$ab1.\0é"), st.sampled_from(["f.yaml", "f.json"]))
def test_any_text_is_read_or_refused_with_its_line(text, name):
    try:
        parse_document(text, name, {}).convert(list[Step])
    except ConfigError as error:
        assert error.faults and all(fault.split(":")[1].isdigit() for fault in error.faults)


@given(trees(st.sampled_from(["toolName", "times", "tags", "at", "strict", "1", "yes", ""])))
def test_any_tree_converts_or_is_refused(value):
    with contextlib.suppress(ConfigError):
        assert isinstance(parse_document(json.dumps(value), "f.json").convert(Step), Step)


def test_every_fault_is_reported_with_its_line():
    text = "- toolname: a\n- toolName: b\n  times: 0\n  expect: Block\n- times: many\n  tags: a, b\n"
    assert refusal(text, kind=list[Step]) == [
        "f.yaml:1: unknown key 'toolname' in an entry of the file. Did you mean 'toolName'?",
        "f.yaml:3: 'times' must be at least 1, not '0'.",
        "f.yaml:4: 'expect' cannot be 'Block'. Did you mean 'block'?",
        "f.yaml:5: 'times' must be a whole number, not 'many'.",
        "f.yaml:5: an entry of the file needs the key 'toolName'.",
        "f.yaml:6: 'tags' must be a list, not 'a, b'.",
    ]


def test_a_fault_that_only_msgspec_sees_has_its_line():
    [fault] = refusal("- toolName: a\n- toolName: b\n  at: tomorrow\n", kind=list[Step])
    assert fault.startswith("f.yaml:3: Invalid RFC3339")


def test_the_type_settles_a_spelling():
    text = "toolName: 1.10\ntimes: '4_000'\ntags: one\nstrict: Yes\nexpect:\nresult: null\n"
    assert parse_document(text, "f").convert(Step) == Step("1.10", 4000, "allow", ("one",), True, None, None)


def test_words_dates_and_padded_numbers_stay_text():
    assert parse_document("[no, 2027-01-02, 007, 1e3, 12:30]", "f").value == [
        "no",
        "2027-01-02",
        "007",
        1000,
        "12:30",
    ]


def test_an_empty_list_entry_is_skipped():
    assert parse_document("- a\n-\n- b\n", "f").convert(list[str]) == ["a", "b"]


def test_a_merged_key_yields_to_the_mappings_own():
    assert parse_document("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}", "f").value["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("name", "text"), [("f.yaml", "a: 1\nb: 2\na: 3"), ("f.json", '{"a":1,\n"b":2,\n"a":3}')]
)
def test_a_key_given_twice_is_a_fault(name, text):
    assert refusal(text, name) == [f"{name}:3: the key 'a' is given twice; the first is on line 1."]


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOWER = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(200))
REFUSED = {
    "aliases": ("f.yaml", BOMB, "more than 1,000,000 values"),
    "long aliases": ("f.yaml", f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 200}]", "expands to more than 16 MiB"),
    "deep aliases": ("f.yaml", TOWER, "nested more than 150"),
    "own alias": ("f.yaml", "a: &a [*a]", "no anchor &a"),
    "deep yaml": ("f.yaml", "[" * 151 + "]" * 151, "nested more than 150"),
    "very deep yaml": ("f.yaml", "[" * 100_000, "nest"),
    "deep json": ("f.json", "[" * 100_000, "nested more than 150"),
    "large": ("f.yaml", "#" * (MAX_BYTES + 1), "larger than 16 MiB"),
    "tag": ("f.yaml", "a: !!python/name:os.getcwd", "tags are not supported"),
    "two documents": ("f.yaml", "a: 1\n---\nb: 2", "f.yaml:3: a second YAML document"),
    "tab": ("f.yaml", "a:\n\tb: 1", "Indent with spaces"),
    "bare variable": ("f.yaml", "a: {b: ${C}}", "put quotes around"),
    "comma": ("f.json", '{"a": 1,\n"b" 2}', "f.json:2: not valid JSON"),
    "nan": ("f.json", "[NaN]", "not a JSON number"),
    "surrogate": ("f.json", '"\\ud83d"', "half of a character"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_bad_text_is_refused_with_its_cause(case):
    name, text, cause = REFUSED[case]
    assert cause in refusal(text, name)[0]


def test_a_windows_file_reads_as_a_clean_one(tmp_path):
    (tmp_path / "f.yaml").write_bytes("\ufeffa: é\r\nb: |\r\n  x\r\n  y\r\n".encode())
    document = read_document(tmp_path / "f.yaml")
    assert (document.value, document.line(("b",))) == ({"a": "é", "b": "x\ny\n"}, 2)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_named_as_the_cause(tmp_path, encoding):
    (tmp_path / "f.yaml").write_text("a: é", encoding=encoding)
    with pytest.raises(ConfigError, match=r"f\.yaml:1: the file is not UTF-8"):
        read_document(tmp_path / "f.yaml")
