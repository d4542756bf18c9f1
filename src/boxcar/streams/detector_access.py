"""What streams need of the detectors, and taking turns at them."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from boxcar.client.description import Description
from boxcar.client.tiles import for_tiles, tiles_of, with_tiles
from boxcar.core.arrays import Pixels
from boxcar.core.detections import Detections
from boxcar.core.errors import OverloadedError, RequestError
from boxcar.core.timing import Timing

MAX_TILES, _MAX_TILES_AT_ONCE = 256, 16


class Answer(NamedTuple):
    found: Detections
    model: str
    version: int
    timing: Timing | None = None


class Detectors(Protocol):
    """The served detectors. Each method raises a `BoxcarError` for one that is not served."""

    def labels(self) -> Mapping[str, Sequence[str]]:
        """The class names of each."""

    def describe(self, name: str | None) -> tuple[str, Description]: ...

    async def detect(
        self, name: str | None, image: bytes, options: Mapping[str, str]
    ) -> Answer: ...

    async def wait_for_description(self, name: str) -> None:
        """Waits until `describe` knows of the version that answered last."""

    async def run_crops(self, name: str | None, crops: bytes) -> Detections:
        """A pipeline's answer to an encoded `CropRequest`."""


class Turns:
    """Limits the frames at each detector to what keeps it busy.

    More would grow old in its queue.
    """

    def __init__(self) -> None:
        self._queues: dict[str, tuple[int, asyncio.Semaphore]] = {}

    async def wait(self, name: str, description: Description) -> Callable[[], None]:
        """Waits for a turn, in the order of asking. Returns the function that ends the turn."""
        room = 2 * description.at_once
        if name not in self._queues or self._queues[name][0] != room:
            self._queues[name] = room, asyncio.Semaphore(room)
        semaphore = self._queues[name][1]
        await semaphore.acquire()
        return semaphore.release


async def tiled_answer(
    whole: Answer,
    side: int,
    read_rgb: Callable[[], Awaitable[Pixels]],
    detect: Callable[[bytes, Mapping[str, str]], Awaitable[Answer]],
    description: Description,
    parameters: Mapping[str, str],
) -> Answer:
    """Adds the tiles to `whole`, within a server's limits, and all from one version."""
    width, height = whole.found.size
    options = description.options_for(parameters)
    tiles = tiles_of(width, height, side, options.region)
    if len(tiles) == 1:
        return whole
    if len(tiles) > MAX_TILES:
        raise RequestError(
            f"A tile of {side} cuts {width}x{height} pixels into {len(tiles)} tiles, and the limit "
            f"is {MAX_TILES}. Pass a larger one."
        )

    of_a_tile = for_tiles(parameters, options)

    async def found_in(tile: bytes) -> Detections:
        if (answer := await detect(tile, of_a_tile)).version != whole.version:
            raise OverloadedError("Another version went live between the tiles. Try again.")
        return answer.found

    at_once = min(description.at_once, _MAX_TILES_AT_ONCE)
    found = await with_tiles(whole.found, await read_rgb(), tiles, found_in, options, at_once)
    return Answer(found, whole.model, whole.version)
