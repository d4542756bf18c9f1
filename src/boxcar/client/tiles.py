"""Small objects in a large image: overlapping tiles and the whole image, merged."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from boxcar.client.sync import Client
from boxcar.core.arrays import Array, Pixels
from boxcar.core.detections import Detections, columns_of
from boxcar.core.errors import BoxcarError
from boxcar.core.options import Options
from boxcar.vision.tasks.registry import task_of

_OVERLAP = 0.25
_TILES_AT_ONCE = 32
_EDGE_PIXELS = 2
_SAME_OBJECT_IOU = 0.5
_PART_OF_OBJECT = 0.6


class Tile(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int


def tiles_of(width: int, height: int, side: int) -> list[Tile]:
    def starts(length: int) -> list[int]:
        steps = max(0, math.ceil((length - side) / (side * (1 - _OVERLAP))))
        return [round(step * (length - side) / steps) if step else 0 for step in range(steps + 1)]

    return [
        Tile(left, top, min(left + side, width), min(top + side, height))
        for top in starts(height)
        for left in starts(width)
    ]


@dataclass(frozen=True)
class Tiler:
    client: Client
    side: int
    options: Mapping[str, Any]
    in_effect: Options
    """The same options, over the detector's own defaults."""

    def detect(self, image: Any, pixels: Pixels) -> Detections:
        """`image` is `pixels` as it came, which is cheaper to send whole."""
        height, width = pixels.shape[:2]
        tiles = tiles_of(width, height, self.side)
        if len(tiles) == 1:
            return self.client.detect(image, **self.options)
        crops = (pixels[tile.top : tile.bottom, tile.left : tile.right] for tile in tiles)
        views = chain([image], crops)
        answers = []
        for answer in self.client.detect_many(views, concurrency=_TILES_AT_ONCE, **self.options):
            if isinstance(answer, BoxcarError):
                raise answer
            answers.append(answer)
        merged = merge(answers, [Tile(0, 0, width, height), *tiles], self.in_effect.agnostic_nms)
        return merged[: self.in_effect.max_detections]


def merge(answers: Sequence[Detections], tiles: Sequence[Tile], agnostic: bool) -> Detections:
    """One box an object. The first tile is the whole image."""
    whole = np.array(tiles[0])
    views = np.repeat(np.arange(len(tiles)), [len(answer) for answer in answers])
    edges = np.array(tiles)[views]
    # An empty answer cannot show that its request left masks out.
    placed = [(answer, tile) for answer, tile in zip(answers, tiles, strict=True) if len(answer)]
    if not placed:
        return answers[0]
    task, size = task_of(placed[0][0]), answers[0].size
    moved = [columns_of(task.moved(answer, tile.left, tile.top, size)) for answer, tile in placed]
    every = Detections(
        size=size, **{key: np.concatenate([each[key] for each in moved]) for key in moved[0]}
    )
    boxes = every.boxes
    # A box that touches a seam may be only a piece of its object.
    cut = ((np.abs(boxes - edges) <= _EDGE_PIXELS) & (edges != whole)).any(axis=1)
    groups = np.zeros_like(every.class_ids) if agnostic else every.labels
    kept: list[int] = []
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        order = members[np.argsort(-every.scores[members], kind="stable")]
        kept += _merge_class(every, order, views, cut)
    return every[sorted(kept, key=lambda index: -every.scores[index])]


def _merge_class(every: Detections, order: Array, views: Array, cut: Array) -> list[int]:
    """Best first, each box absorbs other views of its object, and takes a wholer one's outline."""
    task, areas = task_of(every), np.zeros(len(every))
    areas[order] = task.areas(every, order)
    kept = []
    while len(order):
        best, rest = order[0], order[1:]
        kept.append(int(best))
        shared = task.shared_areas(every, best, rest)
        iou = shared / (areas[rest] + areas[best] - shared)
        # Within one view, the server has already told objects apart.
        other_view = views[rest] != views[best]
        same = other_view & (
            (iou > _SAME_OBJECT_IOU) | (cut[rest] & (shared > _PART_OF_OBJECT * areas[rest]))
        )
        if cut[best]:
            holds_it = other_view & ~cut[rest] & (shared > _PART_OF_OBJECT * areas[best])
            holds_it &= every.scores[rest] > every.scores[best] / 2
            if holds_it.any():
                wholer = np.flatnonzero(holds_it)[0]
                every.scores[rest[wholer]] = every.scores[best]
                kept.pop()
                order = np.concatenate([rest[[wholer]], np.delete(rest, wholer)])
                continue
        order = rest[~same]
    return kept
