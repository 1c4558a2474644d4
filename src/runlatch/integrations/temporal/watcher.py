"""Ends pauses. A pause is an activity that gives up its slot at once, and is completed from here.

The store is the one place that sees every answer, so it is polled. Nothing here need survive: when a
pause's lease runs out, Temporal hands it to a live worker again, and a retry adds no event to the history.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from temporalio import activity
from temporalio.client import AsyncActivityHandle
from temporalio.converter import ActivitySerializationContext
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from runlatch.core.errors import NotFound, RunlatchError
from runlatch.engine.protocol import Engine, Read
from runlatch.integrations.temporal.messages import WAIT, Wait

POLL = 0.25  # seconds between two rounds over the pauses
HAND_BACK_WITHIN = 5  # seconds

logger = logging.getLogger("runlatch.temporal")


class _Pause(NamedTuple):
    wait: Wait
    handle: AsyncActivityHandle
    began: float
    leased_until: float


class Watcher:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._pauses: dict[bytes, _Pause] = {}

    @activity.defn(name=WAIT)
    async def wait(self, message: dict[str, Any]) -> str:
        info = activity.info()
        assert info.start_to_close_timeout is not None
        self._pauses[info.task_token] = _Pause(
            msgspec.convert(message, Wait),
            _handle(info),
            info.scheduled_time.timestamp(),
            time.time() + info.start_to_close_timeout.total_seconds(),
        )
        activity.raise_complete_async()

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(POLL)
            if self._pauses:
                now = time.time()
                self._pauses = {
                    token: each for token, each in self._pauses.items() if each.leased_until > now
                }
                ended = await asyncio.to_thread(self._ended, dict(self._pauses))
                await asyncio.gather(*(self._wake(token, status) for token, status in ended.items()))

    def _ended(self, pauses: dict[bytes, _Pause]) -> dict[bytes, str]:
        ended = {}
        for token, pause in pauses.items():
            try:
                if (status := self._status(pause)) is not None:
                    ended[token] = status
            except NotFound as error:
                if time.time() > pause.began + pause.wait.backoff:  # at once, it would fill the history
                    logger.warning("%s Do all workers share one store?", error)
                    ended[token] = "gone"
            except RunlatchError as error:
                logger.debug("A pause goes on, because its status cannot be read: %s", error)
        return ended

    def _status(self, pause: _Pause) -> str | None:
        wait = pause.wait
        if wait.request or wait.operation:
            reading = self._engine.read(Read(run=wait.run, request=wait.request, operation=wait.operation))
            if (status := reading.request or reading.operation) not in wait.during:
                return status
        return "due" if wait.seconds is not None and time.time() > pause.began + wait.seconds else None

    async def _wake(self, token: bytes, status: str) -> None:
        try:
            await self._pauses.pop(token).handle.complete(status)
        except Exception as error:  # its workflow has closed, or else the next lease tries again
            logger.debug("A pause could not be ended: %s", error)

    async def hand_back(self) -> None:
        """Lets another worker take the pauses at once, without waiting for their leases."""
        leaving = ApplicationError("The worker stopped.", category=ApplicationErrorCategory.BENIGN)
        failures = [pause.handle.fail(leaving) for pause in self._pauses.values()]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*failures, return_exceptions=True), HAND_BACK_WITHIN)


def _handle(info: activity.Info) -> AsyncActivityHandle:
    """With the context that the workflow decodes in, for a codec whose keys depend on it."""
    context = ActivitySerializationContext(
        namespace=info.namespace,
        workflow_id=info.workflow_id,
        workflow_type=info.workflow_type,
        activity_type=info.activity_type,
        activity_id=info.activity_id,
        activity_task_queue=info.task_queue,
        is_local=False,
    )
    return activity.client().get_async_activity_handle(task_token=info.task_token).with_context(context)
