"""The set of running streams, and the edits that the API makes to it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any

from boxcar.core.errors import FileError, UsageError
from boxcar.core.passwords import shown
from boxcar.streams.decoding import Decoding
from boxcar.streams.detector_access import Detectors, DetectorSlots
from boxcar.streams.model_choice import ModelChoice
from boxcar.streams.overlay import Overlay
from boxcar.streams.replicas import Replica
from boxcar.streams.reporter import Outputs, Reporter, close_visits_left_open
from boxcar.streams.runner import Runner, Shared
from boxcar.streams.stream import MAX_STREAMS, Stream

Precondition = Callable[[str | None], None]
"""A check that gets a stream's revision just before an edit, and raises to refuse the edit."""

_ONLY_REPLICA = Replica()


class Streams:
    """Keeps one `Runner` for each stream that this replica reads.

    The `Overlay` says which streams should exist: it is the streams file, with the API's edits on
    top. The gateway's routes call `put`, `patch` and `delete`, which run one at a time. Each edit
    is checked, written to the overlay's file and only then applied to the runners, so a restart
    runs the same streams.

    It also opens the event store, once there is a stream or a query that needs it.
    """

    def __init__(
        self,
        overlay: Overlay,
        detectors: Detectors,
        outputs: Outputs,
        replica: Replica = _ONLY_REPLICA,
    ) -> None:
        self._replica = replica
        self.runners: dict[str, Runner] = {}
        self._overlay, self.outputs = overlay, outputs
        self._shared = Shared(detectors, DetectorSlots(), Decoding())
        self._editing = asyncio.Lock()

    async def start(self) -> None:
        """Starts the streams. A gateway that has none makes no event store."""
        publisher = self.outputs.publisher
        if self._own_streams() or (publisher.outboxes and publisher.store.database.path.exists()):
            await self._open_store()
        self._sync_runners()

    async def with_history(self) -> set[str]:
        """Returns the ids of the streams that run here, or ever did."""
        publisher = self.outputs.publisher
        if not publisher.is_open and publisher.store.database.path.exists():
            async with self._editing:
                await self._open_store()
        return publisher.known_streams

    def revision(self, name: str) -> str | None:
        """A hash of a stream's settings, or None if there is no such stream."""
        return self.runners[name].reporter.revision() if name in self.runners else None

    def describe(self, name: str) -> dict[str, Any]:
        """Returns a stream's settings and its status, as the API shows them."""
        reporter = self.runners[name].reporter
        status = reporter.status()
        status["error"] = status["error"] or self.outputs.publisher.problem()
        return reporter.stream.to_dict() | {"status": status}

    def why_not_here(self, name: str) -> str | None:
        """Returns a message if the stream with this id belongs to another replica."""
        owner = self._replica.owner(name)
        if owner == self._replica.ordinal:
            return None
        return (
            f"The stream {shown(name)} falls to replica {owner}, and this is replica "
            f"{self._replica.ordinal}. Call that one."
        )

    async def put(self, name: str, given: Any, check: Precondition) -> bool:
        """Adds or replaces a stream. Returns whether it is new."""
        async with self._editing:
            check(self.revision(name))
            new = name not in self.runners
            if new and (reason := self.why_not_here(name)):
                raise UsageError(reason)
            if new and len(self.runners) >= MAX_STREAMS:
                raise UsageError(f"One server takes at most {MAX_STREAMS} streams. Delete one.")
            changed = self._overlay.with_stream(name, given)
            self._check(changed.stream(name))
            await self._open_store()
            await self._save_and_apply(changed)
            return new

    async def patch(self, name: str, given: Any, check: Precondition) -> None:
        """Applies a JSON merge patch to a stream's settings."""
        async with self._editing:
            check(self.revision(name))
            changed = self._overlay.with_patch(name, given)
            if given.keys() != {"paused"}:  # pausing must work even if its settings fail
                self._check(changed.stream(name))
            await self._save_and_apply(changed)

    async def delete(self, name: str, check: Precondition) -> None:
        async with self._editing:
            check(self.revision(name))
            await self._save_and_apply(self._overlay.without(name))
        await self.outputs.publisher.saved()  # its visits have ended, and its recording is rewound

    async def close(self) -> None:
        for runner in self.runners.values():
            runner.stop()
            runner.reporter.end()
        await asyncio.gather(*(output.close() for output in self.outputs))

    def _check(self, stream: Stream) -> None:
        """Checks new settings against the detector that they would use."""
        detectors, runner = self._shared.detectors, self.runners.get(stream.id)
        choice = runner.reporter.model if runner else ModelChoice(None)
        model = choice.checked(stream, detectors.labels())
        stream.check_suits(detectors.describe(model)[1])

    async def _open_store(self) -> None:
        if not self.outputs.publisher.is_open:
            await self.outputs.publisher.open()
            close_visits_left_open(self.outputs.publisher)

    async def _save_and_apply(self, overlay: Overlay) -> None:
        try:
            await asyncio.to_thread(overlay.write)
        except OSError as error:
            raise FileError(
                f"Nothing was changed, as {overlay.path} cannot be written ({error.strerror}). "
                "Start the server with another --streams-overlay."
            ) from error
        self._overlay = overlay
        self._sync_runners()

    def _own_streams(self) -> dict[str, Stream]:
        # A stream that was added through this replica's API stays here, as no other knows of it.
        return {
            name: stream
            for name, stream in self._overlay.streams().items()
            if name not in self._overlay.base or not self.why_not_here(name)
        }

    def _sync_runners(self) -> None:
        """Starts, updates and stops runners, so that they match the overlay."""
        wanted = self._own_streams()
        old = self.runners
        self.runners = {}
        self._shared.decoding.streams = sum(not stream.paused for stream in wanted.values())
        for name, stream in wanted.items():
            if name in old:
                self.runners[name] = old.pop(name)
                self.runners[name].adopt(stream)
            else:
                self.runners[name] = Runner(Reporter(stream, self.outputs), self._shared)
        for runner in old.values():
            runner.stop()
            runner.reporter.model = ModelChoice(None)  # if it is added again, it chooses afresh
            runner.reporter.rewind()
