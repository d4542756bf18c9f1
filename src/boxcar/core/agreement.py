"""How closely two runs found the same objects, in one number."""

from collections.abc import Callable, Iterable

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates

ShapeLikeness = Callable[[Array, Array, tuple[Candidates, Candidates]], Array]
"""A task's `likeness`, which says how alike the shapes of matched rows are, from 0 to 1."""


def agreement(
    pairs: Iterable[tuple[Candidates, Candidates]],
    confidence: float = 0,
    shapes: ShapeLikeness | None = None,
) -> float | None:
    """Returns a number from 0 to 1, or None if neither side finds anything.

    A pair is one image's candidates from each side. A row of at least `confidence` scores its best
    match's IoU times the ratio of their confidences. With `shapes`, it scores no more than the
    likeness of its mask, keypoints or rotation. The result is the mean, weighted by confidence.
    """
    matched = total = 0.0
    for first, second in pairs:
        for sources in ((first, second), (second, first)):
            rows, others = (each.rows for each in sources)
            rows = rows[rows[:, 4] >= max(confidence, 1e-9)]
            alike = _likeness(rows, others)
            best = alike.max(axis=1, initial=0)
            if shapes and alike.size:
                with np.errstate(all="ignore"):
                    own = shapes(rows, others[alike.argmax(axis=1)], sources)
                best = np.minimum(best, np.nan_to_num(own))
            matched += float(rows[:, 4] @ best)
            total += float(rows[:, 4].sum())
    return matched / total if total else None


def overlaps(rows: Array, others: Array) -> Array:
    """The IoU of each row's box with each of the others'."""
    left, top, right, bottom = rows.T[:4, :, None]
    other_left, other_top, other_right, other_bottom = others.T[:4]
    width = np.minimum(right, other_right) - np.maximum(left, other_left)
    height = np.minimum(bottom, other_bottom) - np.maximum(top, other_top)
    shared = width.clip(0) * height.clip(0)
    other_areas = (other_right - other_left) * (other_bottom - other_top)
    areas = (right - left) * (bottom - top) + other_areas
    return np.asarray((shared + 1e-9) / (areas - shared + 1e-9))


def _likeness(rows: Array, others: Array) -> Array:
    scores = np.minimum(rows[:, 4:5], others[:, 4]) / np.maximum(rows[:, 4:5], others[:, 4])
    alike = np.where(rows[:, 5:6] == others[:, 5], overlaps(rows, others) * scores, 0)
    return np.asarray(np.nan_to_num(alike).clip(0, 1))
