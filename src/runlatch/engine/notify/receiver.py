"""One try at one channel. What it reports never holds the URL, which is a secret."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

from runlatch.config.settings import Channel
from runlatch.core.errors import missing_extra
from runlatch.engine.notify.slack import slack_body

TIMEOUT = 15.0  # seconds
MAX_PAUSE = 3600


class Failure(NamedTuple):
    cause: str
    is_final: bool = False
    pause: float = 0  # seconds for which the receiver wants nothing at all


class Receiver:
    def __init__(self, channel: Channel, name: str) -> None:
        """`name` stands for the channel in messages."""
        self.name, self.url = name, channel.slack or channel.webhook or ""
        self._sign = _signer(channel.secret) if channel.secret else None

    def send(self, message_id: str, notice: bytes) -> Failure | None:
        import http.client
        import urllib.request

        headers = {"Content-Type": "application/json", "User-Agent": "runlatch"}
        if self._sign is not None:
            now = datetime.now(UTC)
            headers["webhook-id"] = message_id
            headers["webhook-timestamp"] = str(int(now.timestamp()))
            headers["webhook-signature"] = self._sign(message_id, now, notice.decode())
        opener = urllib.request.OpenerDirector()  # with no handler that follows a redirect
        for kind in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
            opener.add_handler(kind())
        request = urllib.request.Request(self.url, notice if self._sign else slack_body(notice), headers)
        try:
            with opener.open(request, timeout=TIMEOUT) as reply:
                status, retry_after = reply.status, reply.headers.get("Retry-After", "")
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            return Failure(getattr(cause, "strerror", None) or type(cause).__name__)
        if 200 <= status < 300:
            return None
        return Failure(f"HTTP {status}", is_final=status == 410, pause=_pause(retry_after.strip()))


def _signer(secret: str) -> Callable[[str, datetime, str], str]:
    try:
        from standardwebhooks.webhooks import Webhook
    except ImportError:
        raise missing_extra("notify", "A webhook") from None
    return Webhook(secret.strip()).sign


def _pause(retry_after: str) -> float:
    """The header holds seconds or a date."""
    from email.utils import parsedate_to_datetime

    seconds = 0.0
    with suppress(ValueError, OverflowError):
        if retry_after.isdecimal():
            seconds = float(retry_after)
        else:
            seconds = parsedate_to_datetime(retry_after).timestamp() - time.time()
    return min(max(seconds, 0), MAX_PAUSE)
