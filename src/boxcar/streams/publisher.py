"""Writing events to the store, and then telling the sinks and the watchers of them.

An event of a zone or a line is held, with all that follow it, until the store has it. Any other
event goes out at once, and is written only if a sink still lacks it at the next write. Each write
has the streams' states from the same instant, so a restart finds the two in step.
"""

from __future__ import annotations

import asyncio
import json
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import async_timeout

from boxcar.streams.event_store.database import StoreError
from boxcar.streams.event_store.queries import stream_states
from boxcar.streams.event_store.store import EventStore
from boxcar.streams.event_store.waiting import Queued, backlogs
from boxcar.streams.event_store.writing import Change, Transaction
from boxcar.streams.previews import Previews
from boxcar.streams.sinks.ledger import Ledger
from boxcar.streams.sinks.outbox import Outbox
from boxcar.streams.sinks.server_sent import ServerSentEvents
from boxcar.streams.sinks.sink import Message, Sink
from boxcar.streams.stages.counts import Rename
from boxcar.streams.stream_state import StreamState
from boxcar.streams.tally import Tally

log = logging.getLogger(__name__)

_WATCHER_BACKLOG = 1000
_WRITE_SECONDS = 0.5
_MIN_WRITE_SECONDS = 0.05  # between writes, so that a crowd's events share them
_SNAPSHOT_SECONDS, _SAVED_SECONDS = 5, 2
_MAX_HELD, _MAX_UNWRITTEN = 10_000, 10_000


class _Held(NamedTuple):
    event: dict[str, Any]
    tally: Tally | None
    snapshot: asyncio.Future[None] | None


class Publisher:
    def __init__(self, sinks: Sequence[Sink], store: EventStore) -> None:
        self.store, self._ledger = store, Ledger()
        self.outboxes = [Outbox(sink, store.database, self._ledger) for sink in sinks]
        self.watchers, self.previews = ServerSentEvents(_WATCHER_BACKLOG), Previews(self.saved)
        self.states: dict[str, StreamState] = {}
        """Each stream's state at the last write, also of those that no longer run."""
        self._changed: dict[str, Callable[[], StreamState]] = {}
        self._unwritten_states: set[str] = set()
        self._changes: list[Change] = []
        self._held: list[_Held] = []
        self._number = self._replacements = 0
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

    async def open(self) -> None:
        """Opens the store, and takes up what an earlier run left. Call it before `publish`."""
        database = self.store.database
        await database.open()
        waiting: dict[str, tuple[int, int]] = {}
        try:
            waiting, self.states = await database.run(lambda db: (backlogs(db), stream_states(db)))
        except StoreError:
            if not database.replacements:  # else it was damaged, and is now empty
                raise
        self._number = max((last for _, last in waiting.values()), default=0)
        for outbox in self.outboxes:
            outbox.resume(*waiting.pop(outbox.sink.name, (0, 0)))
        for name, (count, _) in waiting.items():
            log.warning("%d events wait in the store until the server runs with --%s.", count, name)
        self._writer = asyncio.create_task(self._write_always())

    def publish(
        self,
        event: dict[str, Any],
        tally: Tally | None,
        snapshot: asyncio.Future[None] | None = None,
    ) -> None:
        """`tally` counts it, if it is a frame's. It is held until its `snapshot` is written."""
        if len(self._held) >= _MAX_HELD and tally and not event.get("events"):  # the disk hangs
            tally.dropped["store"] += 1
            self.store.count_dropped(Counter({("waiting", "disk"): 1}))
        elif event.get("events") or self._held or self._is_urgent.is_set():
            self._held.append(_Held(event, tally, snapshot))
            if event.get("events"):
                self._changes.append(Change(event["stream"], event))
                self.write_first()
        else:
            self._tell(self._queued(event), tally)

    def rename(self, stream: str, rename: Rename) -> None:
        self._changes.append(Change(stream, rename))
        self.write_first()

    def remember(self, stream: str, state: Callable[[], StreamState]) -> None:
        """Has the next write ask for this stream's state."""
        self._changed[stream] = state

    def remembers(self, stream: str) -> bool:
        """Whether this stream has a state, written or not."""
        return stream in self._changed or stream in self.states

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
            for outbox in (each for each in self.outboxes if each.buffered):
                log.warning("%d events %s --%s.", outbox.buffered, fate, outbox.sink.name)
            if self._changes:
                log.error("The store lacks the last %d frames' events.", len(self._changes))
            await self.store.database.close()

    async def _write_always(self) -> None:
        while not self._closing or self._is_urgent.is_set():
            with suppress(asyncio.TimeoutError):
                async with async_timeout.timeout(_WRITE_SECONDS - _MIN_WRITE_SECONDS):
                    await self._is_urgent.wait()
            await self._write()
            if lost := await self.store.enforce_limits():
                for outbox in self.outboxes:
                    outbox.mark_lost(lost)
                self._ledger.forget_passed()
            await asyncio.sleep(_MIN_WRITE_SECONDS)

    async def _write(self, is_last: bool = False) -> bool:
        is_durable, is_saved = self._is_urgent.is_set(), self._is_saved
        self._is_urgent.clear()
        held, changes, states = self._held[:], self._changes[:], self._take_states()
        if snapshots := [each.snapshot for each in held if each.snapshot]:
            await asyncio.wait(snapshots, timeout=_SNAPSHOT_SECONDS)
        queued = [self._queued(each.event) for each in held]
        waiting = {each.sink.name: each.unsaved() + queued for each in self.outboxes}
        positions = {each.sink.name: each.unsaved_position() for each in self.outboxes}
        moved = {sink: position for sink, position in positions.items() if position}
        transaction = Transaction(changes, states, waiting, moved, is_durable or is_last)
        is_written = not transaction or await self.store.write(transaction, may_wait=not is_last)

        for each, event in zip(held, queued, strict=True):
            self._tell(event, each.tally)
        del self._held[: len(held)]
        if not self._is_urgent.is_set():  # what came meanwhile needs no write
            for each in self._held:
                self._tell(self._queued(each.event), each.tally)
            self._held.clear()
        is_saved.set()
        if is_written:
            del self._changes[: len(changes)]
            self._unwritten_states.clear()
            for outbox in self.outboxes:
                own = waiting[outbox.sink.name]
                outbox.mark_saved(own[-1].number if own else None, positions[outbox.sink.name])
        if dropped := self._changes[:-_MAX_UNWRITTEN]:
            count = sum(len(what["events"]) for _, what in dropped if isinstance(what, dict))
            self.store.count_dropped(Counter({("events", "disk"): count}))
            del self._changes[: len(dropped)]
        return is_written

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

    def _queued(self, event: dict[str, Any]) -> Queued:
        self._number += 1
        message = Message(event["stream"], json.dumps(event), event["id"])
        return Queued(self._number, round(1000 * time.time()), bool(event.get("events")), message)

    def _tell(self, queued: Queued, tally: Tally | None) -> None:
        self._ledger.enter(queued.number, queued.message.stream, tally)
        self.watchers.send(queued.message.stream, queued.message.text)
        for outbox in self.outboxes:
            outbox.add(queued)
