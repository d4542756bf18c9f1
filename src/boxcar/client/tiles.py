"""Small objects in a large image: overlapping tiles and the whole image, merged."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from boxcar.client.asynchronous import AsyncClient
from boxcar.client.sync import Client
from boxcar.core.arrays import Array, Pixels
from boxcar.core.detections import Detections, joined, roots_of
from boxcar.core.geometry import Bounds, Region
from boxcar.core.options import Options, folded
from boxcar.vision.images import as_payload
from boxcar.vision.tasks.registry import moved, task_of

_OVERLAP = 0.25
_MAX_TILES_IN_FLIGHT = 32
_EDGE_PIXELS = 2
_SAME_OBJECT_IOU = 0.5
_PART_OF_OBJECT = 0.6


def tiles_of(width: int, height: int, side: int, region: Region = ()) -> list[Bounds]:
    """Square tiles of this side that cover the image, or its region, and overlap evenly."""
    part = Bounds.of(region, width, height)

    def starts(first: int, length: int) -> list[int]:
        steps = max(0, math.ceil((length - side) / (side * (1 - _OVERLAP))))
        return [first + round(step * (length - side) / (steps or 1)) for step in range(steps + 1)]

    return [
        Bounds(left, top, min(left + side, part.right), min(top + side, part.bottom))
        for top in starts(part.top, part.size[1])
        for left in starts(part.left, part.size[0])
    ]


def for_tiles(parameters: Mapping[str, Any], options: Options) -> Mapping[str, Any]:
    """The parameters to send with a tile. The tiles cover the region, so each is used whole."""
    others = {key: value for key, value in parameters.items() if folded(key) != "region"}
    return others | {"region": "0,0,1,1"} if options.region else parameters


async def with_tiles(
    whole: Detections,
    rgb: Pixels,
    tiles: Sequence[Bounds],
    detect: Callable[[bytes], Awaitable[Detections]],
    options: Options,
    at_once: int,
) -> Detections:
    """Detects in each tile, and merges that with `whole`, the answer for the whole picture."""
    room = asyncio.Semaphore(at_once)

    async def found_in(tile: Bounds) -> Detections:
        async with room:
            return await detect(await asyncio.to_thread(as_payload, tile.cut(rgb)))

    tasks = [asyncio.ensure_future(found_in(tile)) for tile in tiles]
    try:
        answers = [whole, *await asyncio.gather(*tasks)]
    finally:
        for task in tasks:
            task.cancel()
    views = [Bounds.of(options.region, *whole.size), *tiles]
    merged = await asyncio.to_thread(merge, answers, views, options.agnostic_nms)
    return merged[roots_of(merged) < options.max_detections]


@dataclass(frozen=True)
class Tiler:
    """`with_tiles`, for callers that have no event loop."""

    client: Client
    side: int
    parameters: Mapping[str, Any]
    options: Options
    """What `parameters` come to, with the detector's own defaults."""

    def detect(self, image: Any, rgb: Pixels) -> Detections:
        """`image` is the file that `rgb` was decoded from, which is cheaper to send whole."""
        tiles = tiles_of(rgb.shape[1], rgb.shape[0], self.side, self.options.region)
        parameters = for_tiles(self.parameters, self.options)

        async def detect_all(client: AsyncClient) -> Detections:
            def detect(view: Any) -> Awaitable[Detections]:
                return client.detect(view, **parameters)

            whole = await client.detect(image, **self.parameters)
            if len(tiles) == 1:
                return whole
            return await with_tiles(whole, rgb, tiles, detect, self.options, _MAX_TILES_IN_FLIGHT)

        return self.client._run(detect_all)


def merge(answers: Sequence[Detections], tiles: Sequence[Bounds], agnostic: bool) -> Detections:
    """Merges the tiles' answers into one box for each object. The first tile is the whole image."""
    whole = np.array(tiles[0])
    views = np.repeat(np.arange(len(tiles)), [len(answer) for answer in answers])
    edges = np.array(tiles)[views]
    # Empty answers are left out, because they do not show which task they are of.
    size, origins = answers[0].size, [(0, 0), *(tile[:2] for tile in tiles[1:])]
    placed = [
        moved(each, *at, size) for each, at in zip(answers, origins, strict=True) if len(each)
    ]
    if not placed:
        return answers[0]
    every = joined(placed)
    roots = roots_of(every)
    boxes = every.boxes
    # A box that touches a seam may be only a piece of its object.
    cut = ((np.abs(boxes - edges) <= _EDGE_PIXELS) & (edges != whole)).any(axis=1)
    groups = np.zeros_like(every.class_ids) if agnostic else every.labels
    kept: list[int] = []
    for group in np.unique(groups):
        members = np.flatnonzero((groups == group) & (roots == np.arange(len(every))))
        order = members[np.argsort(-every.scores[members], kind="stable")]
        kept += _merge_class(every, order, views, cut)
    # An object's children go with it.
    children = np.setdiff1d(np.flatnonzero(np.isin(roots, kept)), kept).tolist()
    return every[[*sorted(kept, key=lambda index: -every.scores[index]), *children]]


def _merge_class(every: Detections, order: Array, views: Array, cut: Array) -> list[int]:
    """Returns the rows to keep. Best first, each box absorbs other tiles' boxes of its object.

    A box that a seam has cut passes its score to an uncut box that holds it.
    """
    task, areas = task_of(every), np.zeros(len(every))
    areas[order] = task.areas(every, order)
    kept = []
    while len(order):
        best, rest = order[0], order[1:]
        kept.append(int(best))
        shared = task.shared_areas(every, best, rest)
        iou = shared / (areas[rest] + areas[best] - shared)
        # The server has already run NMS within each tile.
        other_view = views[rest] != views[best]
        same = other_view & (
            (iou > _SAME_OBJECT_IOU) | (cut[rest] & (shared > _PART_OF_OBJECT * areas[rest]))
        )
        if cut[best]:
            holds_it = other_view & ~cut[rest] & (shared > _PART_OF_OBJECT * areas[best])
            holds_it &= every.scores[rest] > every.scores[best] / 2
            if holds_it.any():
                uncut = np.flatnonzero(holds_it)[0]
                every.scores[rest[uncut]] = every.scores[best]
                kept.pop()
                order = np.concatenate([rest[[uncut]], np.delete(rest, uncut)])
                continue
        order = rest[~same]
    return kept
