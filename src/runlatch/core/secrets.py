"""Recognises secrets, so that a reviewer's screen and the ledger do not hold them."""

import re
from collections.abc import Collection, Iterator
from typing import Any

MASK = "••••••"

_SECRET_NAME = re.compile(
    r"(?i)(pass(word|wd|phrase)|secret|(api|access|private|secret)[_-]?key|authorization|cookie|cvv|cvc"
    r"|(^|access|auth|refresh|bearer|session|api|id)[_-]?token)$"
)
# Every alternative starts at a word's edge or a fixed prefix, so the search stays linear.
_SECRET_TEXT = re.compile(
    r"(?<![\w-])(?:eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|(?:Bearer|Basic) (?=[a-zA-Z._~+/-]*[0-9=])[\w.~+/=-]{16,}"
    r"|(?:sk|rk)[-_][\w-]{20,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{20,}"
    r"|xox[abprs]-[\w-]{10,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|hvs\.[\w-]{20,})"
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----[A-Za-z0-9+/=\s]*"
    r"|(?<=://)[^/\s:@]{1,128}:[^/\s@]{1,256}(?=@)"
)


def is_secret_name(name: str) -> bool:
    return _SECRET_NAME.search(name[-40:]) is not None


def holds_secret(text: str) -> bool:
    return _SECRET_TEXT.search(text) is not None


def secret_places(value: Any, place: tuple[str | int, ...] = ()) -> Iterator[tuple[str | int, ...]]:
    """Where plain data holds a secret. A key that is itself one is left out of its place."""
    if type(value) is dict:
        for name, item in value.items():
            if holds_secret(name):
                yield place
            elif is_secret_name(name) and item is not None:
                yield (*place, name)
            else:
                yield from secret_places(item, (*place, name))
    elif type(value) in (list, tuple):
        for index, item in enumerate(value):
            yield from secret_places(item, (*place, index))
    elif type(value) is str and holds_secret(value):
        yield place


def masked(value: Any, declared: Collection[str] = (), visible: Collection[str] = ()) -> Any:
    """The value without its secrets. What is `visible` is what the reviewer must judge."""
    value = _without(value, {path.replace("[]", "") for path in declared}) if declared else value
    if type(value) is dict:
        return {
            name: item if name in visible else MASK if is_secret_name(name) else masked(item)
            for name, item in value.items()
        }
    if type(value) is list:
        return [masked(item) for item in value]
    return _SECRET_TEXT.sub(MASK, value) if type(value) is str else value


def _without(value: Any, paths: set[str], trail: str = "") -> Any:
    """Masks what lies at one of the paths, which may start at any depth."""
    if any(trail.endswith(f".{path}") for path in paths):
        return MASK
    if type(value) is dict:
        return {name: _without(item, paths, f"{trail}.{name}") for name, item in value.items()}
    return [_without(item, paths, trail) for item in value] if type(value) is list else value
