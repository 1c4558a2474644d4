"""How values are spelt, and how text falls into values.

There are two standards. A value is vouched for only in its `canonical` spelling, which forgives
what cannot change a destination. It is suspected in any spelling that `unmask` sees through.
The work is done on UTF-8 bytes, whose methods are quicker and fold only ASCII case.
"""

import re
import string
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from itertools import filterfalse

AT, DOT, EQUALS, NEWLINE, SPACE = b"@.=\n "  # as numbers, which `in` finds several times faster

# Most ids, addresses, amounts and times have nothing to drop but their case.
_ONLY_CASE = re.compile(rb"(?!(?i:www))[A-Za-z][\w.@:-]*+|[\d.]++|\d{4}-\d\d-\d\d[\w.:+-]*+")
_LINK = re.compile(rb"(?:https?://)?(?:www\.)?([^\s/?#@.:]+\.[^\s/?#@]+)([/?#]\S*)?", re.IGNORECASE)
_GROUPED = re.compile(
    rb"(?<![\w+-])(?:[A-Z]{2}\d\d(?: [A-Z\d]{4}){2,7}(?: [A-Z\d]{1,3})?"  # an IBAN
    rb"|\+\d{1,3}(?:[ -]\(?\d{1,12}\)?){1,6}|\(?\d{3}\)?[ -]\d{3}[ -]\d{4}"  # a telephone
    rb"|\d{4}(?:[ -]\d{4}){2,4})(?![\w-])"  # a card
)
_MAILBOX = re.compile(
    rb'\s*+(?:(?:"[^"@]*+"\s*+|[^<>@,;"]*+)<([^\s<>,;]++)>|([^\s<>,;@]++@[^\s<>,;]++))\s*+(?:[,;]|$)'
)
_ADDRESS = re.compile(
    rb"[a-z][a-z+]{1,15}://.|www\.[^.]+\.|[^@]+@[^@.]+\.[^@]*[a-z]|\d{1,3}(?:\.\d{1,3}){3}(?:[:/]|$)"
    rb"|[a-z\d][a-z\d.-]*\.(?:[a-z]{2,24}(?::\d+)?[/?]."
    # A bare name counts only under an ending that is no common file type or attribute.
    rb"|(?:com|org|net|edu|gov|biz|io|co|ai|app|dev|xyz|top|site|online|shop|club|cloud|ly|me|tv|gg|tk"
    rb"|us|uk|eu|de|fr|es|nl|ch|ru|cn|jp|br|au|ca|se|dk|fi|cz|ua|tr|kr|tw|hk|sg|nz|za|mx|su|ws|pw|ga|cf"
    rb"|icu|vip|tech|live|info|test|example|invalid|onion)(?::\d+)?/?$)"
)
# A link whose host goes on past a character that would end a token, as in https://a.example;@evil.test
_TWO_HOSTS = re.compile(rb"""://[^\s/?#"<>]*?(?:@|[,;*|()\[\]{}`\\]\.\w)[^\s/"<>]*""")
_SPACED = re.compile(rb"(?<!\S)\S(?: \S){3,}(?!\S)")
_SPELT_AT = re.compile(rb" ?[\[(]at[\])] ?| @ ?|@ ", re.IGNORECASE)
_SPELT_DOT = re.compile(rb" ?[\[(](?:dot|\.)[\])] ?| dot | \. ", re.IGNORECASE)
_NAME_WORD = re.compile(r"[A-Z]+(?![a-z]{2})s?|[A-Z]?[a-z]+")
_NOT_ASCII = re.compile(r"[^\x00-\x7f][^\x00-\x7f]*")  # quicker to seek than with a `+`
# By first byte: a pattern that opens with a literal is sought many times faster.
_WIDE_PUNCTUATION = {
    0xC2: re.compile(rb"\xc2[\xa0\xab\xbb]"),  # a no-break space, and angle quotes
    0xE2: re.compile(rb"\xe2\x80[\x93\x94\x98-\x9f\xa6]"),  # dashes, curly quotes and an ellipsis
    0xE3: re.compile(rb"\xe3\x80[\x80\x81\x8c\x8d]"),  # the ideographic space, comma and quotes
    0xEF: re.compile(rb"\xef\xbc\x8c"),  # a full-width comma
}
_LOOK_ALIKES = str.maketrans(
    "\u0430\u0432\u0435\u043a\u043c\u043d\u043e\u0440\u0441\u0442\u0443\u0445\u0455\u0456\u0458\u0501\u04bb"
    "\u051b\u051d\u04cf\u03b1\u03b2\u03b5\u03b9\u03ba\u03bd\u03bf\u03c1\u03c4\u03c5\u03c7\u0131\u0261\u3002",
    "abekmhopctyxsijdhqwlabeikvoptuxig.",
)


def _blanking(characters: str) -> bytes:
    return bytes.maketrans(characters.encode(), b" " * len(characters))


_BETWEEN_TOKENS = _blanking('"<>()[]{},;|`*\\')
_BETWEEN_PIECES = _blanking("\"<>()[]{},;|`*\\'/?&=:#")
_BETWEEN_WORDS = _blanking(string.punctuation)

# A pattern takes 30 ns a byte to find nothing. A glance at the text's outline spares most such scans.
_NUMBER_OUTLINE = bytes.maketrans(f"{string.ascii_uppercase}123456789-".encode(), b"A" * 26 + b"0" * 9 + b" ")
_WORD_OUTLINE = bytes(SPACE if bytes([byte]).isspace() else ord("x") for byte in range(256))
_BRACKET_OUTLINE = bytes.maketrans(b"ADOT[]", b"adot()")


def vocabulary(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def number(value: int | float | Decimal) -> bytes:
    """Spells 7, 7.0 and "7" alike."""
    if (
        type(value) is Decimal
        and value.is_finite()
        and value.adjusted() < 64
        and value == (whole := int(value))
    ):
        value = whole  # a float would round a long id
    if isinstance(value, int):
        return b"%d" % value if value.bit_length() < 4096 else b"%x" % value
    return repr(float(value)).removesuffix(".0").encode()


def canonical(value: bytes) -> bytes:
    """Drops case, a link's scheme and `www.`, and the grouping of an account number."""
    if value.isalnum() or _ONLY_CASE.fullmatch(value):
        return value.lower()
    value = value.strip()
    if DOT in value and (link := _LINK.fullmatch(value)):
        return link[1].lower() + (link[2] or b"").rstrip(b"/")  # a path keeps its case
    if len(value) > 10 and _GROUPED.fullmatch(value):
        return value.translate(None, b" ()-").lower()
    return b" ".join(value.lstrip(b"#@").lower().split()) or value


def mailboxes(value: bytes) -> list[bytes]:
    """The addresses of a value such as `Ann <ann@a.example>, bo@b.example`, or else the value."""
    found, position = [], 0
    while position < len(value):
        if not (mailbox := _MAILBOX.match(value, position)):
            return [value]
        found.append(mailbox[1] or mailbox[2])
        position = mailbox.end()
    return found


def _split(text: bytes, between: bytes) -> list[bytes]:
    if not text.isascii():
        for first, punctuation in _WIDE_PUNCTUATION.items():
            if first in text:
                text = punctuation.sub(b" ", text)
    return text.translate(between).split()


def _trimmed(token: bytes) -> bytes:
    return token.lstrip(b"':!?").rstrip(b".':!?").removesuffix(b"'s").removeprefix(b"mailto:")


def tokens(text: bytes) -> list[bytes]:
    """The values that stand in a text, in order. A link or an address stays whole."""
    split = _split(text, _BETWEEN_TOKENS)
    return [
        *filter(None, [token.lower() if token.isalnum() else canonical(_trimmed(token)) for token in split])
    ]


def token_set(text: bytes, *, plain_words: bool = True) -> set[bytes]:
    """The distinct `tokens` of a text."""
    split = _split(text, _BETWEEN_TOKENS)
    distinct = set(split if plain_words else filterfalse(bytes.isalpha, split))
    simple = set(filter(bytes.isalnum, distinct))
    found = {*map(bytes.lower, simple), *map(canonical, map(_trimmed, distinct - simple))}
    found.discard(b"")
    return found if plain_words else set(filterfalse(bytes.isalpha, found))


def pieces(text: bytes) -> set[bytes]:
    """Finer than tokens: the parts of a link, a path or `NAME=value`."""
    return {piece.strip(b".!").removeprefix(b"www.") for piece in set(_split(text.lower(), _BETWEEN_PIECES))}


def grouped_numbers(text: bytes) -> list[bytes]:
    outline = text.translate(_NUMBER_OUTLINE)
    if b"000 0000" in outline or b"AA00 " in outline or b"+0" in outline:
        return [canonical(found) for found in _GROUPED.findall(text)]
    return []


def words(text: bytes) -> list[bytes]:
    return _split(text.lower(), _BETWEEN_WORDS)


def words_of(name: str) -> list[str]:
    """The words of `sendEmail`, `send-email` or `mcp__mail__send_email`, without the server's name."""
    return [word.lower() for word in _NAME_WORD.findall(name.rstrip("_").rpartition("__")[2])]


def runs_of(length: int, items: list[bytes], stride: int = 1) -> Iterable[bytes]:
    """Each `length` items in a row."""
    return map(b" ".join, zip(*(items[start::stride] for start in range(length)), strict=False))


def stem(word: bytes) -> bytes:
    """What "reserve", "reserved" and "reservations" share. English only."""
    word = word.removesuffix(b"s")
    for ending in (b"ation", b"ment", b"ing", b"ion", b"ed", b"al", b"e"):
        if word.endswith(ending) and len(word) - len(ending) >= 3:
            word = word[: -len(ending)]
            break
    return word[:-1] if word[-1:] == word[-2:-1] else word


def verb_and_nouns(verb: bytes) -> set[bytes]:
    """The spellings in which a text may order an action: "reserve", or "a reservation"."""
    root = verb.removesuffix(b"e")
    return {
        verb,
        verb + b"ment",
        verb + b"lation",
        *(root + end for end in (b"ation", b"ion", b"ing", b"al")),
    }


def _plain_letters(found: re.Match[str]) -> str:
    letters = unicodedata.normalize("NFKD", found[0]).lower().translate(_LOOK_ALIKES)
    return "".join(
        chr(ord(letter) - 0xE0000) if "\U000e0020" <= letter < "\U000e007f" else letter  # invisible ASCII
        for letter in letters
        if letter >= "\U000e0020" or unicodedata.category(letter) not in ("Mn", "Cf")
    )


def fold(text: bytes) -> bytes:
    """Replaces look-alike letters, and drops accents and invisible characters."""
    return text if text.isascii() else utf8(_NOT_ASCII.sub(_plain_letters, text.decode(errors="replace")))


def unmask(text: bytes) -> bytes:
    """Folds a text, and closes up what is s p a c e d or spelt with [at] and [dot]."""
    text = fold(text)
    if b" x x x x " in b" %b " % text.translate(_WORD_OUTLINE):
        text = _SPACED.sub(lambda found: found[0].replace(b" ", b""), text)
    outline = text.translate(_BRACKET_OUTLINE)
    if b"(at)" in outline or (AT in text and (b" @" in text or b"@ " in text)):
        text = _SPELT_AT.sub(b"@", text)
    if b"(dot)" in outline or b"(.)" in outline or b" dot " in outline or b" . " in text:
        text = _SPELT_DOT.sub(b".", text)
    return text


def new_lines(before: bytes, after: bytes) -> bytes:
    """The lines that an edit changed. No token, piece or number spans two, so only these hold new ones."""
    return b"\n".join(set(after.split(b"\n")).difference(before.split(b"\n")))


def is_address(token: bytes) -> bool:
    """Whether a token is a link or a mail address, in whatever letters."""
    return _ADDRESS.match(fold(token).lower()) is not None


def addresses(text: bytes) -> list[bytes]:
    """The links and mail addresses in a text, as they are spelt there."""
    found: list[bytes] = _TWO_HOSTS.findall(text) if b"://" in text else []
    for token in dict.fromkeys(_split(text, _BETWEEN_TOKENS)):
        if token.isalnum():
            continue
        token = _trimmed(token)
        if is_address(token):
            found.append(token)
        elif glued := re.search(rb"(?i)https?://.+|www\..+\..+", token):  # as in href=… or see:…
            found.append(glued[0])
    return found
