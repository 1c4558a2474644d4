"""Users' text on a page. What cannot be seen, or turns the text around, is spelt out."""

import re
from typing import Any

from markupsafe import Markup, escape

# Python calls these printable, and they draw nothing: fillers, joiners and variation selectors.
_BLANK = "\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef"
_LATIN_LIKE = "\u0370-\u052f"  # Greek and Cyrillic

_is_blank = re.compile(f"[{_BLANK}]").search
_UNUSUAL = re.compile(r"(?:[^ -~\n\t\r]|\r(?!\n))+")
_MIXED = re.compile(f"(?<=[A-Za-z])[{_LATIN_LIKE}]|[{_LATIN_LIKE}](?=[A-Za-z])")


def _is_seen(text: str) -> bool:
    return text.isprintable() and not _is_blank(text)


def _code(character: str) -> str:
    return f"U+{ord(character):04X}"


def visible(value: Any) -> Any:
    """Every value that a template prints passes here, unless it is markup already."""
    if type(value) is not str or _is_seen(value):
        return value
    return "".join(c if _is_seen(c) else f"⟨{_code(c)}⟩" for c in value)


def marked(text: str) -> Markup:
    """For what a reviewer must judge: it keeps its lines, and what could mislead stands out."""

    def mark(found: re.Match[str]) -> str:
        whole, start = found.string, found.start()
        return "".join(
            f'<mark class="unseen">{_code(c)}</mark>'
            if not _is_seen(c)
            else f'<mark class="alike" title="{_code(c)}, not a Latin letter">{c}</mark>'
            if _MIXED.match(whole, start + index)
            else c
            for index, c in enumerate(found[0])
        )

    return Markup(_UNUSUAL.sub(mark, str(escape(text))))
