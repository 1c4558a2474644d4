"""The failures that only a server has, and the status of each failure."""

from runlatch.core.errors import Denied, InputError, NotFound, RunlatchError, Unavailable
from runlatch.server import logs


class Unauthenticated(Denied):
    """The token or session is absent, unknown, expired or revoked."""


class Forbidden(Denied):
    """This identity may never do this."""


class WrongMethod(InputError):
    pass


class TooLarge(InputError):
    pass


class TooMany(Unavailable):
    pass


# The first that fits. `Denied` alone comes from the engine: it is too late, or another person's turn.
_STATUSES: tuple[tuple[type[RunlatchError], int, str], ...] = (
    (Unauthenticated, 401, "unauthenticated"),
    (Forbidden, 403, "forbidden"),
    (Denied, 409, "denied"),
    (NotFound, 404, "not_found"),
    (WrongMethod, 405, "wrong_method"),
    (TooLarge, 413, "too_large"),
    (InputError, 400, "invalid"),
    (TooMany, 429, "too_many"),
    (RunlatchError, 503, "unavailable"),
)
CODES = {status: code for _, status, code in _STATUSES} | {500: "internal"}


def status_of(error: Exception) -> int:
    return next((status for kind, status, _ in _STATUSES if isinstance(error, kind)), 500)


def explained(error: Exception) -> tuple[int, str]:
    """The status, and what the caller may be told. A store's address is only for the server's log."""
    status = status_of(error)
    if status == 500:
        logs.bug(error)
        return status, "The server failed. Its log says where."
    if status == 503:
        logs.seldom("unavailable", cause=str(error))
        return (
            status,
            "The store or a key cannot be used, or the server is overloaded. Its log has the cause.",
        )
    return status, str(error)
