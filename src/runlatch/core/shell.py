"""Splits a shell line into its simple commands, so that a pattern can tell a program from its text.

It reads the line as people and models write one. It expands nothing, so it is no sandbox.
"""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import dropwhile, pairwise

from runlatch.core.values import Unreadable

MAX_NESTING = 16
MAX_LINE = 1 << 20

Words = tuple[str, ...]

_TOKEN = re.compile(
    r"""(?P<gap>[ \t\r]+) | \\\r?\n | \\(?P<escaped>.) | '(?P<literal>[^']*)'? | (?P<quote>")
    | \$'(?P<ansi>(?:[^'\\]|\\.)*+)'? | (?P<definition>\([ \t]*+\))
    | (?P<nested>[$<>]?\(|`) | (?P<redirect><<<|<(?!<)|&?>>?[&|]?)
    | <<-?[ \t]*+(?P<delimiter>"[^"\n]*"|'[^'\n]*'|[^\s;&|<>()`]*) | (?P<end>[;&|\n)])
    | (?P<plain>[^\s\\'"$<>()`;&|]+|.)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTED = re.compile(r'\\\n|\\(?P<escaped>[$`"\\])|(?P<nested>\$\(|`)|(?P<plain>[^\\$`"]+|.)', re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*\+?=").match
_REDIRECT = re.compile(r"<<<|<|&?>>?[&|]?").fullmatch
is_shell = re.compile(r"(?:ba|z|da|k|fi)?sh|pwsh|powershell").fullmatch
_SCRIPT_OPTION = re.compile(r"-[a-z]*c[eiluvx]*|-[Cc]ommand").fullmatch
_KEYWORDS = frozenset(("if", "then", "elif", "else", "while", "until", "do", "!", "{"))
_WRAPPERS = re.compile(
    r"sudo|doas|env|nohup|time|timeout|nice|setsid|stdbuf|exec|command|builtin|watch|xargs|busybox"
    r"|npx|bunx|uvx|(?:uv|poetry|pipenv|pipx|pdm|hatch|conda) run|(?:npm|pnpm|bundle) exec"
).fullmatch


class _Found:
    """A wrapper repeats its command, so the total is limited too."""

    def __init__(self) -> None:
        self.commands: list[Words] = []
        self._size = 0

    def spend(self, words: Sequence[str]) -> None:
        self._size += len(words) + sum(map(len, words))
        if self._size > 2 * MAX_LINE:
            raise Unreadable("its wrapped commands are too long")

    def add(self, *words: str) -> None:
        self.spend(words)
        self.commands.append(words)


class _Reader:
    def __init__(self, text: str, found: _Found, depth: int) -> None:
        self._text, self._found, self._depth, self._at = text, found, depth, 0
        self._documents_end = True

    def script(self, closer: str = "") -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise Unreadable(f"its commands are nested more than {MAX_NESTING} deep")
        line: list[list[str]] = [[]]
        documents: list[tuple[str, list[str]]] = []
        word: list[str] = []
        cases = 0  # in an open `case`, a bracket ends a pattern
        while (token := _TOKEN.match(self._text, self._at)) is not None:
            self._at, kind, text = token.end(), token.lastgroup, token[0]
            if text == closer and (text != ")" or cases <= (word == ["esac"])):
                break
            if kind == "plain" and text[0] == "#" and not word:
                self._at = self._line_end()
            elif kind == "nested":
                self.script("`" if text == "`" else ")")
                word += ["$()"] if text != "(" else []
            elif kind == "quote":
                word.append(self.quoted('"'))
            elif kind in ("plain", "escaped", "literal"):
                word.append(token[kind])
            elif kind == "ansi":
                word.append(token[kind].replace("\\'", "'"))
            elif kind is not None:
                if not line[-1] or line[-1][-1] in _KEYWORDS:
                    cases += (word == ["case"]) - (word == ["esac"])
                line[-1] += ["".join(word)] if word else []
                word = []
                if kind == "redirect":
                    line[-1].append(text)
                elif kind == "delimiter":
                    documents.append((token[kind], line[-1]))
                elif text == "\n":
                    self._end_line(line, documents)
                    line, documents = [[]], []
                elif kind in ("end", "definition"):
                    line.append([])
        line[-1] += ["".join(word)] if word else []
        self._end_line(line, [])
        self._depth -= 1

    def quoted(self, closer: str) -> str:
        parts = []
        while (token := _QUOTED.match(self._text, self._at)) is not None:
            self._at = token.end()
            if token[0] == closer:
                break
            if token.lastgroup == "nested":
                self.script("`" if token[0] == "`" else ")")
                parts.append("$()")
            elif token.lastgroup is not None:
                parts.append(token[token.lastgroup])
        return "".join(parts)

    def _line_end(self) -> int:
        end = self._text.find("\n", self._at)
        return len(self._text) if end < 0 else end

    def _inner(self, text: str) -> "_Reader":
        return _Reader(text, self._found, self._depth)

    def _document(self, delimiter: str) -> str:
        """A here-document. If it never ends it may be none, as in `$((1 << 2))`, and is read as commands."""
        start, name = self._at, delimiter.strip("'\"\\")
        while self._documents_end and self._at < len(self._text):
            begin, self._at = self._at, self._line_end() + 1
            if self._text[begin : self._at].strip() == name:
                return self._text[start:begin]
        self._at, self._documents_end = start, False
        return ""

    def _end_line(self, line: list[list[str]], documents: list[tuple[str, list[str]]]) -> None:
        feeds_shell = documents and any(is_shell(_program(each)) for words in line for each in words[:2])
        for delimiter, words in documents:
            body = self._document(delimiter)
            if feeds_shell:
                self._inner(body).script()
                continue
            if set(delimiter).isdisjoint("'\"\\"):
                self._inner(body).quoted("")
            if words[:1] not in (["cat"], ["tee"]):  # those only pass text on; others may run it
                words.append(body)
        before: list[str] = []
        for words in filter(None, line):
            self._command(words, before, 0)
            before = words

    def _command(self, words: list[str], before: list[str], wrapped: int) -> None:
        if wrapped > MAX_NESTING:
            raise Unreadable(f"its commands are nested more than {MAX_NESTING} deep")
        if not (words := self._from_program(words)):
            return
        program, rest = _program(words[0]), words[1:]
        if program == "xargs":  # what came down the pipe becomes its arguments
            rest, before = rest + _listed(before), []
        self._found.add(program, *rest)
        if program == "eval":
            self._inner(" ".join(rest)).script()
        elif program == "trap":
            self._inner(_operand(rest)).script()
        elif is_shell(program):
            option = next((n for n, word in enumerate(rest) if _SCRIPT_OPTION(word) or word == "<<<"), None)
            if option is not None:
                self._inner(_operand(rest[option + 1 :])).script()
            elif before[:1] in (["echo"], ["printf"]) and not _operand(rest):  # it runs what is piped in
                printed = " ".join(dropwhile(lambda word: word[:1] in ("-", "%"), before[1:]))
                self._inner(printed.replace("\\n", "\n")).script()
        elif program == "find":
            cuts = [*(n for n, word in enumerate(rest) if word in ("-exec", "-execdir")), len(rest)]
            names = _listed([program, *rest[: cuts[0]]])
            for action, end in pairwise(cuts):
                self._found.spend(names)
                self._command(rest[action + 1 : end] + names, [], wrapped + 1)
        elif _WRAPPERS(program):
            self._unwrap(rest, before, wrapped)
        elif rest and _WRAPPERS(f"{program} {rest[0]}"):
            self._unwrap(rest[1:], before, wrapped)

    def _from_program(self, words: list[str]) -> list[str]:
        """Without the keywords and assignments before the program. Redirections there move to the end."""
        at, redirections = 0, []
        while at < len(words):
            word = words[at]
            if word in _KEYWORDS or word == "function":
                at += 2 if word == "function" else 1
            elif _ASSIGNMENT(word):
                self._found.add(word)
                at += 1
            elif _REDIRECT(word) or (word.isdecimal() and _REDIRECT("".join(words[at + 1 : at + 2]))):
                length = 3 if word.isdecimal() else 2
                redirections += words[at : at + length]
                at += length
            else:
                break
        return words[at:] + redirections

    def _unwrap(self, words: list[str], before: list[str], wrapped: int) -> None:
        """A word after an option may be its value or the program, so it is taken as both."""
        for number, word in enumerate(words[: 2 * MAX_NESTING]):
            if word[:1] == "-" or word[:1].isdigit():
                continue
            program = _program(word)
            if not number or words[number - 1][:1] != "-" or _WRAPPERS(program) or is_shell(program):
                return self._command(words[number:], before, wrapped + 1)
            self._found.add(program, *words[number + 1 :])


def _operand(words: list[str]) -> str:
    return next((word for word in words if word[:1] != "-"), "")


def _listed(words: list[str]) -> list[str]:
    """The names that a command may print."""
    if words[:1] == ["find"]:
        return [name for option, name in pairwise(words) if option in ("-name", "-iname")]
    return words[1:]


def _program(word: str) -> str:
    return word.rpartition("/")[2].removesuffix(".exe")


@lru_cache(maxsize=4)
def simple_commands(line: str) -> tuple[Words, ...]:
    """Each as its words, unquoted, with the program's bare name first. Raises `Unreadable`.

    Those inside `$(…)`, `sh -c` and wrappers such as `sudo` are among them.
    """
    if len(line) > MAX_LINE:
        raise Unreadable(f"it is longer than {MAX_LINE:,} characters")
    found = _Found()
    _Reader(line, found, 0).script()
    return tuple(found.commands)
