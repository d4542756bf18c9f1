"""The streams that run, and changing them."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from boxcar.core.errors import FileError, UsageError
from boxcar.streams.decoding import Decoding
from boxcar.streams.detector_access import Detectors, Turns
from boxcar.streams.overlay import Overlay
from boxcar.streams.passwords import shown
from boxcar.streams.replicas import Replica
from boxcar.streams.reporter import Outputs, Reporter
from boxcar.streams.runner import Runner, Shared
from boxcar.streams.stream import MAX_STREAMS

Labels = Mapping[str, Sequence[str]]
"""The class names of each served detector."""

_ALONE = Replica()


class Streams:
    def __init__(
        self, overlay: Overlay, detectors: Detectors, outputs: Outputs, replica: Replica = _ALONE
    ) -> None:
        self._replica = replica
        self.runners: dict[str, Runner] = {}
        self._overlay, self.outputs = overlay, outputs
        self._shared = Shared(detectors, Turns(), Decoding())
        self._editing = asyncio.Lock()
        self._follow()

    def describe(self, name: str) -> dict[str, Any]:
        reporter = self.runners[name].reporter
        status = reporter.status()
        status["error"] = status["error"] or self.outputs.publisher.problem()
        return reporter.stream.to_dict() | {"status": status}

    def elsewhere(self, name: str) -> str | None:
        """Returns a message if the stream with this id belongs to another replica."""
        owner = self._replica.owner(name, list(self._overlay.base))
        if owner == self._replica.ordinal:
            return None
        return (
            f"The stream {shown(name)} falls to replica {owner}, and this is replica "
            f"{self._replica.ordinal}. Call that one."
        )

    async def put(self, name: str, given: Any, labels: Labels) -> bool:
        """Adds or replaces a stream. Returns whether it is new."""
        async with self._editing:
            new = name not in self.runners
            if new and (elsewhere := self.elsewhere(name)):
                raise UsageError(elsewhere)
            if new and len(self.runners) >= MAX_STREAMS:
                raise UsageError(f"One server takes at most {MAX_STREAMS} streams. Delete one.")
            changed = self._overlay.with_stream(name, given)
            changed.stream(name).check(labels)
            await self._adopt(changed)
            return new

    async def patch(self, name: str, given: Any, labels: Labels) -> None:
        async with self._editing:
            changed = self._overlay.with_patch(name, given)
            if given.keys() != {"paused"}:  # also a stream that fails can be paused
                changed.stream(name).check(labels)
            await self._adopt(changed)

    async def delete(self, name: str) -> None:
        async with self._editing:
            await self._adopt(self._overlay.without(name))

    async def close(self) -> None:
        for runner in self.runners.values():
            runner.stop()
            runner.reporter.end()
        await asyncio.gather(*(output.close() for output in self.outputs))

    async def _adopt(self, overlay: Overlay) -> None:
        """Writes the overlay, and only then applies it, so that a restart runs the same streams."""
        try:
            await asyncio.to_thread(overlay.write)
        except OSError as error:
            raise FileError(
                f"Nothing was changed, as {overlay.path} cannot be written ({error.strerror}). "
                "Start the server with another --streams-overlay."
            ) from error
        self._overlay = overlay
        self._follow()

    def _follow(self) -> None:
        # One that was added here stays here, as no other replica knows of it.
        wanted = {
            name: stream
            for name, stream in self._overlay.streams().items()
            if name not in self._overlay.base or not self.elsewhere(name)
        }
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
            runner.reporter.end()
