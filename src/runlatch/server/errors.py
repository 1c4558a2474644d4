"""The failures that only a server has, and the status of each failure."""

from runlatch.core.errors import Denied, InputError, NotFound, RunlatchError, Unavailable


class Unauthenticated(Denied):
    """The token or session is absent, unknown, expired or revoked."""


class Forbidden(Denied):
    """This identity may never do this."""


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
    (TooLarge, 413, "too_large"),
    (InputError, 400, "invalid"),
    (TooMany, 429, "too_many"),
    (RunlatchError, 503, "unavailable"),
)
CODES = {status: code for _, status, code in _STATUSES} | {405: "wrong_method", 500: "internal"}


def status_of(error: Exception) -> int:
    return next((status for kind, status, _ in _STATUSES if isinstance(error, kind)), 500)
