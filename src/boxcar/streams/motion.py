"""Telling that a picture is still, so that its objects need not be detected again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from pydantic import Field, with_config

from boxcar.core.arrays import Array, Pixels
from boxcar.streams.setting_fields import FROM_TEXT, NO_OTHER_KEYS, takes

_CELLS = 160  # along the longer side; averaging into cells removes noise
_MIN_CHANGE = 6  # in grey levels, which a codec's own noise stays under
_DARKEST, _BRIGHTEST = 0.02, 0.98


@with_config(NO_OTHER_KEYS)
@dataclass(frozen=True)
class Motion:
    """When a picture counts as still."""

    refresh: Annotated[float, Field(gt=0, le=3600), FROM_TEXT] = takes(
        "a number of seconds up to 3600, like 5", 2.0
    )
    """The most seconds between two detections."""
    threshold: Annotated[float, Field(gt=0, le=1), FROM_TEXT] = takes(
        "a share above 0 and up to 1, like 0.1", 0.1
    )
    """A part has changed if a colour moved by this share of the picture's contrast."""
    area: Annotated[float, Field(ge=0, lt=1), FROM_TEXT] = takes(
        "a share of the picture, under 1, like 0.001", 0.001
    )
    """The picture has moved if more than this share of it has changed."""


class MotionGate:
    """Tells whether a picture is still, against the last that was detected.

    Slow movement adds up.
    """

    def __init__(self, motion: Motion) -> None:
        self._motion = motion
        self._passed: Array | None = None
        self._passed_at = self._change = 0.0

    def is_still(self, bgr: Pixels, seconds: float) -> bool:
        cells, passed = _cells(bgr), self._passed
        recent = 0 <= seconds - self._passed_at < self._motion.refresh
        if recent and passed is not None and passed.shape == cells.shape:
            changed = np.count_nonzero(cv2.absdiff(cells, passed) > self._change)
            if changed <= self._motion.area * cells.size:
                return True
        self._passed, self._passed_at = cells, seconds
        # The threshold follows the contrast, so that a figure at night counts as it does by day.
        self._change = max(_MIN_CHANGE, self._motion.threshold * _contrast(cells))
        return False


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
