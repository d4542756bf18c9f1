"""A store with a past."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from boxcar.streams.event_store.retention import Retention
from boxcar.streams.event_store.store import EventStore
from boxcar.streams.publisher import Publisher

from tests.support.publishing import frame_event


def write_history(file, stream, timed, state=None):
    """`timed` has a time and an event's own fields, for each event."""

    async def write():
        publisher = Publisher([], EventStore(file, Retention(36_500, 2**30)))
        await publisher.open()
        for number, (at, fields) in enumerate(timed):
            seconds = datetime.fromisoformat(at).timestamp() if isinstance(at, str) else at
            event = {"id": f"old-{number}", "track_id": number, "label": "person"} | fields
            publisher.publish(frame_event(number, at=seconds, stream=stream, events=[event]), None)
        if state:
            publisher.mark_changed(stream, state.model_copy)
        await publisher.close()

    with ThreadPoolExecutor(1) as thread:  # a browser's loop may be running in this one
        thread.submit(asyncio.run, write()).result()
