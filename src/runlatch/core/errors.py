"""The failures that are not refusals. A refusal is a value until the SDK raises it."""

from collections.abc import Iterable
from difflib import get_close_matches


class RunlatchError(Exception):
    """The base of everything that Runlatch raises."""


class InputError(RunlatchError):
    """A file, argument or message is malformed. The text names the place and the cause."""


class ConfigError(InputError):
    """The configuration cannot be enforced. `faults` has one line for each fault."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        return "\n".join(self.faults)


class NotFound(InputError):
    """The tenant has no such run, request, operation or incident."""


class Denied(RunlatchError):
    """An operator may not do this, or it is too late to."""


class Unavailable(RunlatchError):
    """The store, the server or a key failed, so nothing was admitted."""


def missing_extra(extra: str, needed_by: str) -> InputError:
    return InputError(f'{needed_by} needs more packages. In the clone, run: pip install ".[{extra}]"')


def suggestion(name: str, known: Iterable[str], *, listing: bool = True) -> str:
    """A sentence to append to a message about a misspelt name."""
    names = sorted(known)
    if nearest := get_close_matches(name, names, n=1, cutoff=0.5 if len(name) < 6 else 0.6):
        return f" Did you mean '{nearest[0]}'?"
    return f" Known: {', '.join(names[:12])}." if names and listing else ""
