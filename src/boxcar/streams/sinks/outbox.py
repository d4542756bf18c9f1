"""What waits for one sink, in memory and then on disk, and sending it until the sink takes it."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import async_timeout
from tenacity import AsyncRetrying, retry_if_result, wait_random_exponential

from boxcar.streams.event_store.database import Database, StoreError
from boxcar.streams.event_store.retention import Lost
from boxcar.streams.event_store.waiting import Queued, oldest_waiting
from boxcar.streams.sinks.ledger import Ledger
from boxcar.streams.sinks.sink import Refusal, Sink, SinkUnavailableError

log = logging.getLogger(__name__)

# Events stay in memory for under a second, unless the store cannot be written.
_MAX_IN_MEMORY, _MAX_BYTES_IN_MEMORY = 10_000, 64 * 2**20
_READ_AT_ONCE = 256
_PAUSES = wait_random_exponential(multiplier=0.5, min=0.25, max=2)
_IDLE_SECONDS, _TRIM_SECONDS, _CLOSE_SECONDS = 5, 0.25, 2


class Outbox:
    """From the oldest to the newest, its events are in hand, on disk, and in memory."""

    def __init__(self, sink: Sink, database: Database, ledger: Ledger) -> None:
        self.sink, self._database, self._ledger = sink, database, ledger
        self.error: str | None = None
        """Why the sink takes no events just now."""
        self.delivered = self.dropped = 0
        self._in_hand: deque[Queued] = deque()
        self._in_memory: deque[Queued] = deque()
        self._on_disk = self._bytes = 0
        self._taken_to = self._saved_to = self._deleted_to = 0
        """The last numbers that were taken in hand, written to disk, and deleted there."""
        self._resume_at = 0.0
        self._is_dropping = self._closing = False
        self._arrival = asyncio.Event()
        ledger.positions[sink.name] = 0
        self._sender = asyncio.create_task(self._send_always())

    @property
    def buffered(self) -> int:
        return len(self._in_hand) + self._on_disk + len(self._in_memory)

    def resume(self, count: int, last: int) -> None:
        """Takes up the events that an earlier run left on disk."""
        self._on_disk, self._saved_to = count, last
        self._arrival.set()

    def add(self, queued: Queued) -> None:
        self._in_memory.append(queued)
        self._bytes += len(queued.message.text)
        while len(self._in_memory) > _MAX_IN_MEMORY or self._bytes > _MAX_BYTES_IN_MEMORY:
            oldest = self._oldest_in_memory()
            self._count_lost(oldest.number, oldest.message.stream, "the store cannot be written")
        self._arrival.set()

    def unsaved(self) -> list[Queued]:
        return [each for each in (*self._in_hand, *self._in_memory) if each.number > self._saved_to]

    def unsaved_position(self) -> int | None:
        """Its position, if the disk still has events from before that."""
        position = self._ledger.positions[self.sink.name]
        return position if self._deleted_to < min(position, self._saved_to) else None

    def mark_saved(self, last: int | None, position: int | None) -> None:
        """The disk now has its events up to the number `last`, and none up to `position`."""
        self._saved_to, self._deleted_to = last or self._saved_to, position or self._deleted_to
        while self._in_memory and self._in_memory[0].number <= self._saved_to:
            self._oldest_in_memory()
            self._on_disk += 1

    def mark_lost(self, lost: Iterable[Lost]) -> None:
        """The store has deleted these. Those that are in hand are still sent."""
        for sink, number, stream in lost:
            if sink == self.sink.name and number > self._taken_to:
                self._on_disk -= 1
                self._count_lost(number, stream, "the store has reached a limit")

    async def close(self) -> None:
        self._closing = True
        self._arrival.set()
        with suppress(asyncio.TimeoutError):
            async with async_timeout.timeout(_CLOSE_SECONDS):
                await self._sender
        await self.sink.close()

    async def _send_always(self) -> None:
        retrying = AsyncRetrying(self._pause, wait=_PAUSES, retry=retry_if_result(bool))
        while True:
            await retrying(self._send_oldest)
            if not self.buffered:
                self._is_dropping = False
                if self._closing:
                    return
                self._arrival.clear()
                with suppress(asyncio.TimeoutError):
                    async with async_timeout.timeout(_IDLE_SECONDS):
                        await self._arrival.wait()

    async def _pause(self, seconds: float) -> None:
        until = max(time.monotonic() + seconds, self._resume_at)
        while (left := until - time.monotonic()) > 0:
            await asyncio.sleep(min(left, _TRIM_SECONDS))
            with suppress(StoreError):
                await self._fill_hand()

    async def _send_oldest(self) -> str | None:
        """Sends one batch. Returns the reason, if some of it must be sent again."""
        try:
            await self._fill_hand()
            # A batch may be empty, so that a wrong URL or a lost sink shows before an event is due.
            batch = [each.message for each in list(self._in_hand)[: self.sink.batch]]
            refusals = await self.sink.deliver(batch)
        except (SinkUnavailableError, StoreError) as error:
            return self._report(str(error))
        for refusal in refusals:
            if (
                refusal and not refusal.final
            ):  # those after it are sent again too, to keep the order
                self._resume_at = time.monotonic() + refusal.retry_after
                return self._report(refusal.reason)
            self._finish_oldest(refusal)
        return self._report(None)

    async def _fill_hand(self) -> None:
        """Takes the next events in hand, and drops those past the sink's own limit."""
        while self.buffered:
            if not self._in_hand:
                self._in_hand.extend(await self._next_events())
                self._taken_to = self._in_hand[-1].number if self._in_hand else self._taken_to
            elif self.sink.buffer and self.buffered > self.sink.buffer:
                oldest = self._passed()
                self._count_lost(oldest.number, oldest.message.stream, "its buffer is full")
            else:
                return

    async def _next_events(self) -> list[Queued]:
        if not self._on_disk:
            count = min(_READ_AT_ONCE, len(self._in_memory))
            return [self._oldest_in_memory() for _ in range(count)]
        read = partial(oldest_waiting, self.sink.name, self._taken_to, _READ_AT_ONCE)
        events = await self._database.run(read)
        if not events:  # a damaged store took them with it
            self.dropped, self._on_disk = self.dropped + self._on_disk, 0
        self._on_disk = max(0, self._on_disk - len(events))
        return events

    def _oldest_in_memory(self) -> Queued:
        self._bytes -= len(self._in_memory[0].message.text)
        return self._in_memory.popleft()

    def _passed(self) -> Queued:
        self._ledger.positions[self.sink.name] = self._in_hand[0].number
        return self._in_hand.popleft()

    def _finish_oldest(self, refusal: Refusal | None) -> None:
        number, _, _, (stream, _, _) = self._passed()
        errors = self._ledger.tally_of(stream).output_errors
        self._ledger.count(self.sink.name, number, stream, is_lost=refusal is not None)
        if refusal is None:
            self.delivered += 1
            errors.pop(self.sink.name, None)
            return
        self.dropped += 1
        error = f"{self.sink.title} refuses its events: {refusal.reason}"
        if self.sink.name not in errors:
            log.warning("Stream %s: %s", stream, error)
        errors[self.sink.name] = error

    def _count_lost(self, number: int, stream: str, why: str) -> None:
        if not self._is_dropping:
            log.warning("%s is losing its oldest events, as %s.", self.sink.title, why)
        self._is_dropping = True
        self.dropped += 1
        self._ledger.count(self.sink.name, number, stream, is_lost=True)

    def _report(self, reason: str | None) -> str | None:
        if reason and not self.error:
            log.warning("%s takes no events, so they wait for it: %s", self.sink.title, reason)
        elif self.error and not reason:
            log.info("%s is back.", self.sink.title)
        self.error = reason
        return reason
