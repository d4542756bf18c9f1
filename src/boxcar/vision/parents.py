"""Choosing which of several overlapping objects a part belongs to, such as a face or a plate.

Each object claims the part by how likely it is to be what is seen at that place. A mask says so.
Without one, an object fills the middle of its box more often than the sides, and one whose box
ends lower stands nearer and hides those behind it. A smaller object also has fewer other places
where its part could be.
"""

import numpy as np

from boxcar.core import rle
from boxcar.core.arrays import Array
from boxcar.core.detections import Detections
from boxcar.vision.tasks.boxes import shared_areas

_FILLED = 0.6  # the chance that an object covers a point on the middle line of its box
_SPREAD = 0.3  # how fast that chance falls towards the sides, as a share of the width
_NEARER = 0.1  # how much lower a nearer object ends, as a share of the other's height
_MIN_DUPLICATE_IOU = 0.8  # the IoU from which two boxes are one object under two classes
_SAME_PART = 0.7  # the share of the smaller box that two boxes of one part have in common
_SAMPLES = (np.arange(8) + 0.5) / 8


def parents_of(parts: Array, objects: Detections, found_in: Array) -> Array:
    """For each part's box, the row of its object. `found_in` has the rows whose crops gave them."""
    parents = np.array(found_in, np.int32)
    for index, part in enumerate(parts):
        held = shared_areas(part, objects.boxes) / _areas(part)
        rows = np.flatnonzero(held > 0.3)
        if len(rows) == 1:
            parents[index] = rows[0]
        elif len(rows) > 1:
            parents[index] = rows[_strongest(part, objects, rows, held[rows])]
    return parents


def each_once(parts: Detections, found_in: Array) -> Array:
    """The rows to keep, best first, where one part may have been found in several crops.

    A crop's edge may have cut a part, so the box that is most nearly whole is kept.
    """
    kept = np.ones(len(parts), bool)
    areas = _areas(parts.boxes)
    has_several_crops = np.ptp(found_in) > 0
    for row in np.argsort(-parts.scores * areas, kind="stable") if has_several_crops else ():
        if kept[row]:
            shares = shared_areas(parts.boxes[row], parts.boxes) / np.minimum(areas, areas[row])
            alike = (shares > _SAME_PART) & (parts.class_ids == parts.class_ids[row])
            kept &= ~alike | (found_in == found_in[row])
    rows = np.flatnonzero(kept)
    return np.asarray(rows[np.argsort(-parts.scores[rows], kind="stable")])


def _areas(boxes: Array) -> Array:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).clip(1e-3).prod(axis=-1))


def _strongest(part: Array, objects: Detections, rows: Array, held: Array) -> int:
    """Which of these rows has the strongest claim. Of duplicates, it takes the best-scoring."""
    boxes = objects.boxes[rows]
    widths, heights = (boxes[:, 2:] - boxes[:, :2]).clip(1e-3).T
    off_centre = (part[0] + part[2] - boxes[:, 0] - boxes[:, 2]) / (2 * widths)
    covers = _FILLED * held**4 * np.exp(-((off_centre / _SPREAD) ** 2))
    is_nearer = boxes[:, 3] > (boxes[:, 3] + _NEARER * heights)[:, None]
    claims = covers * np.where(is_nearer, 1 - covers, 1).prod(axis=1) / np.sqrt(_areas(boxes))
    if objects.masks is not None:
        masked = [_share_in(mask, part, objects.size[1]) for mask in objects.masks[rows]]
        claims *= (np.array(masked) + 0.05) ** 4
    best = boxes[claims.argmax()]
    shared = shared_areas(best, boxes)
    return int(np.argmax(shared >= _MIN_DUPLICATE_IOU * (_areas(best) + _areas(boxes) - shared)))


def _share_in(mask: str, box: Array, height: int) -> float:
    """The share of a box that a mask covers, from a grid of points."""
    columns, rows = (box[:2, None] + (box[2:] - box[:2])[:, None] * _SAMPLES).astype(np.int64)
    places = columns[:, None] * height + rows
    return float((np.searchsorted(rle.edges_of(mask), places, side="right") % 2).mean())
