import ast
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runlatch.config.expressions import compile_expression
from runlatch.core.errors import InputError
from runlatch.core.logic import Compiler, nested

A, B = {"var": "context.a"}, {"var": "context.b"}


@pytest.mark.parametrize(
    ("text", "logic"),
    [
        ("a > 4_000 and b <= 4.50 and a", {"and": [{">": [A, 4000]}, {"<=": [B, 4.5]}, A]}),
        ("not a == 1 or b", {"or": [{"!": [{"==": [A, 1]}]}, B]}),
        ("a not in ['x', -1, null,]", {"!": [{"in": [A, ["x", -1, None]]}]}),
        (r'a matches "\.env\b \"x\""', {"matches": [A, r'\.env\b "x"']}),
        ("1 < a <= 5", {"and": [{"<": [1, A]}, {"<=": [A, 5]}]}),
        ("len(a) > default(b, 0)", {">": [{"length": [A]}, {"var": ["context.b", 0]}]}),
        ("context.a - b", {"-": [A, B]}),
        ("run.tools.get-file.calls", {"var": "context.run.tools.get-file.calls"}),
        ("run.tools['fs.read é'].calls", {"var": "context.run.tools.fs.read é.calls"}),
        ('output."a b"[0].2fa.in', {"var": "context.output.a b.0.2fa.in"}),
    ],
)
def test_text_compiles_to_json_logic(text, logic):
    assert json.dumps(compile_expression(text)) == json.dumps(logic)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected a value but found the end"),
        ("a = 1", "at character 3. Write == to compare."),
        ("a > 4,000", "without commas"),
        ("a > 1 AND b", "Write 'and'."),
        ("a == 'x", "never closed"),
        ("a == \u201cx\u201d", "straight quotes"),
        ("a matches b", "a pattern in quotes"),
        ("lenn(a)", "Did you mean 'len'?"),
        ("default(1, 2)", "default(path, constant)"),
        ("a < b > 1", "Join them with 'and'"),
        ("a > 1e999", "not finite"),
        ("a > " + "9" * 5000, "not finite"),
        ("action.arguments['a.b']", "holds a dot"),
        ("(" * 5000, "nested more than 64"),
        ("not " * 5000 + "a", "nested more than 64"),
        ("a" + " - 1" * 5000, "more than 64 operators"),
    ],
    ids=lambda value: value[:20],
)
def test_a_mistake_is_explained(text, cause):
    with pytest.raises(InputError) as raised:
        compile_expression(text)
    assert cause in str(raised.value)


def test_a_long_flat_rule_is_not_deep():
    assert len(compile_expression(" or ".join(["a > 1"] * 2000))["or"]) == 2000


def combined(parts, operators):
    return st.builds("({} {} {})".format, parts, st.sampled_from(operators), parts)


NUMBERS = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(0, 9).map(str),
    lambda parts: combined(parts, "+-*") | parts.map("(-{})".format),
    max_leaves=5,
)
TESTS = st.recursive(
    combined(NUMBERS, ["<", "<=", ">", ">=", "==", "!="]) | NUMBERS.map("({} not in [1, 2])".format),
    lambda parts: combined(parts, ["and", "or"]) | parts.map("(not {})".format),
    max_leaves=5,
)


@given(TESTS | NUMBERS, st.integers(-9, 9), st.integers(-9, 9))
def test_precedence_is_pythons(text, a, b):
    text = ast.unparse(ast.parse(text))  # with the fewest parentheses
    result = Compiler(nested).compile(compile_expression(text))({"context": {"a": a, "b": b}}, None)
    assert Decimal(result) == eval(text, {"a": a, "b": b})


WORDS = "a b.c not in and or matches len default ( ) [ ] , . - + * / < == 1 2.5 'x' \" \\ é ² true"


@given(st.lists(st.sampled_from(WORDS.split())).map(" ".join) | st.text())
def test_any_text_compiles_or_is_refused(text):
    try:
        json.dumps(compile_expression(text), allow_nan=False)
    except InputError as error:
        assert "character" in str(error) or "finite" in str(error)
