"""A mask as one closed outline, which is all that a line of YOLO labels can hold."""

import cv2
import numpy as np
from numpy.typing import NDArray

from boxcar.core.arrays import Array

# At twice the size, an outline runs a quarter of a pixel inside the mask's edge. That gives the
# same mask to readers that fill by pixel centres (COCO) and to those that round down (YOLO).
_SCALE = 2
_MAX_COMPARED = 256  # points of each side, in the search for the shortest bridge


def outline_of(mask: NDArray[np.bool_]) -> Array:
    """[points, 2]. Each hole and each further piece is reached by a bridge, there and back."""
    if not mask.any():
        return np.empty((0, 2))
    enlarged = mask.view(np.uint8).repeat(_SCALE, axis=0).repeat(_SCALE, axis=1)
    contours = cv2.findContours(enlarged, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0]
    outline, *rings = sorted((contour[:, 0] for contour in contours), key=len, reverse=True)
    for ring in rings:
        here, there = _nearest_points(outline, ring)
        detour = (ring[there:], ring[: there + 1])
        outline = np.concatenate([outline[: here + 1], *detour, outline[here:]])
    return np.asarray((outline + 0.5) / _SCALE)


def _nearest_points(first: Array, second: Array) -> tuple[int, int]:
    steps = [len(points) // _MAX_COMPARED + 1 for points in (first, second)]
    distances = np.linalg.norm(first[:: steps[0], None] - second[:: steps[1]], axis=2)
    here, there = np.unravel_index(distances.argmin(), distances.shape)
    return int(here) * steps[0], int(there) * steps[1]
