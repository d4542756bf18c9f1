"""Detecting only the part of a frame that moved, and keeping the other objects as they were."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from boxcar.core.agreement import overlaps
from boxcar.core.arrays import Array
from boxcar.core.detections import Detections, joined
from boxcar.core.geometry import Bounds, Region, Resize
from boxcar.core.options import Options

_CONTEXT = 24  # in the input's pixels, around what moved and the objects that it touches
_EDGE = 2  # in the input's pixels; a box this near to an edge touches it
_MAX_SHARE = 0.8
_SAME_OBJECT_IOU = 0.5


class Window(NamedTuple):
    """The part of the detector's input that is run for one frame.

    The frame is scaled and padded as usual, so an object has the size that it has in the whole
    frame. `around` chooses the window, and `merged` puts its answer together with the last one.
    """

    bounds: Bounds
    """In the input's pixels."""
    moved: Array
    """The box around what moved, in the frame's pixels."""
    uncut: Array
    """A box in the frame's pixels. An object that reaches past it may go on outside the window."""

    @classmethod
    def around(cls, region: Region, recent: Detections, resize: Resize) -> Window | None:
        """The window that holds the region and the objects it touches. None if it saves little."""
        size, placed = np.tile(recent.size, 2), resize.place(*recent.size)
        scale, offset = np.tile(placed[:2], 2) / size, np.tile((placed.left, placed.top), 2)
        moved, inwards = np.multiply(region, size), np.array([1, 1, -1, -1])
        near = recent.boxes[_touching(recent, moved - inwards * _EDGE / scale)]
        boxes = np.vstack([moved, near]) * scale + offset
        wanted = [*boxes[:, :2].min(axis=0) - _CONTEXT, *boxes[:, 2:].max(axis=0) + _CONTEXT]
        canvas = placed.canvas_width, placed.canvas_height
        bounds = resize.window(Bounds(*map(round, wanted)), canvas)
        if np.prod(bounds.size) > _MAX_SHARE * np.prod(canvas):
            return None
        edges = (bounds - offset) / scale
        is_inside_frame = (edges - size * (0, 0, 1, 1)) * inwards > 0
        uncut = np.where(is_inside_frame, edges + inwards * _EDGE / scale, -inwards * np.inf)
        return cls(bounds, moved, uncut)

    def merged(self, before: Detections, found: Detections, options: Options) -> Detections | None:
        """The whole frame's objects, from the last frame's and those found in the window.

        It returns None if the window cuts an object that moved, or if there are as many objects as
        `max_detections` allows. The whole frame must then be detected.
        """
        # Classes are not compared, as an object's class can change from frame to frame.
        same = overlaps(found.boxes, before.boxes) > _SAME_OBJECT_IOU
        is_gone, is_cut = _touching(before, self.moved), self._cuts(found)
        # An object at the edge of what moved may touch it in only one of the two answers.
        is_new = _touching(found, self.moved) | same[:, is_gone].any(axis=1)
        for objects, lost in ((before, is_gone & self._cuts(before)), (found, is_new & is_cut)):
            if (objects.scores[lost] >= options.lowest_confidence).any():
                return None
        is_gone |= same[is_new & ~is_cut].any(axis=0)
        # An object that was hidden may be found again without having moved.
        is_new |= same[:, is_gone].any(axis=1) | ~same.any(axis=1)
        parts = found[is_new & ~is_cut], before[~is_gone]
        # An empty answer is left out, because it does not show which shapes its task has.
        every = joined([each for each in parts if len(each)] or parts[:1])
        if max(len(every), len(found)) >= options.max_detections:
            return None
        return every[np.argsort(-every.scores, kind="stable")]

    def _cuts(self, objects: Detections) -> Array:
        boxes = objects.boxes
        return np.asarray(
            ((boxes[:, :2] < self.uncut[:2]) | (boxes[:, 2:] > self.uncut[2:])).any(axis=1)
        )


def _touching(found: Detections, box: Array) -> Array:
    return np.asarray(((found.boxes[:, :2] < box[2:]) & (found.boxes[:, 2:] > box[:2])).all(axis=1))
