import json
from decimal import Decimal

import pytest

from runlatch.core.bounds import MAYBE, RuleError, Span
from runlatch.core.logic import Compiler, nested
from runlatch.core.values import plain
from tests.support import shared

# The official cases that are refused on purpose: text where a number belongs, and computed paths.
REFUSED = [
    {">": ["2", 1]},
    {">=": ["2", 1]},
    {"<": ["1", 2]},
    {"<=": ["1", 2]},
    {"+": ["1", 1]},
    {"*": ["1", 1]},
    {"-": ["1", 1]},
    {"/": ["1", 1]},
    {"===": [0, {"+": "0"}]},
    {"if": [{"+": "0"}, "apple", "banana"]},
    {"if": [{"+": "1"}, "apple", "banana"]},
    {"var": [{"?:": [{"<": [{"var": "temp"}, 110]}, "pie.filling", "pie.eta"]}]},
    *[{"missing": {"merge": ["vin", {"if": [{"var": "financing"}, ["apr"], []]}]}}] * 2,
]


def evaluate(expression, data=None):
    return Compiler(nested).compile(expression)(data, None)


def test_the_official_cases_pass_or_are_listed_as_refused():
    cases = json.loads(shared("data", "jsonlogic", "tests.json").read_text())
    cases = [case for case in cases if not isinstance(case, str)]
    refused = []
    for expression, data, expected in cases:
        try:
            result = plain(evaluate(expression, plain(data)))
        except RuleError:
            refused.append(expression)
        else:
            assert repr(result) == repr(plain(expected)), expression
    assert len(cases) == 277
    assert refused == REFUSED


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ({">=": [{"+": [0.7, 0.1]}, 0.8]}, True),
        ({"==": [{"var": "text"}, 500]}, True),
        ({"===": [True, 1]}, False),
        ({">": [{"var": ["absent", 0]}, 5]}, False),
        ({">": [{"var": "span"}, 0]}, True),
        ({">": [{"var": "span"}, 2]}, MAYBE),
        ({"!": {">": [{"var": "span"}, 2]}}, MAYBE),
        ({">": [{"var": "span"}, 3]}, False),
        ({"*": [{"var": "span"}, -2]}, Span(-6, -2)),
        ({"in": [{"var": "mail"}, ["a@x"]]}, MAYBE),
        ({"!": {"matches": [{"var": "mail"}, "@x$"]}}, MAYBE),
        ({"matches": [{"var": "mail"}, "@"]}, True),
        ({"length": {"var": "mail"}}, 2),
    ],
)
def test_values(expression, expected):
    assert evaluate(expression, {"text": "500", "span": Span(1, 3), "mail": ["a@x", "b@y"]}) == expected


@pytest.mark.parametrize("value", [None, "500", True, [1], Decimal("NaN"), Decimal("Infinity")])
@pytest.mark.parametrize("operator", ["<", "<=", ">", ">="])
def test_an_ordering_of_what_is_no_number_raises(operator, value):
    with pytest.raises(RuleError):
        evaluate({operator: [{"var": "x"}, 100]}, plain({"x": value}))


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ({"var": {"cat": ["a", "b"]}}, "computed"),
        ({"now": []}, "clock"),
        ({"an": [1, 2]}, "Did you mean 'and'"),
        ({">": [1]}, "operand"),
        ({">": [1, 2], "<": [1, 2]}, "exactly one"),
        ({"matches": ["a", "("]}, "not valid RE2"),
    ],
)
def test_faults_show_when_it_compiles(expression, message):
    with pytest.raises(RuleError, match=message):
        Compiler(nested).compile(expression)
