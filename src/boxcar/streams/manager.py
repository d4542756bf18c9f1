"""The streams that run, and changing them."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from boxcar.core.errors import FileError, UsageError
from boxcar.streams.decoding import Decoding
from boxcar.streams.detecting import Detectors, Turns
from boxcar.streams.overlay import Overlay
from boxcar.streams.publisher import Publisher
from boxcar.streams.runner import Runner, Shared
from boxcar.streams.stream import MOST_STREAMS
from boxcar.streams.tally import Tally


class Streams:
    def __init__(self, overlay: Overlay, detectors: Detectors, publisher: Publisher) -> None:
        self.runners: dict[str, Runner] = {}
        self._overlay, self._publisher = overlay, publisher
        self._shared = Shared(detectors, Turns(), Decoding(), publisher)
        self._editing = asyncio.Lock()
        self._follow()

    def describe(self, name: str) -> dict[str, Any]:
        runner = self.runners[name]
        status = runner.tally.to_dict()
        status["error"] = status["error"] or self._publisher.problem()
        return runner.stream.to_dict() | {"status": status}

    async def put(self, name: str, given: Any, labels: Mapping[str, Sequence[str]]) -> bool:
        """Returns whether the stream is new."""
        async with self._editing:
            new = name not in self.runners
            if new and len(self.runners) >= MOST_STREAMS:
                raise UsageError(f"One server takes at most {MOST_STREAMS} streams. Delete one.")
            changed = self._overlay.with_stream(name, given)
            changed.streams()[name].check(labels)
            await self._adopt(changed)
            return new

    async def delete(self, name: str) -> None:
        async with self._editing:
            await self._adopt(self._overlay.without(name))

    def stop(self) -> None:
        for runner in self.runners.values():
            runner.stop()

    async def _adopt(self, overlay: Overlay) -> None:
        """The file first, so that what runs is always what a restart would run."""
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
        wanted, old = self._overlay.streams(), self.runners
        self.runners = {}
        self._shared.decoding.streams = len(wanted)
        for name, runner in old.items():
            if wanted.get(name) != runner.stream:
                runner.stop()
        for name, stream in wanted.items():
            if name in old and old[name].stream == stream:
                self.runners[name] = old[name]
            else:
                tally = old[name].tally if name in old else Tally()
                self.runners[name] = Runner(stream, tally, self._shared)
