"""Greedy non-maximum suppression."""

from typing import Any

import cv2
import numpy as np

from boxcar.core.arrays import Array


def suppress(boxes: Array, class_ids: Array | None, iou: float) -> Array:
    """Indices of the xyxy boxes that stay, given best first. No ids means across classes."""
    count = len(boxes)
    if count < 2:
        return np.arange(count)
    rects: Any = boxes.astype(np.float64)
    rects[:, 2:] -= rects[:, :2]
    if class_ids is not None:
        # Moves each class to a strip of its own, so that one pass serves them all.
        rects[:, 0] += class_ids * (float(boxes.max()) - float(boxes.min()) + 1)
    # Ranks stand in for scores, which OpenCV would drop at exactly 0.
    kept = cv2.dnn.NMSBoxes(rects.tolist(), list(range(count, 0, -1)), 0, iou)
    return np.asarray(kept, np.intp).reshape(-1)
