"""Where the database is. No message repeats the address as it was given, which may hold a password."""

from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from runlatch.core.errors import InputError, Unavailable

# The address overrides these. With them, a peer that vanishes is noticed in about ten seconds.
_DEFAULTS = {
    "fallback_application_name": "runlatch",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
_MALFORMED = (
    "The store's address must look like postgresql://user:password@host:5432/database, with libpq's options"
    " after a ?. In a user's name or a password, write @ as %40, / as %2F, % as %25 and a space as %20."
)


class Address:
    def __init__(self, url: str) -> None:
        # libpq would take the rest of a password with an @ or a / for a host, and name it in its errors.
        before, at, _ = url.partition("://")[2].rpartition("@")
        if at and ("@" in before or "/" in before):
            raise InputError(_MALFORMED)
        try:
            given = conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            raise InputError(_MALFORMED) from None
        if str(given.get("port", "")).strip("0123456789,"):
            raise InputError(_MALFORMED)
        self._options: dict[str, Any] = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        port = f":{given['port']}" if "port" in given else ""
        self.name = f"postgresql://{given.get('host', '')}{port}/{given.get('dbname', '')}"

    def connect(self) -> psycopg.Connection[Any]:
        try:
            return psycopg.connect(autocommit=True, **self._options)
        except (psycopg.Error, UnicodeError) as error:
            raise self.failure(error) from None

    def failure(self, cause: object) -> Unavailable:
        """Gives the first line only: the details that follow it quote rows."""
        line = str(cause).strip().partition("\n")[0]
        return Unavailable(f"The store {self.name} cannot be used: {' '.join(line.split()).rstrip('.')}.")
