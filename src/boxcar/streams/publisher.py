"""Writes events to the store, and then releases them to the sinks and to `GET /events`."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import async_timeout

from boxcar.streams.event_store.database import StoreError
from boxcar.streams.event_store.queue import EventQueue
from boxcar.streams.event_store.states import stream_states
from boxcar.streams.event_store.store import EventStore
from boxcar.streams.previews import Previews
from boxcar.streams.sinks.outbox import Outbox
from boxcar.streams.sinks.server_sent import ServerSentEvents
from boxcar.streams.sinks.sink import Sink
from boxcar.streams.stream_state import StreamState
from boxcar.streams.tally import Tally

log = logging.getLogger(__name__)

_MAX_SUBSCRIBER_BACKLOG = 1000
_WRITE_SECONDS = 0.5
_MIN_WRITE_SECONDS = 0.05  # a pause between writes, so that a burst of events shares one
_MAX_SNAPSHOT_WAIT_SECONDS, _MAX_SAVE_WAIT_SECONDS = 5, 2


class Publisher:
    """The one way out for all streams' events, and the only writer of the event store's rows.

    Each `Reporter` publishes its frames' events here. They join the `EventQueue`, from which one
    `Outbox` for each sink sends them on. A background task writes a transaction every half second,
    or sooner when a write is requested.

    An event of a zone or a line must be on disk before anyone sees it. So it requests a write, and
    it is held back, with every event behind it, until that write has ended. Any other event is
    released at once, and is written only if a sink still lacks it at the next write.

    Each transaction also holds the `StreamState` of the streams that changed, taken at the same
    instant as its events. After a kill, the stored counts therefore match the stored events.
    """

    def __init__(self, sinks: Sequence[Sink], store: EventStore) -> None:
        self.store, self._queue = store, EventQueue(store, sinks)
        self.outboxes = [Outbox(self._queue, cursor) for cursor in self._queue.cursors]
        self.subscribers = ServerSentEvents(_MAX_SUBSCRIBER_BACKLOG)
        self.previews = Previews(self.saved)
        self.states: dict[str, StreamState] = {}
        """Each stream's state at the last write. It includes streams that no longer run."""
        self._state_getters: dict[str, Callable[[], StreamState]] = {}
        """The streams that have changed since the last write, each with a getter of its state."""
        self._unwritten_states: set[str] = set()
        self._replacements = 0
        self._write_requested, self._write_finished = asyncio.Event(), asyncio.Event()
        self._write_finished.set()
        self._writer: asyncio.Task[None] | None = None
        self._closing = False

    @property
    def is_open(self) -> bool:
        return self._writer is not None

    @property
    def has_crashed(self) -> bool:
        return self._writer is not None and self._writer.done()

    @property
    def known_streams(self) -> set[str]:
        """The ids of all streams that have a state, whether or not it is written yet."""
        return {*self.states, *self._state_getters}

    async def open(self) -> None:
        """Opens the store, and loads the states and the queue of an earlier run.

        Call it before `publish`.
        """
        database = self.store.database
        await database.open()
        try:
            self.states = await database.run(stream_states)
            await self._queue.open()
        except StoreError:
            was_replaced = database.replacements > 0  # a damaged file gave way to an empty one
            if not was_replaced:
                raise
        self._writer = asyncio.create_task(self._write_loop())

    def publish(
        self,
        event: dict[str, Any],
        tally: Tally | None,
        snapshot: asyncio.Future[None] | None = None,
    ) -> None:
        """Queues an event for the store, the sinks and the subscribers.

        `tally` is where the frame is counted, or None for an event that belongs to no frame.
        `snapshot` is the task that writes its picture, which the event waits for.
        """
        follows_held = self._queue.released < self._queue.last
        self._queue.add(event, tally, snapshot)
        if event.get("events"):
            self.request_write()
        if not (follows_held or self._write_requested.is_set()):
            self._release(self._queue.last)

    def mark_changed(self, stream: str, state: Callable[[], StreamState]) -> None:
        """Marks a stream's state as changed. The next write calls `state` and stores it."""
        self._state_getters[stream] = state

    def state_of(self, stream: str) -> StreamState:
        """Returns a stream's latest state, or an empty one for a stream that is new."""
        if latest := self._state_getters.get(stream):
            return latest()
        return self.states.get(stream) or StreamState()

    def request_write(self) -> None:
        """Requests a write now. Events that are published from here on are held until it ends."""
        if not self._write_requested.is_set():
            self._write_finished = asyncio.Event()
        self._write_requested.set()

    async def saved(self) -> None:
        """Waits for the requested write, if there is one, but for two seconds at most.

        A route calls this before it replies with counts, so that a kill cannot undo them.
        """
        if not self._write_finished.is_set():
            with suppress(asyncio.TimeoutError):
                async with async_timeout.timeout(_MAX_SAVE_WAIT_SECONDS):
                    await self._write_finished.wait()

    def problem(self) -> str | None:
        """Returns the error of the store or of the first failing sink, or None."""
        failing = (each for each in self.outboxes if each.error)
        errors = (f"{each.sink.title} takes no events: {each.error}" for each in failing)
        return self.store.error or next(errors, None)

    async def close(self) -> None:
        """Writes what is pending, gives the sinks a moment to drain, and closes the store."""
        if self._writer:
            self._closing = True
            self.request_write()
            await self._writer
        self.subscribers.close()
        self.previews.subscribers.close()
        await asyncio.gather(*(outbox.close() for outbox in self.outboxes))
        if self._writer:
            is_written = await self._write(is_last=True)
            fate = "wait in the store for" if is_written else "may never reach"
            for cursor in (each for each in self._queue.cursors if each.waiting):
                log.warning("%d events %s --%s.", cursor.waiting, fate, cursor.sink.name)
            if unwritten := self._queue.unwritten_frames:
                log.error("The store lacks the last %d frames' events.", unwritten)
            await self.store.database.close()

    async def _write_loop(self) -> None:
        while not self._closing or self._write_requested.is_set():
            with suppress(asyncio.TimeoutError):
                async with async_timeout.timeout(_WRITE_SECONDS - _MIN_WRITE_SECONDS):
                    await self._write_requested.wait()
            await self._write()
            lost = await self.store.enforce_limits()
            self._queue.count_lost(lost, "the store has reached a limit")
            await asyncio.sleep(_MIN_WRITE_SECONDS)

    async def _write(self, is_last: bool = False) -> bool:
        """Writes one transaction, and releases the events that it held. Returns whether it worked.

        The events are released even if it failed, so that a full disk does not stop the sinks.
        """
        queue, finished = self._queue, self._write_finished
        is_durable = is_last or self._write_requested.is_set()
        self._write_requested.clear()
        last, states = queue.last, self._collect_states()
        if snapshots := queue.snapshots():
            await asyncio.wait(snapshots, timeout=_MAX_SNAPSHOT_WAIT_SECONDS)
        transaction = queue.transaction(last, states, is_durable)
        is_written = not transaction or await self.store.write(transaction, force=is_last)
        # Events that came during the write are released too, unless one of them needs a write.
        self._release(last if self._write_requested.is_set() else queue.last)
        queue.finish_write(transaction if is_written else None)
        finished.set()
        if is_written:
            self._unwritten_states.clear()
        return is_written

    def _release(self, last: int) -> None:
        for message in self._queue.release(last):
            self.subscribers.send(message.stream, message.text)

    def _collect_states(self) -> dict[str, str]:
        """Returns the states that are not on disk yet, as JSON by the stream's id."""
        if self._replacements != self.store.database.replacements:  # the file is a new one
            self._replacements = self.store.database.replacements
            self._unwritten_states.update(self.states)
        changed, self._state_getters = self._state_getters, {}
        for stream, latest in changed.items():
            if (state := latest()) != self.states.get(stream):
                self.states[stream] = state
                self._unwritten_states.add(stream)
        return {
            stream: json.dumps(self.states[stream].model_dump())
            for stream in self._unwritten_states
        }
