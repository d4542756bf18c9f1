"""Handing each event to every sink."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Sequence
from typing import Any

from boxcar.streams.previews import Previews
from boxcar.streams.sinks.outbox import Delivery, Outbox
from boxcar.streams.sinks.server_sent import ServerSentEvents
from boxcar.streams.sinks.sink import Message, Sink
from boxcar.streams.tally import Tally

_WATCHER_BACKLOG = 1000


class Publisher:
    def __init__(self, sinks: Sequence[Sink]) -> None:
        self.outboxes = [Outbox(sink) for sink in sinks]
        """Of the sinks that the user asked for."""
        self._watchers = ServerSentEvents(_WATCHER_BACKLOG)
        self._every_outbox = [*self.outboxes, Outbox(self._watchers)]
        self.previews = Previews()

    def publish(self, event: dict[str, Any], tally: Tally) -> None:
        message = Message(event["stream"], json.dumps(event), event["id"])
        delivery = Delivery(message, tally, len(self._every_outbox))
        for outbox in self._every_outbox:
            outbox.add(delivery)

    def problem(self) -> str | None:
        """Of the first sink that takes no events just now."""
        for outbox in self.outboxes:
            if outbox.error:
                return f"{outbox.sink.title} takes no events: {outbox.error}"
        return None

    def watch(self, stream: str | None, previews: bool) -> AsyncIterator[str]:
        """As server-sent events."""
        return (self.previews.sink if previews else self._watchers).watch(stream)

    async def close(self) -> None:
        await asyncio.gather(self.previews.sink.close(), *(o.close() for o in self._every_outbox))
