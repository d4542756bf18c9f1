"""What streams need from the detectors, and how they share them."""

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
    """What a detector found in one image, and which version found it."""

    found: Detections
    model: str
    version: int
    timing: Timing | None = None


class Detectors(Protocol):
    """The served detectors. Each method raises a `BoxcarError` for one that is not served."""

    def labels(self) -> Mapping[str, Sequence[str]]:
        """Returns each detector's class names, by the detector's name."""

    def describe(self, name: str | None) -> tuple[str, Description]: ...

    async def detect(
        self, name: str | None, image: bytes, options: Mapping[str, str]
    ) -> Answer: ...

    async def wait_for_description(self, name: str) -> None:
        """Waits until `describe` knows of the version that answered last."""

    async def run_crops(self, name: str | None, crops: bytes) -> Detections:
        """Runs a pipeline's second stages on an encoded `CropRequest`."""


class DetectorSlots:
    """Limits the frames in flight at each detector to the number that keeps it busy.

    Any more would only grow old in its queue, while the cameras have newer ones.
    """

    def __init__(self) -> None:
        self._semaphores: dict[str, tuple[int, asyncio.Semaphore]] = {}

    async def wait(self, name: str, description: Description) -> Callable[[], None]:
        """Waits for a free slot, first come first served. Returns the function that frees it."""
        slots = 2 * description.at_once
        if name not in self._semaphores or self._semaphores[name][0] != slots:
            self._semaphores[name] = slots, asyncio.Semaphore(slots)
        semaphore = self._semaphores[name][1]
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
    """Detects in an image's tiles, and merges their objects with those of the `whole` image.

    Raises `OverloadedError` if another version answers a tile, so that the caller tries again.
    """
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

    tile_parameters = for_tiles(parameters, options)

    async def detect_in_tile(tile: bytes) -> Detections:
        if (answer := await detect(tile, tile_parameters)).version != whole.version:
            raise OverloadedError("Another version went live between the tiles. Try again.")
        return answer.found

    at_once = min(description.at_once, _MAX_TILES_AT_ONCE)
    found = await with_tiles(whole.found, await read_rgb(), tiles, detect_in_tile, options, at_once)
    return Answer(found, whole.model, whole.version)
