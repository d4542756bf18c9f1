"""Greedy non-maximum suppression, in OpenCV's C++."""

from collections.abc import Sequence

import cv2

Row = Sequence[float]
"""x1, y1, x2, y2, score, class id."""

_CLASS_STRIP = 2.0**20  # far wider than any input, and leaves doubles their precision


def suppress(rows: Sequence[Row], iou: float, across_classes: bool) -> Sequence[Row]:
    """The rows that stay, of rows that come best first."""
    if len(rows) < 2:
        return rows
    # Each class is moved to a strip of its own, so that one pass serves them all.
    strip = 0 if across_classes else _CLASS_STRIP
    rects = [(x1 + class_id * strip, y1, x2 - x1, y2 - y1) for x1, y1, x2, y2, _, class_id in rows]
    # Ranks stand in for scores, which OpenCV would drop at exactly 0.
    kept = cv2.dnn.NMSBoxes(rects, list(range(len(rows), 0, -1)), 0, iou)
    return [rows[index] for index in kept]
