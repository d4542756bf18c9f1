"""Looking at a picture's tiles too, from the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping

from boxcar.client.asynchronous import Description
from boxcar.client.tiles import Tile, merge, tiles_of
from boxcar.core.arrays import Pixels
from boxcar.core.errors import OverloadedError, RequestError
from boxcar.streams.detecting import Answer
from boxcar.vision.images import as_payload

MOST_TILES = 256
_MOST_AT_ONCE = 16


async def with_tiles(
    whole: Answer,
    side: int,
    read_rgb: Callable[[], Awaitable[Pixels]],
    detect: Callable[[bytes], Awaitable[Answer]],
    description: Description,
    options: Mapping[str, str],
) -> Answer:
    """`whole` is the answer for the whole picture, so that has passed the detector's limits."""
    width, height = whole.found.size
    tiles = tiles_of(width, height, side)
    if len(tiles) == 1:
        return whole
    if len(tiles) > MOST_TILES:
        raise RequestError(
            f"A tile of {side} cuts {width}x{height} pixels into {len(tiles)} tiles, and the limit "
            f"is {MOST_TILES}. Pass a larger one."
        )
    in_effect, pixels = description.options_for(options), await read_rgb()
    room = asyncio.Semaphore(min(description.at_once, _MOST_AT_ONCE))

    async def answer_for(tile: Tile) -> Answer:
        async with room:
            crop = pixels[tile.top : tile.bottom, tile.left : tile.right]
            return await detect(await asyncio.to_thread(as_payload, crop))

    tasks = [asyncio.ensure_future(answer_for(tile)) for tile in tiles]
    try:
        answers = [whole, *await asyncio.gather(*tasks)]
    finally:
        for task in tasks:
            task.cancel()
    if len({answer.version for answer in answers}) > 1:
        raise OverloadedError("Another version went live between the tiles. Try again.")
    views = [Tile(0, 0, width, height), *tiles]
    found = [answer.found for answer in answers]
    merged = await asyncio.to_thread(merge, found, views, in_effect.agnostic_nms)
    return Answer(merged[: in_effect.max_detections], whole.model, whole.version)
