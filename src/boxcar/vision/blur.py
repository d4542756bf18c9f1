"""Hiding objects in a picture."""

import math

import cv2
import numpy as np

from boxcar.core.arrays import Array, Pixels

_CELLS = 4  # on each side. Nothing else of the object is kept, so no filter can bring it back
_MARGIN = 0.05  # of a side, as a box seldom holds all of its object


def blurred(pixels: Pixels, boxes: Array) -> Pixels:
    hidden = pixels.copy()
    for box in boxes:
        margin = _MARGIN * (box[2:] - box[:2])
        part = cropped(hidden, np.concatenate([box[:2] - margin, box[2:] + margin]))
        if part.size:
            height, width = part.shape[:2]
            cells = min(_CELLS, math.ceil(width / _CELLS)), min(_CELLS, math.ceil(height / _CELLS))
            means = cv2.resize(part, cells, interpolation=cv2.INTER_AREA)
            part[:] = cv2.resize(means, (width, height), interpolation=cv2.INTER_LINEAR)
    return hidden


def cropped(pixels: Pixels, box: Array) -> Pixels:
    """A view of every pixel that the box touches."""
    left, top = (max(0, math.floor(side)) for side in box[:2])
    right, bottom = (max(0, math.ceil(side)) for side in box[2:])
    return pixels[top:bottom, left:right]
