"""Turns what programs pass into plain values, and those into bytes and keyed digests."""

import decimal
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from hashlib import blake2b, sha256
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")
Number = int | Decimal

MAX_DEPTH = 64
MAX_ITEMS = 16_000_000  # more could not fit any limit of size
MAX_DIGITS = 30  # on each side of the point, so that sums in EXACT never round
EXACT = decimal.Context(prec=100)  # ours, because the thread's context belongs to the user
NUMBER_TYPES = (int, Decimal)
NOT_FINITE = "not a finite number"  # JSON has no NaN, and null would make it look absent
WAS_BYTES = "\ufdd0"  # a noncharacter, which opens the text of bytes in `content_bytes`

_CONTAINERS = frozenset((dict, list, tuple))
_BINARY = (bytes, bytearray, memoryview)
_is_flat = frozenset((str, int, float, bool, type(None))).issuperset
_KEPT = (Decimal, *_BINARY)
# A byte that is not UTF-8 becomes a private character. Those characters are spelt byte by byte
# in turn, so that no two values share a text.
_PRIVATE = {0xDC00 + byte: chr(0xF700 + byte) for byte in range(0x80, 0x100)}
_RAW = {ord(private): chr(escape) for escape, private in _PRIVATE.items()}
_PRIVATE |= {code: "".join(chr(0xF700 + byte) for byte in chr(code).encode()) for code in _RAW}

is_identifier = re.compile(r"[\w+][\w.:@/+=#-]{0,127}").fullmatch

encode = msgspec.json.Encoder(decimal_format="number").encode
canonical = msgspec.json.Encoder(decimal_format="number", order="sorted").encode


class Unreadable(Exception):
    """A value cannot be reduced to plain data. The text names its type, never its content."""


def decoder(kind: type[T]) -> msgspec.json.Decoder[T]:
    """Reads what `encode` wrote, with no loss in the numbers."""
    return msgspec.json.Decoder(kind, float_hook=Decimal)


def exact(value: Decimal) -> Number:
    """One spelling for each finite number, so that 45, 45.0 and 45.00 are the same."""
    if abs(value.adjusted()) > MAX_DIGITS or len(str(value)) > EXACT.prec:
        return value
    whole = int(value)
    return whole if whole == value else value.normalize(EXACT)


def _text_of(data: bytes | bytearray | memoryview) -> str:
    return bytes(data).decode(errors="surrogateescape").translate(_PRIVATE)


def _count(value: Any, counts: dict[int, int]) -> int:
    """The items in a value once it is written out. Shared parts, as YAML aliases give, multiply them."""
    if (count := counts.get(id(value))) is None:
        counts[id(value)] = 0  # a loop is refused later, as too deep
        count = len(value)
        for item in value.values() if type(value) is dict else value:
            if type(item) in _CONTAINERS:
                count += _count(item, counts)
        if count > MAX_ITEMS:
            raise Unreadable(f"it holds more than {MAX_ITEMS:,} items")
        counts[id(value)] = count
    return count


def plain(value: Any, depth: int = 0) -> Any:
    """The value as dicts, lists, text, exact numbers, booleans and None."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
        return value
    if kind is float or kind is Decimal:
        number = Decimal(repr(value)) if kind is float else value
        return exact(number) if number.is_finite() else {NOT_FINITE: str(number)}
    if depth > MAX_DEPTH:
        raise Unreadable(f"it is nested more than {MAX_DEPTH} deep")
    if depth == 1 and kind in _CONTAINERS:
        with suppress(RecursionError):
            _count(value, {})
    if kind is dict:
        result = {}
        for name, item in value.items():
            text = name if type(name) is str else str(plain(name))
            result[text] = item if type(item) is str or type(item) is int else plain(item, depth + 1)
        if len(result) != len(value):
            raise Unreadable("two of its keys are the same as text")
        return result
    if kind is list or kind is tuple:
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, _BINARY):
        return _text_of(value)
    try:
        built = msgspec.to_builtins(value, builtin_types=_KEPT, order="deterministic", enc_hook=unwrap)
    except (TypeError, RecursionError):
        raise Unreadable(f"a {kind.__name__} is not plain data") from None
    return plain(built, depth + 1)


def native(value: Any) -> Any:
    """Plain data as programs expect it: with its bytes, and a float for each fraction that one can spell."""
    if type(value) is str and value.startswith(WAS_BYTES):
        return value[1:].translate(_RAW).encode(errors="surrogateescape")
    if type(value) is dict:
        return {native(name): native(item) for name, item in value.items()}
    if type(value) is list:
        return [native(item) for item in value]
    return float(value) if type(value) is Decimal and Decimal(repr(float(value))) == value else value


def unwrap(value: Any) -> Any:
    """The data in the common types that msgspec does not know."""
    if isinstance(value, Unreadable):  # it stands for a payload that a server's client could not send
        raise value
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "__fspath__"):
        return value.__fspath__()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, str):
        return str.__str__(value)
    for kind in (int, float):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(type(value).__name__)


def _described(value: Any) -> Any:
    try:
        return unwrap(value)
    except TypeError:
        return str(value)


def _spelt_out(value: Any) -> Any:
    if type(value) is dict:
        return {_spelt_out(name): _spelt_out(item) for name, item in value.items()}
    if type(value) in (list, tuple):
        return tuple(map(_spelt_out, value))
    return WAS_BYTES + _text_of(value) if isinstance(value, _BINARY) else value


def content_bytes(content: Any) -> bytes:
    """A result or an output as JSON. What has no data form counts as the text that a model would see."""
    try:
        if type(content) is str or (
            type(content) is dict and _is_flat(map(type, [*content, *content.values()]))
        ):
            return encode(content)
        if type(content) in _CONTAINERS:
            _count(content, {})
        data = msgspec.to_builtins(content, builtin_types=_KEPT, enc_hook=_described)
        # msgspec has no hook for bytes. It turns them into base64, which shows whether there are any.
        return encode(
            data if data == msgspec.to_builtins(data, builtin_types=(Decimal,)) else _spelt_out(data)
        )
    except (TypeError, ValueError):
        return encode(repr(content))


def dig(value: Any, steps: tuple[str, ...]) -> Any:
    """The value at a path, or None."""
    for step in steps:
        if type(value) is dict:
            value = value.get(step)
        elif type(value) is list and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def reach(holder: Any, path: str) -> Any:
    """The value at a declared path. One through a list, such as `files[].path`, gives a list."""
    if type(holder) is dict and path in holder:
        return holder[path]
    step, _, rest = path.partition(".")
    if type(holder) is list and not step.isdecimal():
        found = [reach(item, path) for item in holder]
        return [each for item in found for each in (item if type(item) is list else [item])]
    value = dig(holder, (step.removesuffix("[]"),))
    return reach(value, rest) if rest else value


def keys_in(value: Any) -> list[str]:
    """Every key inside a value."""
    if type(value) is dict:
        return [*value, *keys_in(list(value.values()))]
    return [key for item in value for key in keys_in(item)] if type(value) is list else []


def texts(value: Any) -> list[str]:
    """Every text and number inside a value."""
    if type(value) is dict:
        value = list(value.values())
    if type(value) is list:
        return [text for item in value for text in texts(item)]
    return [] if value is None else [value if type(value) is str else canonical(value).decode()]


def keyed(key: bytes, data: bytes) -> str:
    """A digest that nobody without the key can test a guess against."""
    return blake2b(data, key=key, digest_size=16).hexdigest()


def content_hash(value: Any) -> str:
    return sha256(canonical(value)).hexdigest()
