"""A bounded buffer before a sink. It retries while the sink is away, and counts deliveries."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from contextlib import suppress
from dataclasses import dataclass

from tenacity import AsyncRetrying, retry_if_result, wait_exponential

from boxcar.streams.sinks.sink import Message, Refusal, Sink, SinkUnavailableError
from boxcar.streams.tally import Tally

log = logging.getLogger(__name__)

_MAX_BUFFERED_BYTES = 64 * 2**20
_PAUSES = wait_exponential(multiplier=0.5, max=2)
_IDLE_SECONDS, _CLOSE_SECONDS = 5, 2


@dataclass
class Delivery:
    """One event on its way to every sink. It is counted once, as published or as dropped."""

    message: Message
    tally: Tally
    sinks_left: int
    lost: bool = False

    def count_taken(self) -> None:
        self.sinks_left -= 1
        if not self.sinks_left:
            self.tally.published += 1

    def count_lost(self, sink: Sink) -> None:
        if not self.lost:
            self.tally.dropped[sink.name] += 1
        self.lost = True


class Outbox:
    def __init__(self, sink: Sink) -> None:
        self.sink = sink
        self.error: str | None = None
        """Why the sink takes no events just now."""
        self.delivered = self.dropped = 0
        self._buffer: deque[Delivery] = deque()
        self._bytes = self._on_their_way = 0
        self._arrival = asyncio.Event()
        self._closing = False
        self._sender = asyncio.create_task(self._send_always())

    @property
    def buffered(self) -> int:
        return len(self._buffer) + self._on_their_way

    def add(self, delivery: Delivery) -> None:
        self._buffer.append(delivery)
        self._bytes += len(delivery.message.text)
        self._drop_oldest()
        self._arrival.set()

    async def close(self) -> None:
        self._closing = True
        self._arrival.set()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._sender, _CLOSE_SECONDS)
        if self.buffered:
            log.warning("%s never got the last %d events.", self.sink.title, self.buffered)
        await self.sink.close()

    async def _send_always(self) -> None:
        retrying = AsyncRetrying(wait=_PAUSES, retry=retry_if_result(bool))
        while True:
            await retrying(self._send_oldest)
            if not self._buffer:
                if self._closing:
                    return
                self._arrival.clear()
                alarm = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._arrival.set)
                await self._arrival.wait()
                alarm.cancel()

    async def _send_oldest(self) -> str | None:
        """Sends one batch. Returns the reason, if some of it must be sent again."""
        # A batch may be empty, so that a wrong URL or a lost sink shows before an event is due.
        batch = [self._take_oldest() for _ in range(min(self.sink.batch, len(self._buffer)))]
        self._on_their_way = len(batch)
        unsent, reason = await self._send(batch)
        self._on_their_way = 0
        self._report(reason)
        self._buffer.extendleft(reversed(unsent))
        self._bytes += sum(len(each.message.text) for each in unsent)
        self._drop_oldest()
        return reason

    async def _send(self, batch: list[Delivery]) -> tuple[list[Delivery], str | None]:
        """Returns the events to send again later, and why."""
        try:
            refusals = await self.sink.deliver([delivery.message for delivery in batch])
        except SinkUnavailableError as error:
            return batch, str(error)

        unsent, reason = [], None
        for delivery, refusal in zip(batch, refusals, strict=True):
            if refusal is None:
                self.delivered += 1
                delivery.count_taken()
                delivery.tally.output_errors.pop(self.sink.name, None)
            elif refusal.final:
                self._give_up(delivery, refusal)
            else:
                unsent.append(delivery)
                reason = refusal.reason
        return unsent, reason

    def _give_up(self, delivery: Delivery, refusal: Refusal) -> None:
        error = f"{self.sink.title} refuses its events: {refusal.reason}"
        if self.sink.name not in delivery.tally.output_errors:
            log.warning("Stream %s: %s", delivery.message.stream, error)
        delivery.tally.output_errors[self.sink.name] = error
        self._lose(delivery)

    def _lose(self, delivery: Delivery) -> None:
        self.dropped += 1
        delivery.count_lost(self.sink)

    def _take_oldest(self) -> Delivery:
        oldest = self._buffer.popleft()
        self._bytes -= len(oldest.message.text)
        return oldest

    def _drop_oldest(self) -> None:
        while len(self._buffer) > self.sink.buffer or self._bytes > _MAX_BUFFERED_BYTES:
            self._lose(self._take_oldest())

    def _report(self, reason: str | None) -> None:
        if reason and not self.error:
            log.warning("%s takes no events, so they are buffered: %s", self.sink.title, reason)
        elif self.error and not reason:
            log.info("%s is back.", self.sink.title)
        self.error = reason
