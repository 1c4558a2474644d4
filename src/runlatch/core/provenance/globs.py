"""Matches targets against `trusted_targets`.

A wildcard never crosses from one part of an address to another, so a trusted name in the path,
the user part or a second address fools nothing. A target that parsers could read in two ways
matches no link pattern.
"""

import re
from functools import lru_cache
from typing import Any

import re2

from runlatch.core.provenance.spelling import canonical, utf8

_LINK_PATTERN = re.compile(
    r"(?:([a-z*][a-z\d+]*)://)?([\w*-]+(?:\.[\w*-]+)+|(?<=//)[\w*-]+)(:[\d*]+)?(/.*)?", re.I
)
_AMBIGUOUS = re.compile(rb"[\x00-\x20\\\x7f]|(?:^|/)\.\.(?:[/?#;]|$)|(?i:%2[ef5]|%5c)|//")
_SCHEME = re.compile(rb"^[A-Za-z][A-Za-z\d+]*+://")
_HOST_STAR = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*"


def _expand(pattern: str, star: str, double_star: str) -> str:
    wildcards = {"*": star, "**": double_star}
    return "".join(wildcards.get(part) or re2.escape(part) for part in re.split(r"(\*\*?)", pattern))


def _expression(pattern: str) -> str:
    if link := _LINK_PATTERN.fullmatch(pattern):
        scheme, host, port, path = link.groups("")
        scheme = "https?" if scheme.lower() in ("", "*", "http") else re2.escape(scheme)
        www = "" if host.startswith("*") else r"(?:www\.)?"
        host = _expand(host.removeprefix("www."), _HOST_STAR, _HOST_STAR)
        below = "(?:[/?#].*)?" if path.endswith("/**") else "/?"
        path = _expand(path.removesuffix("/**").rstrip("/"), "[^/?#]*", ".*")
        return f"(?i:(?:{scheme}://)?{www}{host}){_expand(port, '[0-9]+', '[0-9]+')}{path}{below}"
    if "@" in pattern[1:]:
        user, _, host = pattern.rpartition("@")
        name = "[a-z0-9._+'-]*"
        return f"(?i:{_expand(user, name, name)}@{_expand(host, _HOST_STAR, _HOST_STAR)})"
    literal = pattern if "*" in pattern else canonical(utf8(pattern)).decode()
    return f"(?i:{_expand(literal, r'[[:word:].-]*', r'[[:word:]./-]*')})"


@lru_cache(maxsize=64)
def _compiled(patterns: tuple[str, ...]) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # bytes, so that no other letter folds to an ASCII one
    return re2.compile(utf8("|".join(f"(?:{_expression(each.strip())})" for each in patterns)), options)


def is_trusted_target(target: bytes, patterns: tuple[str, ...]) -> bool:
    target = target.strip()
    if not patterns or (b"/" in target and _AMBIGUOUS.search(_SCHEME.sub(b"", target))):
        return False
    matcher = _compiled(patterns)
    return bool(matcher.fullmatch(target) or (b"." not in target and matcher.fullmatch(canonical(target))))
