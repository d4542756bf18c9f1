"""Writing events to the store, and then telling the sinks and the watchers of them.

An event of a zone or a line is held, with all that follow it, until the store has it. Any other
event goes out at once, and is written only if a sink still lacks it at the next write. Each write
has the streams' states from the same instant, so a restart finds the two in step.
"""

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

_WATCHER_BACKLOG = 1000
_WRITE_SECONDS = 0.5
_MIN_WRITE_SECONDS = 0.05  # between writes, so that a crowd's events share them
_SNAPSHOT_SECONDS, _SAVED_SECONDS = 5, 2


class Publisher:
    def __init__(self, sinks: Sequence[Sink], store: EventStore) -> None:
        self.store, self._queue = store, EventQueue(store, sinks)
        self.outboxes = [Outbox(self._queue, cursor) for cursor in self._queue.cursors]
        self.watchers, self.previews = ServerSentEvents(_WATCHER_BACKLOG), Previews(self.saved)
        self.states: dict[str, StreamState] = {}
        """Each stream's state at the last write, also of those that no longer run."""
        self._changed: dict[str, Callable[[], StreamState]] = {}
        self._unwritten_states: set[str] = set()
        self._replacements = 0
        self._is_urgent, self._is_saved = asyncio.Event(), asyncio.Event()
        self._is_saved.set()
        self._writer: asyncio.Task[None] | None = None
        self._closing = False

    @property
    def is_open(self) -> bool:
        return self._writer is not None

    @property
    def has_crashed(self) -> bool:
        return self._writer is not None and self._writer.done()

    @property
    def remembered(self) -> set[str]:
        """The streams that have a state, written or not."""
        return {*self.states, *self._changed}

    async def open(self) -> None:
        """Opens the store, and takes up what an earlier run left. Call it before `publish`."""
        database = self.store.database
        await database.open()
        try:
            self.states = await database.run(stream_states)
            await self._queue.open()
        except StoreError:
            if not database.replacements:  # else it was damaged, and is now empty
                raise
        self._writer = asyncio.create_task(self._write_always())

    def publish(
        self,
        event: dict[str, Any],
        tally: Tally | None,
        snapshot: asyncio.Future[None] | None = None,
    ) -> None:
        """`tally` counts it, if it is a frame's. It is held until its `snapshot` is written."""
        follows_held = self._queue.released < self._queue.last
        self._queue.add(event, tally, snapshot)
        if event.get("events"):
            self.write_first()
        if not (follows_held or self._is_urgent.is_set()):
            self._release(self._queue.last)

    def remember(self, stream: str, state: Callable[[], StreamState]) -> None:
        """Has the next write ask for this stream's state."""
        self._changed[stream] = state

    def state_of(self, stream: str) -> StreamState:
        latest = self._changed.get(stream)
        return latest() if latest else self.states.get(stream) or StreamState()

    def write_first(self) -> None:
        """Holds the events that follow until the store has been written, and hastens that."""
        if not self._is_urgent.is_set():
            self._is_saved = asyncio.Event()
        self._is_urgent.set()

    async def saved(self) -> None:
        """Returns once the zones' and lines' events so far are on disk, or the disk is too slow."""
        if not self._is_saved.is_set():
            with suppress(asyncio.TimeoutError):
                async with async_timeout.timeout(_SAVED_SECONDS):
                    await self._is_saved.wait()

    def problem(self) -> str | None:
        """Says why the store or a sink takes no events, or returns None."""
        failing = (each for each in self.outboxes if each.error)
        errors = (f"{each.sink.title} takes no events: {each.error}" for each in failing)
        return self.store.error or next(errors, None)

    async def close(self) -> None:
        if self._writer:
            self._closing = True
            self.write_first()
            await self._writer
        self.watchers.close()
        self.previews.watchers.close()
        await asyncio.gather(*(outbox.close() for outbox in self.outboxes))
        if self._writer:
            is_written = await self._write(is_last=True)
            fate = "wait in the store for" if is_written else "may never reach"
            for cursor in (each for each in self._queue.cursors if each.waiting):
                log.warning("%d events %s --%s.", cursor.waiting, fate, cursor.sink.name)
            if self._queue.unwritten:
                log.error("The store lacks the last %d frames' events.", self._queue.unwritten)
            await self.store.database.close()

    async def _write_always(self) -> None:
        while not self._closing or self._is_urgent.is_set():
            with suppress(asyncio.TimeoutError):
                async with async_timeout.timeout(_WRITE_SECONDS - _MIN_WRITE_SECONDS):
                    await self._is_urgent.wait()
            await self._write()
            self._queue.lose(await self.store.enforce_limits(), "the store has reached a limit")
            await asyncio.sleep(_MIN_WRITE_SECONDS)

    async def _write(self, is_last: bool = False) -> bool:
        queue, is_durable, is_saved = self._queue, self._is_urgent.is_set(), self._is_saved
        self._is_urgent.clear()
        last, states = queue.last, self._take_states()
        if snapshots := queue.snapshots():
            await asyncio.wait(snapshots, timeout=_SNAPSHOT_SECONDS)
        transaction = queue.transaction(last, states, is_durable or is_last)
        is_written = not transaction or await self.store.write(transaction, may_wait=not is_last)
        # What came meanwhile needs no write, unless it has asked for one.
        self._release(last if self._is_urgent.is_set() else queue.last)
        queue.settle(transaction if is_written else None)
        is_saved.set()
        if is_written:
            self._unwritten_states.clear()
        return is_written

    def _release(self, last: int) -> None:
        for message in self._queue.release(last):
            self.watchers.send(message.stream, message.text)

    def _take_states(self) -> dict[str, str]:
        """The states that the store lacks, as JSON."""
        if self._replacements != (replacements := self.store.database.replacements):
            self._replacements = replacements
            self._unwritten_states.update(self.states)
        changed, self._changed = self._changed, {}
        for stream, latest in changed.items():
            if (state := latest()) != self.states.get(stream):
                self.states[stream] = state
                self._unwritten_states.add(stream)
        return {
            stream: json.dumps(self.states[stream].model_dump())
            for stream in self._unwritten_states
        }
