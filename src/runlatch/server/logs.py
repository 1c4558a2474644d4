"""The server's log: one JSON object a line, on standard error. It holds no payload and no secret."""

import json
import logging
import time
import traceback
from datetime import UTC, datetime
from typing import Any

_LOG = logging.getLogger("runlatch.server")
_counts: dict[str, tuple[int, int]] = {}


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": record.getMessage().strip(),
            "worker": record.process,
            **getattr(record, "fields", {}),
        }
        if record.exc_info and (error := record.exc_info[1]):  # its text may quote a payload
            frames = traceback.extract_tb(error.__traceback__)
            line |= {"error": type(error).__name__, "stack": [f"{f.filename}:{f.lineno}" for f in frames]}
        return json.dumps(line, default=str)


# uvicorn applies this in each worker. Its access log stays off, because a URL may hold a login code.
CONFIG: dict[str, Any] = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"json": {"()": JsonLines}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "json"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"runlatch": {"level": "INFO"}},
}


def event(name: str, /, **fields: Any) -> None:
    _LOG.info(name, extra={"fields": fields})


def warning(name: str, /, **fields: Any) -> None:
    _LOG.warning(name, extra={"fields": fields})


def seldom(name: str, /, **fields: Any) -> None:
    """A warning that a flood or an outage repeats. Ten of a kind are written each second, and no more."""
    second, count = _counts.get(name, (0, 0))
    now = int(time.monotonic())
    _counts[name] = now, count + 1 if now == second else 1
    if now != second or count < 10:
        warning(name, **fields)


def bug(error: BaseException, /, **fields: Any) -> None:
    _LOG.error("internal_error", exc_info=error, extra={"fields": fields})
