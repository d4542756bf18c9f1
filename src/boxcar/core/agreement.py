"""How closely two runs found the same objects, in one number."""

from collections.abc import Iterable

import numpy as np

from boxcar.core.arrays import Array


def agreement(pairs: Iterable[tuple[Array, Array]], confidence: float = 0) -> float | None:
    """From 0 to 1, or None where neither side finds anything.

    A pair is one image's rows of x1, y1, x2, y2, score and class id, from each side. Each row of
    at least `confidence` earns its best match's IoU times the ratio of their scores. Rows count by
    their score, so that a doubtful one matters less.
    """
    earned = possible = 0.0
    for first, second in pairs:
        for rows, others in ((first, second), (second, first)):
            rows = rows[rows[:, 4] >= max(confidence, 1e-9)]
            earned += float(rows[:, 4] @ _likeness(rows, others).max(axis=1, initial=0))
            possible += float(rows[:, 4].sum())
    return earned / possible if possible else None


def _likeness(rows: Array, others: Array) -> Array:
    a, b = rows[:, None], others[None]
    sides = np.minimum(a[..., 2:4], b[..., 2:4]) - np.maximum(a[..., :2], b[..., :2])
    shared = sides.clip(0).prod(axis=-1)
    area_a, area_b = ((box[..., 2:4] - box[..., :2]).prod(axis=-1) for box in (a, b))
    iou = (shared + 1e-9) / (area_a + area_b - shared + 1e-9)
    scores = np.minimum(a[..., 4], b[..., 4]) / np.maximum(a[..., 4], b[..., 4])
    return np.asarray(np.nan_to_num(iou * scores * (a[..., 5] == b[..., 5])).clip(0, 1))
