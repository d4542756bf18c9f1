"""Motion gating: a picture that has not changed need not be detected again."""

from __future__ import annotations

import math
from typing import Annotated

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels
from boxcar.core.geometry import Bounds, Region
from boxcar.core.settings import NO_BOOLEAN, setting
from boxcar.streams.stages.settings import StreamPart

_CELLS = 160  # along the longer side; averaging into cells removes noise
_MIN_CHANGE = 6  # in grey levels, which a codec's own noise stays under
_DARKEST, _BRIGHTEST = 0.02, 0.98
_MAX_PART = 0.6  # if a larger share of the picture moves, as in a pan, all of it is detected


class Motion(StreamPart):
    """When a picture counts as still."""

    refresh: Annotated[float, NO_BOOLEAN] = setting(
        "The longest time between two detections of the whole picture.",
        default=2.0,
        expects="a number of seconds up to 3600, like 5",
        gt=0,
        le=3600,
    )
    threshold: Annotated[float, NO_BOOLEAN] = setting(
        "A part has changed if a colour moved by this share of the picture's contrast.",
        default=0.1,
        expects="a share above 0 and up to 1, like 0.1",
        gt=0,
        le=1,
    )
    area: Annotated[float, NO_BOOLEAN] = setting(
        "The picture has moved if more than this share of it has changed.",
        default=0.001,
        expects="a share of the picture, under 1, like 0.001",
        ge=0,
        lt=1,
    )


class MotionGate:
    """Decides for each frame of a stream which part of it has moved.

    It compares each part with the last frame in which that part was detected, and not with the
    frame before, so that slow movement adds up.
    """

    def __init__(self, motion: Motion) -> None:
        self._motion = motion
        self._reference: Array | None = None
        self._reference_at = self._min_change = 0.0

    def moved(self, bgr: Pixels, seconds: float, in_parts: bool) -> Region | None:
        """The region to detect, which is empty for the whole frame. None if the frame is still."""
        cells, reference = _cells(bgr), self._reference
        is_recent = 0 <= seconds - self._reference_at < self._motion.refresh
        if is_recent and reference is not None and reference.shape == cells.shape:
            changed = cv2.absdiff(cells, reference) > self._min_change
            if np.count_nonzero(changed) <= self._motion.area * cells.size:
                return None
            part, (rows, columns) = _bounds_of(changed), cells.shape[:2]
            if in_parts and math.prod(part.size) <= _MAX_PART * rows * columns:
                part.cut(reference)[:] = part.cut(cells)
                return tuple(np.divide(part, (columns, rows) * 2).tolist())
        self._reference, self._reference_at = cells, seconds
        # The threshold follows the contrast, so that a figure at night counts as it does by day.
        self._min_change = max(_MIN_CHANGE, self._motion.threshold * _contrast(cells))
        return ()


def _bounds_of(changed: Array) -> Bounds:
    left, top, width, height = cv2.boundingRect(changed.reshape(len(changed), -1).view(np.uint8))
    return Bounds(left // 3, top, math.ceil((left + width) / 3), top + height)


def _cells(bgr: Pixels) -> Array:
    """Averages the picture into cells.

    They keep colour, as a red car can be as bright as the road.
    """
    factor = max(1, min(round(max(bgr.shape[:2]) / _CELLS), *bgr.shape[:2]))
    rows, columns = (side // factor for side in bgr.shape[:2])
    whole_cells = bgr[: rows * factor, : columns * factor]
    return cv2.resize(whole_cells, (columns, rows), interpolation=cv2.INTER_AREA)


def _contrast(cells: Array) -> float:
    shares = np.bincount(cells.ravel()).cumsum() / cells.size
    darkest, brightest = np.searchsorted(shares, (_DARKEST, _BRIGHTEST))
    return float(brightest - darkest)
