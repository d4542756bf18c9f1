"""A mask's edges in the image, straight from its logits, and its outline.

Enlarging the logits would cost as many operations as the box has pixels. But between two of their
rows, a column's values lie on a line, so where they cross 0 is one division.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from boxcar.core.arrays import Array
from boxcar.core.candidates import Prototypes
from boxcar.core.geometry import Box, Geometry

_NO_EDGES = np.zeros(0, np.int64)
# At twice the size, an outline runs a quarter of a pixel inside the mask's edge. That gives the
# same mask to readers that fill by pixel centres (COCO) and to those that round down (YOLO).
_SCALE = 2
_MAX_COMPARED = 256  # points of each side, in the search for the shortest bridge


def mask_edges(prototypes: Prototypes, weights: Array, box: Box, geometry: Geometry) -> Array:
    """The `core.rle` edges of the area within the box where the enlarged logits are above 0."""
    left, top, right, bottom = map(math.ceil, box)
    if left >= right or top >= bottom:
        return _NO_EDGES
    rows, columns = prototypes.planes.shape[1:]
    sides = (
        (geometry.scale_x, geometry.offset_x, geometry.width, prototypes.stride_x, columns),
        (geometry.scale_y, geometry.offset_y, geometry.height, prototypes.stride_y, rows),
    )
    ends = [
        round(4 * end / stride)
        for scale, offset, pixels, stride, _ in sides
        for end in (offset, offset + pixels * scale)
    ]
    margin = math.gcd(4, *ends) / 8  # half a cell of the coarsest grid that the image ends on
    across, down = (_Axis(*side, margin) for side in sides)
    ys = down.bends(top, bottom - 1)
    (x_cells, x_lower, x_share), (y_cells, y_lower, y_share) = (
        across.between(np.arange(left, right)),
        down.between(ys),
    )
    logits = weighted(prototypes.planes[:, y_cells, x_cells], weights)
    at_bends = np.ascontiguousarray(_mixed(logits, y_lower, y_share).T)
    values = _mixed(at_bends, x_lower, x_share)

    inside = np.zeros((len(values), len(ys) + 2), bool)
    np.greater(values, 0, out=inside[:, 1:-1])
    column, bend = np.divmod(np.flatnonzero(inside[:, 1:] != inside[:, :-1]), len(ys) + 1)
    before, after = np.maximum(bend - 1, 0), np.minimum(bend, len(ys) - 1)
    first, second = values[column, before], values[column, after]
    share = first / np.where(before == after, 1, first - second)
    crossing = np.floor(ys[before] + (ys[after] - ys[before]) * share)
    crossing += np.where(bend > 0, 1, 0)  # the run starts at the next pixel, except at the top
    return np.asarray((column + left) * geometry.height + crossing.astype(np.int64))


def weighted(planes: Array, weights: Array) -> Array:
    """The prototypes' weighted sum. It skips weights of 0, which is all but one in some models."""
    used = np.flatnonzero(weights)
    if len(used) == 1:
        return np.asarray(planes[used[0]] * weights[used[0]])
    return np.asarray(weights @ planes.transpose(1, 0, 2))


class _Axis:
    """Where the image's pixels lie among the logits."""

    def __init__(
        self, scale: float, offset: float, pixels: int, stride: float, cells: int, margin: float
    ) -> None:
        self._step = scale / stride
        self._start = (scale / 2 + offset) / stride - 0.5
        # Ultralytics cuts the padding off before it enlarges, so the border reads no further.
        first, last = offset / stride, min((offset + pixels * scale) / stride, cells)
        self._lowest = min(max(first - 0.5 + margin, 0), cells - 1)
        self._highest = max(min(last - 0.5 - margin, cells - 1), self._lowest)

    def bends(self, first: int, last: int) -> Array:
        """The pixel positions, from first to last, between which the enlargement is linear."""
        start, stop = (self._cell(pixel) for pixel in (first, last))
        whole = range(math.floor(start) + 1, math.ceil(stop))
        cells = np.array([start, *whole, stop])
        inner = ((cells - self._start) / self._step).clip(first, last)
        return np.concatenate([[first], inner, [last]])

    def between(self, pixels: Array) -> tuple[slice, Array, Array]:
        """The cells that these pixels read, each pixel's lower cell, and the upper one's weight."""
        cells = (pixels * self._step + self._start).clip(self._lowest, self._highest)
        lower = cells.astype(np.intp)
        used = slice(int(lower[0]), int(lower[-1]) + 2)
        return used, lower - lower[0], (cells - lower).astype(np.float32)[:, None]

    def _cell(self, pixel: float) -> float:
        return min(max(pixel * self._step + self._start, self._lowest), self._highest)


def _mixed(rows: Array, lower: Array, share: Array) -> Array:
    first, mixed = rows.take(lower, axis=0), rows.take(lower + 1, axis=0, mode="clip")
    mixed -= first
    mixed *= share
    mixed += first
    return mixed


def outline_of(mask: NDArray[np.bool_]) -> Array:
    """A mask as one closed outline, [points, 2], which is all that a line of YOLO labels can hold.

    Each hole and each further piece is reached by a bridge, there and back.
    """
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
