"""Sends the queue's events to one sink, and retries until the sink accepts them."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import suppress
from itertools import islice

import async_timeout
from tenacity import AsyncRetrying, retry_if_result, wait_random_exponential

from boxcar.streams.event_store.database import StoreError
from boxcar.streams.event_store.queue import EventQueue, SinkCursor, warn_of_loss
from boxcar.streams.sinks.sink import Refusal, SinkUnavailableError

log = logging.getLogger(__name__)

_PAUSES = wait_random_exponential(multiplier=0.5, min=0.25, max=2)
_IDLE_SECONDS, _TRIM_SECONDS, _MAX_CLOSE_SECONDS = 5, 0.25, 2


class Outbox:
    """The task that delivers the `EventQueue`'s events to one `Sink`, in order and at least once.

    The `Publisher` makes one for each sink. It holds no events of its own, only a cursor into the
    shared queue, so a sink that is down delays no camera and no other sink.

    A batch that fails is sent again after a growing pause. An event is dropped only if the sink
    refuses it for good, or if more events wait than the sink's `buffer` allows. `error` and
    `delivered` are read by the metrics and the streams' status.
    """

    def __init__(self, queue: EventQueue, cursor: SinkCursor) -> None:
        self._queue, self.cursor, self.sink = queue, cursor, cursor.sink
        self.error: str | None = None
        """Why the sink is not accepting events, or None if it is."""
        self.delivered = 0
        self._resume_at = 0.0
        self._closing = False
        self._sender = asyncio.create_task(self._send_loop())

    async def close(self) -> None:
        """Gives the sink two seconds to take the waiting events, and then closes it."""
        self._closing = True
        self.cursor.arrival.set()
        with suppress(asyncio.TimeoutError):
            async with async_timeout.timeout(_MAX_CLOSE_SECONDS):
                await self._sender
        await self.sink.close()

    async def _send_loop(self) -> None:
        retrying = AsyncRetrying(self._pause, wait=_PAUSES, retry=retry_if_result(bool))
        while True:
            await retrying(self._send_batch)
            if not self.cursor.waiting:
                self.cursor.is_dropping = False
                if self._closing:
                    return
                self.cursor.arrival.clear()
                with suppress(asyncio.TimeoutError):
                    async with async_timeout.timeout(_IDLE_SECONDS):
                        await self.cursor.arrival.wait()

    async def _pause(self, seconds: float) -> None:
        """Waits before a retry, and meanwhile keeps the backlog within the sink's `buffer`."""
        until = max(time.monotonic() + seconds, self._resume_at)
        while (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _TRIM_SECONDS))
            with suppress(StoreError):
                await self._fill_batch()

    async def _send_batch(self) -> str | None:
        """Sends one batch. Returns the reason, if some of it must be sent again."""
        try:
            await self._fill_batch()
            # A batch may be empty, so that a wrong URL or a lost sink shows before an event is due.
            batch = [message for _, message in islice(self.cursor.batch, self.sink.batch)]
            refusals = await self.sink.deliver(batch)
        except (SinkUnavailableError, StoreError) as error:
            return self._set_error(str(error))
        for message, refusal in zip(batch, refusals, strict=False):
            if refusal and not refusal.final:  # those after it are sent again too, in order
                self._resume_at = time.monotonic() + refusal.retry_after
                return self._set_error(refusal.reason)
            self._record_outcome(message.stream, refusal)
        return self._set_error(None)

    async def _fill_batch(self) -> None:
        """Reads the next events, and drops the oldest while more wait than the sink's `buffer`."""
        cursor = self.cursor
        while cursor.waiting:
            if not cursor.batch:
                await self._queue.read(cursor)
            elif self.sink.buffer and cursor.waiting > self.sink.buffer:
                warn_of_loss(cursor, "its buffer is full")
                self._queue.advance(cursor, is_lost=True)
            else:
                return

    def _record_outcome(self, stream: str, refusal: Refusal | None) -> None:
        self._queue.advance(self.cursor, is_lost=refusal is not None)
        errors = self._queue.tally_of(stream).output_errors
        if refusal is None:
            self.delivered += 1
            errors.pop(self.sink.name, None)
            return
        error = f"{self.sink.title} refuses its events: {refusal.reason}"
        if self.sink.name not in errors:
            log.warning("Stream %s: %s", stream, error)
        errors[self.sink.name] = error

    def _set_error(self, reason: str | None) -> str | None:
        if reason and not self.error:
            log.warning("%s takes no events, so they wait for it: %s", self.sink.title, reason)
        elif self.error and not reason:
            log.info("%s is back.", self.sink.title)
        self.error = reason
        return reason
