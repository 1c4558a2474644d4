"""What the operator's commands share: their engine, who acts, and how they print."""

import re
import shutil
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, get_args

import click

from runlatch.cli.options import config_path
from runlatch.core.errors import InputError
from runlatch.core.text import moment, printable

if TYPE_CHECKING:
    from runlatch.core.records import Actor
    from runlatch.engine.protocol import Engine

T = TypeVar("T")

PAGE = 1000  # the most rows that one query gives
SCREENFUL = 50

limit_option = click.option(
    "-n",
    "--limit",
    type=click.IntRange(1, 10**9),
    metavar="N",
    help=f"The most to list. Default: {SCREENFUL}, and all with --json.",
)

_COLOURS = {"good": "green", "note": "cyan", "hold": "yellow", "stop": "red"}
_TIMES = ("at", "deadline", "since", "until", "idempotent_until", "read_back_by")
_NARROWEST_TEXT = 24


class Styled(NamedTuple):
    """Text with a tone: good, note, hold, stop, bold or dim."""

    text: str
    tone: str = ""

    def __str__(self) -> str:
        text, tone = printable(self.text), self.tone
        if not tone or not text:
            return text
        return click.style(
            text, fg=_COLOURS.get(tone), bold=tone == "bold" or None, dim=tone == "dim" or None
        )


Cell = Styled | str | int | None


def when(value: str) -> int:
    """An option's type: an age, or a date or time, which is UTC unless it has a zone."""
    from runlatch.core.rulebook import Duration, millis

    if re.fullmatch(get_args(Duration)[1].pattern, value):
        return max(int(time.time() * 1000) - millis(value), 0)
    try:
        given = datetime.fromisoformat(value)
    except ValueError:
        raise ValueError("write an age such as 24h, or a date or time such as 2027-01-02T12:00Z.") from None
    return max(int(given.replace(tzinfo=given.tzinfo or UTC).timestamp() * 1000), 0)


def get_engine() -> "Engine":
    """The engine for `--config`, closed when the command ends. Use only its `act` and `query`."""
    from runlatch.config.load import load_config
    from runlatch.sdk.address import is_server
    from runlatch.sdk.guard import open_engine

    context, config = click.get_current_context(), load_config(config_path())
    if context.params.get("actor") is not None and is_server(config.store):
        raise InputError("--as works on a local store only. On a server, your token says who you are.")
    engine = open_engine(config)
    context.call_on_close(engine.close)
    return engine


def get_actor(name: str | None) -> "Actor":
    """Who `--as` names, or else the login name. A server takes the actor from the token."""
    import getpass

    from runlatch.core.records import Actor

    try:
        return Actor(name=getpass.getuser() if name is None else name.strip())
    except (KeyError, OSError):
        raise InputError("This account has no login name. Say who you are with --as NAME.") from None


def swept_engine() -> "Engine":
    """The engine, once what the passing of time does is recorded. For commands that list."""
    from runlatch.core.records import Actor
    from runlatch.engine.operator.sweep import Sweep

    engine = get_engine()
    engine.act(Sweep(), Actor(name="runlatch"))
    return engine


def newest_first(page: Callable[[int | None], list[T]], field: str) -> Iterator[T]:
    """Every row of a listing that is paged by a time, whose pages overlap at that time."""
    before, seen = None, set()
    while True:
        rows: list[Any] = page(before)
        fresh = [row for row in rows if row.id not in seen]
        yield from fresh
        if len(rows) < PAGE:
            return
        seen, before = {row.id for row in rows}, getattr(rows[-1], field) - (not fresh)


def say_if_cut(rest: Iterator[Any]) -> None:
    if next(rest, None) is not None:
        say(Styled("There are more: raise --limit, or use --json.", "dim"))


def ago(millis: int) -> str:
    from runlatch.sdk.describe import duration

    return f"{duration(int(time.time() * 1000) - millis)} ago"


def as_data(value: Any) -> Any:
    """Structs as camelCase dicts with every field, and their times as RFC 3339."""
    if isinstance(value, list | tuple):
        return [as_data(item) for item in value]
    if isinstance(value, dict):
        return {key: as_data(item) for key, item in value.items()}
    if not hasattr(value, "__struct_fields__"):
        return value
    config = value.__struct_config__
    data = {} if config.tag is None else {config.tag_field: config.tag}
    for field in value.__struct_fields__:
        item = getattr(value, field)
        if type(item) is int and (field in _TIMES or field.endswith("_at")):
            item = moment(item).isoformat(timespec="milliseconds").replace("+00:00", "Z") if item else None
        first, *rest = field.split("_")
        data[first + "".join(map(str.capitalize, rest))] = as_data(item)
    return data


def print_json(rows: Iterable[Any]) -> None:
    """One line for each struct or dict, with exact numbers."""
    from runlatch.core.values import encode

    for row in rows:
        line = encode(as_data(row)).decode()
        click.echo(line if line.isprintable() else "".join(map(_escaped, line)))


def _escaped(character: str) -> str:
    import json

    return character if character.isprintable() else json.dumps(character)[1:-1]


def _styled(cell: Cell) -> Styled:
    if isinstance(cell, Styled):
        return cell
    return Styled("-" if cell is None else f"{cell:,}" if isinstance(cell, int) else cell)


def say(*parts: Cell, err: bool = False) -> None:
    """Prints one line. Control characters in it are escaped, and nothing is read as markup."""
    click.echo("".join(str(_styled(part)) for part in parts), err=err)


def wrapped(text: str, indent: int = 0) -> list[str]:
    """Lines that fit a terminal beside an indent. No word is broken, and nothing is wrapped in a pipe."""
    text = printable(text)
    if not sys.stdout.isatty():
        return [text]
    width = max(shutil.get_terminal_size().columns - indent, _NARROWEST_TEXT)
    return textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False) or [""]


def paragraph(text: str, indent: int = 0, tone: str = "") -> None:
    for line in wrapped(text, indent):
        say(" " * indent, Styled(line, tone))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], indent: int = 0) -> None:
    """Aligned columns, numbers to the right. Only the last wraps, between words. Headings may be empty."""
    from rich.cells import cell_len

    given = list(rows)
    table = [[Styled(heading.upper(), "dim") for heading in headings]] if headings else []
    table += [[_styled(cell) for cell in row] for row in given]
    widths = [max(cell_len(printable(cell.text)) for cell in column) for column in zip(*table, strict=True)]
    numeric = {index for row in given for index, cell in enumerate(row) if isinstance(cell, int)}
    last = len(widths) - 1
    margin = indent + sum(widths[:last]) + 2 * last
    for row in table:
        line = " " * indent
        for index, cell in enumerate(row):
            gap = " " * (widths[index] - cell_len(printable(cell.text)))
            if index in numeric:
                line += f"{gap}{cell}  "
            elif index < last:
                line += f"{cell}{gap}  "
            else:
                parts = (str(Styled(part, cell.tone)) for part in wrapped(cell.text, margin))
                line += f"\n{' ' * margin}".join(parts)
        click.echo(line.rstrip())
