"""Telling that a picture is still, so that its objects need not be detected again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import cv2
import numpy as np
from pydantic import BeforeValidator, ConfigDict, Field, with_config

from boxcar.core.arrays import Array, Pixels

_CELLS = 160  # along the longer side; averaging into cells removes noise
_LEAST_CHANGE = 6  # in grey levels, which a codec's own noise stays under
_DARKEST, _BRIGHTEST = 0.02, 0.98

_Number = BeforeValidator(str)  # read from its text, or `true` would count as 1


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Motion:
    """When a picture counts as still."""

    refresh: Annotated[float, Field(gt=0, le=3600), _Number] = 2.0
    """The most seconds between two detections."""
    threshold: Annotated[float, Field(gt=0, le=1), _Number] = 0.1
    """A part has changed if a colour moved by this share of the picture's contrast."""
    area: Annotated[float, Field(ge=0, lt=1), _Number] = 0.001
    """The picture has moved if more than this share of it has changed."""


class MotionGate:
    """Compares with the last picture that it let through, so slow movement adds up."""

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
        # By the contrast, so that a figure at night counts as it does by day.
        self._change = max(_LEAST_CHANGE, self._motion.threshold * _contrast(cells))
        return False


def _cells(bgr: Pixels) -> Array:
    """In colour: a red car can be as bright as the road."""
    factor = max(1, min(round(max(bgr.shape[:2]) / _CELLS), *bgr.shape[:2]))
    rows, columns = (side // factor for side in bgr.shape[:2])
    whole_cells = bgr[: rows * factor, : columns * factor]
    return cv2.resize(whole_cells, (columns, rows), interpolation=cv2.INTER_AREA)


def _contrast(cells: Array) -> float:
    shares = np.bincount(cells.ravel()).cumsum() / cells.size
    darkest, brightest = np.searchsorted(shares, (_DARKEST, _BRIGHTEST))
    return float(brightest - darkest)
