"""A real publisher and event store, with a sink that is a list."""

import asyncio
import json
import time
from contextlib import asynccontextmanager

from boxcar.streams.event_store.retention import Retention
from boxcar.streams.event_store.store import EventStore
from boxcar.streams.event_store.times import iso_time
from boxcar.streams.publisher import Publisher
from boxcar.streams.sinks.sink import Refusal, Sink, SinkUnavailableError


class ListSink(Sink):
    title = "The list"

    def __init__(self, name="list", is_away=False, refusals=None, buffer=None):
        """`refusals` has those that it gives in turn, by the event's id."""
        self.name, self.buffer, self.is_away = name, buffer, is_away
        self.refusals, self.events = refusals or {}, []

    @property
    def ids(self):
        return [event["id"] for event in self.events]

    async def deliver(self, batch):
        if self.is_away:
            raise SinkUnavailableError("away")
        answers = [(self.refusals.get(each.id) or [None]).pop(0) for each in batch]
        self.events += [json.loads(m.text) for m, no in zip(batch, answers, strict=True) if not no]
        return answers

    async def close(self):
        pass


def never():
    return [Refusal("no", final=True)]


def publisher_at(folder, *sinks, days=90, quota=2**30):
    return Publisher(sinks, EventStore(folder / "events.sqlite3", Retention(days, quota)))


@asynccontextmanager
async def publishing(folder, *sinks, **limits):
    publisher = publisher_at(folder, *sinks, **limits)
    await publisher.open()
    try:
        yield publisher
    finally:
        await publisher.close()


def frame_event(id, *kinds, at=None, **more):
    """It has an event of the zone `door` for each of these types."""
    events = [{"id": f"{id}-{n}", "type": kind, "zone": "door"} for n, kind in enumerate(kinds)]
    when = {"captured_at": iso_time(at or time.time()), "position": None}
    return {"id": str(id), "stream": "gate", **when, "events": events, **more}


async def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.005)
