"""Points, segments and polygons."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

Point = tuple[float, float]


def cross_product(start: Point, end: Point, point: Point) -> float:
    """Twice the area of the three points' triangle. Its sign is the point's side of the line."""
    return (end[0] - start[0]) * (point[1] - start[1]) - (end[1] - start[1]) * (point[0] - start[0])


def segments_cross(a: Point, b: Point, c: Point, d: Point) -> bool:
    """Whether two segments cross. Touching does not count."""
    return (
        cross_product(a, b, c) * cross_product(a, b, d) < 0
        and cross_product(c, d, a) * cross_product(c, d, b) < 0
    )


def area_of(corners: Sequence[Point]) -> float:
    return float(cv2.contourArea(np.array(corners, np.float32)))


def anchor_of(box: Sequence[float], anchor: str) -> Point:
    """The point that stands for a box, kept within the picture."""
    x, y = (box[0] + box[2]) / 2, box[3] if anchor == "bottom" else (box[1] + box[3]) / 2
    return _clipped(x), _clipped(y)


def _clipped(fraction: float) -> float:
    return min(max(fraction, 0), 1)


class Polygon:
    """A zone's outline."""

    def __init__(self, corners: Sequence[Point]) -> None:
        self._corners = np.array(corners, np.float32)

    def signed_distance(self, point: Point) -> float:
        """A point's distance to the outline. It is negative outside."""
        return float(cv2.pointPolygonTest(self._corners, point, True))
