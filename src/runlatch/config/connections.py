"""The settings that point outwards: the store, its key and where to notify. No fault repeats their values."""

import re
from base64 import b64decode
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from runlatch.config.source import Layer

_STORES = ("postgresql://", "postgres://", "http://", "https://")
# Another kind of address, a libpq connection string, the key's own file, or a folder.
_NO_DATABASE_FILE = re.compile(r"://|^\w\w+:|\bdbname=|\.key$|(^|/)\.*$")
_WEB_ADDRESS = re.compile(r"https?://[^\s/]+\S*")


def store_and_key(layers: list[Layer]) -> tuple[str, Path | None]:
    """Each path starts at the file that gives it, and each default at the file that was asked for."""
    home = layers[-1].beside(".runlatch")
    store, key_file = _absolute(home / "runlatch.db"), None
    for layer in reversed(layers):
        if (given := layer.file.store) is not None:
            store = given if given == ":memory:" or "://" in given else _absolute(layer.beside(given))
        if layer.file.key_file and key_file is None:
            key_file = layer.beside(layer.file.key_file)
    if store == ":memory:" or store.startswith(("http://", "https://")):
        return store, None
    default = home / "runlatch.key" if "://" in store else Path(store).with_suffix(".key")
    return store, Path(_absolute(key_file or default))


def connection_faults(layer: Layer) -> Iterator[str]:
    file = layer.file
    if file.store and not file.store.startswith(_STORES) and _NO_DATABASE_FILE.search(file.store):
        kinds = "a SQLite file's path, :memory:, postgresql://… or a server's https://…"
        yield layer.fault(("store",), f"'store' must be {kinds}.")
    if file.console_url and not _WEB_ADDRESS.fullmatch(file.console_url):
        yield layer.fault(("console_url",), "'console_url' must start with https:// or http://.")
    for index, channel in enumerate(file.notify):
        place, kind = ("notify", index), "slack" if channel.slack else "webhook"
        if bool(channel.slack) == bool(channel.webhook):
            yield layer.fault(place, "a channel needs either 'slack' or 'webhook'.")
        elif not _WEB_ADDRESS.fullmatch(getattr(channel, kind)):
            yield layer.fault((*place, kind), f"'{kind}' must start with https:// or http://.")
        elif not _is_usable(getattr(channel, kind)):
            yield layer.fault(
                (*place, kind), "the URL must be ASCII, with a valid host and port and no user name."
            )
        elif channel.secret and not _is_signing_secret(channel.secret):
            yield layer.fault((*place, "secret"), "'secret' must be whsec_ and then random bytes in base64.")
        elif bool(channel.secret) != bool(channel.webhook):
            yield layer.fault(place, "a 'webhook' needs a 'secret' to sign with, and 'slack' takes none.")


def unenforced_faults(layers: list[Layer]) -> Iterator[str]:
    """A server enforces its own configuration, so a client's rules would silently do nothing."""
    store = next((layer.file.store for layer in reversed(layers) if layer.file.store), "")
    for layer in layers if store.startswith(("http://", "https://")) else ():
        for key in ("policies", "chains", "rules", "triggers", "strict", "untrusted_calls"):
            if getattr(layer.file, key):
                cause = f"'{key}' would not be enforced: `store` is a server. Put it in the server's file."
                yield layer.fault((key,), cause)


def _is_usable(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return url.isascii() and bool(parts.hostname) and parts.port != 0 and parts.username is None
    except ValueError:
        return False


def _is_signing_secret(secret: str) -> bool:
    try:
        return bool(b64decode(secret.strip().removeprefix("whsec_") + "=="))
    except ValueError:
        return False


def _absolute(path: Path) -> str:
    return str(path.absolute())
