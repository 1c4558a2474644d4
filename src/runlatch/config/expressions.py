"""Compiles a rule's short form to JSON Logic. From the loosest binding to the tightest:

    or;  and;  not;  == != < <= > >= in matches (and `not in`, `not matches`);  + -;  * / %;  unary -

A value is a number, quoted text, true, false, null, a [list], a path, a (group) or a function call.
"""

import math
import re
from typing import Any, NamedTuple, NoReturn

from runlatch.core.errors import InputError, suggestion
from runlatch.core.values import MAX_DEPTH

_TOKEN = re.compile(
    r"""\s*+(?:
      (?P<number>[0-9](?:_?[0-9])*+(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)
    | (?P<name>\w++(?:-\w++)*+)
    | (?P<text>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')
    | (?P<symbol>[=!<>]=|&&|\|\||\S)
    | (?P<end>\Z))""",
    re.VERBOSE | re.DOTALL,
)
_SEGMENT = re.compile(r"\w++(?:-\w++)*+")
_NOT, _COMPARE, _SIGN = 3, 4, 7
_POWER = {
    "or": 1,
    "and": 2,
    **dict.fromkeys(("==", "!=", "<", "<=", ">", ">=", "in", "matches", "not"), _COMPARE),
    **dict.fromkeys("+-", 5),
    **dict.fromkeys("*/%", 6),
}
_CONSTANTS = {"true": True, "false": False, "null": None}
_FUNCTIONS = ("len", "default", "min", "max")
_ADVICE = {
    "=": "Write == to compare.",
    "&&": "Write 'and'.",
    "||": "Write 'or'.",
    "!": "Write 'not'.",
    ",": "Write a number without commas, such as 4000 or 4.5.",
    "contains": "Write 'x in y'.",
    **dict.fromkeys("\"'", "The quote is never closed. In YAML, ' #' starts a comment."),
    **dict.fromkeys("\u2018\u2019\u201c\u201d", "Write straight quotes."),
    **{word.upper(): f"Write '{word}'." for word in ("and", "or", "not", "in", "matches")},
}


class _Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


def compile_expression(source: str) -> Any:
    """Raises InputError, with the column, where the text is not an expression."""
    parser = _Parser(source)
    logic = parser.expression(0)
    if parser.token.kind != "end":
        parser.unexpected("an operator")
    return _checked(logic)


def checked_condition(logic: Any) -> Any:
    """A rule's whole condition. A constant other than `true` is a slip, and would silence the rule."""
    if logic is not True and not (isinstance(logic, dict) and logic):
        raise InputError("nothing is tested: it is empty or a constant. Write a comparison, or true.")
    return _checked(logic)


def _checked(logic: Any, depth: int = 0) -> Any:
    """JSON Logic within the nesting limit, with one spelling for each number, so that it hashes alike."""
    if isinstance(logic, dict):
        if depth >= MAX_DEPTH:
            raise InputError(f"more than {MAX_DEPTH} operators are nested.")
        return {key: _checked(value, depth + 1) for key, value in logic.items()}
    if isinstance(logic, list):
        return [_checked(item, depth) for item in logic]
    if isinstance(logic, float):
        if not math.isfinite(logic):
            raise InputError("a number is not finite.")
        return int(logic) if logic.is_integer() and abs(logic) < 2**53 else logic
    return logic


class _Parser:
    def __init__(self, source: str) -> None:
        self.source = source
        self.depth = 0
        self.token = self._scan(0)

    def expression(self, floor: int) -> Any:
        """Reads on while the operators bind more tightly than `floor`."""
        if self.depth > MAX_DEPTH:
            self._fail(f"nested more than {MAX_DEPTH} levels deep")
        self.depth += 1
        left, previous = self._operand(floor), ""
        while (power := _POWER.get(self.token.text, 0)) > floor:
            if power == _COMPARE:
                left, previous = self._comparisons(left), ""
                continue
            operator = self._advance().text
            right = self.expression(power)
            if operator == previous and operator in ("and", "or", "+", "*"):
                left[operator].append(right)
            else:
                left, previous = {operator: [left, right]}, operator
        self.depth -= 1
        return left

    def _comparisons(self, left: Any) -> Any:
        """One comparison, or a range such as `1 < x <= 5`."""
        first, operator, middle = self._comparison(left)
        if _POWER.get(self.token.text) != _COMPARE:
            return first
        if {operator[0], self.token.text[0]} in ({"<"}, {">"}) and not _is_computed(middle):
            return {"and": [first, self._comparison(middle)[0]]}
        self._fail("two comparisons meet", "Join them with 'and'.")

    def _comparison(self, left: Any) -> tuple[Any, str, Any]:
        negated = self._accept("not")
        if negated and self.token.text not in ("in", "matches"):
            self.unexpected("'in' or 'matches'")
        operator = self._advance().text
        if operator == "matches" and self.token.kind != "text":
            self.unexpected("a pattern in quotes")
        right = self.expression(_COMPARE)
        logic = {operator: [left, right]}
        return {"!": [logic]} if negated else logic, operator, right

    def _operand(self, floor: int) -> Any:
        token = self.token
        if floor <= _NOT and self._accept("not"):
            return {"!": [self.expression(_NOT)]}
        if self._accept("-"):
            value = self.expression(_SIGN)
            return -value if type(value) in (int, float) else {"-": [0, value]}
        if self._accept("("):
            value = self.expression(0)
            self._expect(")")
            return value
        if self._accept("["):
            return self._items("]")
        if token.kind == "number":
            digits = self._advance().text.replace("_", "")
            return int(digits) if digits.isdigit() and len(digits) < 19 else float(digits)
        if token.kind == "text":
            return _unquote(self._advance().text)
        if token.kind != "name" or token.text.lower() in _POWER:
            self.unexpected("a value")
        self._advance()
        if token.text.lower() in _CONSTANTS:
            return _CONSTANTS[token.text.lower()]
        return self._call(token) if self._accept("(") else self._path(token.text)

    def _items(self, closing: str) -> list[Any]:
        items = []
        while not self._accept(closing):
            items.append(self.expression(0))
            if not self._accept(","):
                self._expect(closing)
                break
        return items

    def _call(self, name: _Token) -> Any:
        if name.text not in _FUNCTIONS:
            self._fail(f"unknown function '{name.text}'", suggestion(name.text, _FUNCTIONS).strip(), name)
        match name.text, self._items(")"):
            case "len", [value]:
                return {"length": [value]}
            case "default", [{"var": str(path)}, value] if not isinstance(value, dict):
                return {"var": [path, value]}
            case "min" | "max", [_, _, *_] as values:
                return {name.text: values}
        usage = {"len": "len(value)", "default": "default(path, constant)"}.get(name.text)
        self._fail("wrong arguments", f"Write {usage or name.text + '(a, b)'}.", name)

    def _path(self, first: str) -> Any:
        segments = [] if first == "context" else [first]
        while self.token.text in (".", "["):
            opening = self.token
            # A name after a dot may start with a digit, which the scanner would take for a number.
            if opening.text == "." and (name := _SEGMENT.match(self.source, opening.end)):
                segments.append(name[0])
                self.token = self._scan(name.end())
                continue
            self._advance()
            if self.token.kind != "text" and not self.token.text.isdecimal():
                self.unexpected("a name" if opening.text == "." else "a quoted name or an index")
            segment = _unquote(self.token.text) if self.token.kind == "text" else self.token.text
            if "." in segment and segments[:1] in (["action"], ["input"], ["output"]):
                self._fail("a field whose name holds a dot cannot be read")
            segments.append(segment)
            self._advance()
            if opening.text == "[":
                self._expect("]")
        return {"var": ".".join(["context", *segments])}

    def _scan(self, position: int) -> _Token:
        match = _TOKEN.match(self.source, position)
        assert match and match.lastgroup  # any character is at least a symbol
        return _Token(match.lastgroup, match[match.lastgroup], match.start(match.lastgroup), match.end())

    def _advance(self) -> _Token:
        token, self.token = self.token, self._scan(self.token.end)
        return token

    def _accept(self, text: str) -> bool:
        return self.token.text == text and bool(self._advance())

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            self.unexpected(f"'{text}'")

    def unexpected(self, wanted: str) -> NoReturn:
        found = "the end" if self.token.kind == "end" else f"'{self.token.text[:40]}'"
        self._fail(f"expected {wanted} but found {found}", _ADVICE.get(self.token.text, ""))

    def _fail(self, cause: str, advice: str = "", at: _Token | None = None) -> NoReturn:
        raise InputError(f"{cause} at character {(at or self.token).start + 1}. {advice}".strip())


def _is_computed(logic: Any) -> bool:
    """A range repeats its middle, so ranges inside ranges would double in size at each level."""
    return isinstance(logic, list) or (isinstance(logic, dict) and "var" not in logic)


def _unquote(token: str) -> str:
    """A backslash escapes only the enclosing quote, so that patterns read as they do elsewhere."""
    return re.sub(r"\\.", lambda pair: token[0] if pair[0][1] == token[0] else pair[0], token[1:-1])
