"""What streams need of the detectors, and taking turns at them."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

from boxcar.client.asynchronous import Description
from boxcar.core.detections import Detections
from boxcar.core.timing import Timing


class Answer(NamedTuple):
    found: Detections
    model: str
    version: int
    timing: Timing | None = None


class Detectors(Protocol):
    """Both raise a `BoxcarError` for a detector that is not served."""

    def describe(self, name: str | None) -> tuple[str, Description]: ...

    async def detect(
        self, name: str | None, image: bytes, options: Mapping[str, str]
    ) -> Answer: ...


class Turns:
    """Gives each detector the frames that keep it busy. More would only grow old in its queue."""

    def __init__(self) -> None:
        self._queues: dict[str, tuple[int, asyncio.Semaphore]] = {}

    async def wait(self, name: str, description: Description) -> Callable[[], None]:
        """In order of asking. Returns the call that ends the turn."""
        room = 2 * description.at_once
        if name not in self._queues or self._queues[name][0] != room:
            self._queues[name] = room, asyncio.Semaphore(room)
        semaphore = self._queues[name][1]
        await semaphore.acquire()
        return semaphore.release
