"""The last step: one image's candidates become its detections.

A few dozen candidates pass the threshold. On those, and with caches that the detector has just
emptied, plain lists take half the time of the twenty numpy calls that would do the same.
"""

import math
import struct
from collections.abc import Callable, Sequence

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.candidates import Candidates
from boxcar.core.detections import detections_from, tensors_of
from boxcar.core.geometry import Bounds, Geometry
from boxcar.core.options import Options
from boxcar.vision.nms import Row, aliases_in, suppress_aliases
from boxcar.vision.tasks.registry import TASKS, moved

Postprocess = Callable[[Candidates, Geometry, Options], dict[str, Array]]

CROWD = 1000
"""From this many candidates on, an image would delay others, and so goes to a thread."""


class Postprocessor:
    """Applies a request's thresholds and NMS to the candidates, and maps them to image pixels."""

    def __init__(self, task: str, nms: bool, labels: Sequence[str]) -> None:
        self._task = TASKS[task]
        self._nms = nms
        self._labels = {index: label.encode() for index, label in enumerate(labels)}
        self._aliases = aliases_in(labels)

    def __call__(
        self, candidates: Candidates, geometry: Geometry, options: Options
    ) -> dict[str, Array]:
        if not options.region:
            return self._outputs(candidates, geometry, options)
        size = geometry.width, geometry.height
        part = Bounds.of(options.region, *size)
        outputs = self._outputs(candidates, geometry.within(part), options)
        return outputs | tensors_of(moved(detections_from(outputs, ""), part.left, part.top, size))

    def _outputs(
        self, candidates: Candidates, geometry: Geometry, options: Options
    ) -> dict[str, Array]:
        rows, shapes = self._best(candidates, geometry, options)
        ids = [int(row[5]) for row in rows]
        # A graph that picks classes itself does not say how many it has, so names can run out.
        labels = [self._labels.get(class_id) or b"%d" % class_id for class_id in ids]
        return shapes | {
            "scores": np.array([row[4] for row in rows], np.float32),
            "class_ids": np.array(ids, np.int32),
            "labels": np.array(labels, object),
            "size": np.array([geometry.width, geometry.height], np.int32),
        }

    def _best(
        self, candidates: Candidates, geometry: Geometry, options: Options
    ) -> tuple[Sequence[Row], dict[str, Array]]:
        """The rows to return, and their shapes. It reads more candidates if it keeps too few."""
        passing = passing_count(candidates.rows, options)
        count = max(CROWD, options.max_detections)
        while True:
            is_all = count >= passing
            wanted = _wanted(candidates.rows[: min(count, passing)], options)
            rows = self._suppressed(wanted, options)
            if is_all or len(rows) >= options.max_detections:
                rows, shapes = self._task.to_image(rows, geometry, options, candidates)
                if is_all or len(rows) == options.max_detections:
                    return rows, shapes
            count *= 4

    def _suppressed(self, rows: Sequence[Row], options: Options) -> Sequence[Row]:
        if self._nms:
            return self._task.suppress(rows, options, self._aliases)
        return suppress_aliases(rows, options.iou, self._aliases) if self._aliases else rows


def passing_count(candidates: Array, options: Options) -> int:
    """How many rows, from the first, it takes to hold all that pass the lowest threshold."""
    passing = np.flatnonzero(candidates[:, 4] >= _as_float32(options.lowest_confidence))
    return int(passing[-1]) + 1 if len(passing) else 0


def _wanted(candidates: Array, options: Options) -> Sequence[Row]:
    own = {class_id: _as_float32(value) for class_id, value in options.class_confidence}
    usual = _as_float32(options.confidence)
    rows: list[Row] = candidates.tolist()
    wanted = set(options.classes)
    return [
        row
        for row in rows
        if math.isfinite(sum(row))
        and row[4] >= own.get(int(row[5]), usual)
        and (not wanted or row[5] in wanted)
    ]


def _as_float32(threshold: float) -> float:
    """Rounds a threshold as scores are, so that a score used as the threshold keeps its box."""
    return float(struct.unpack("f", struct.pack("f", threshold))[0])
