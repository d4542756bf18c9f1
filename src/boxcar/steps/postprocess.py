"""The last step: one image's candidates become its detections.

A few dozen candidates pass the threshold. On those, and with caches that the detector has just
emptied, plain lists take half the time of the twenty numpy calls that would do the same.
"""

import math
import struct
from collections.abc import Sequence

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.geometry import Geometry
from boxcar.core.manifest import Manifest
from boxcar.core.options import Options
from boxcar.vision.nms import Row, aliases_in, suppress, suppress_aliases


class Postprocessor:
    def __init__(self, manifest: Manifest) -> None:
        self._nms = manifest.nms
        self._labels = {index: label.encode() for index, label in enumerate(manifest.labels)}
        self._aliases = aliases_in(manifest.labels)

    def __call__(self, candidates: Array, geometry: Geometry, options: Options) -> dict[str, Array]:
        rows = _wanted(candidates, options)
        if self._nms:
            rows = suppress(rows, options.iou, options.agnostic_nms, self._aliases)
        elif self._aliases:
            rows = suppress_aliases(rows, options.iou, self._aliases)
        sides: list[float] = []
        scores, ids = [], []
        for *corners, score, class_id in rows:
            x1, y1, x2, y2 = geometry.to_image(*corners)
            if x1 < x2 and y1 < y2:  # a box in the padding has nothing left once clipped
                sides += (x1, y1, x2, y2)
                scores.append(score)
                ids.append(int(class_id))
                if len(ids) == options.max_detections:
                    break
        # A graph that picks classes itself does not say how many it has, so names can run out.
        labels = [self._labels.get(class_id) or b"%d" % class_id for class_id in ids]
        return {
            "boxes": np.array(sides, np.float32).reshape(-1, 4),
            "scores": np.array(scores, np.float32),
            "class_ids": np.array(ids, np.int32),
            "labels": np.array(labels, object),
            "size": np.array([geometry.width, geometry.height], np.int32),
        }


def _wanted(candidates: Array, options: Options) -> Sequence[Row]:
    own = {class_id: _as_float32(value) for class_id, value in options.class_confidence}
    usual = _as_float32(options.confidence)
    passing = candidates[:, 4] >= _as_float32(options.lowest_confidence)
    rows: list[Row] = candidates.compress(passing, 0).tolist()
    wanted = set(options.classes)
    return [
        row
        for row in rows
        if math.isfinite(sum(row))
        and row[4] >= own.get(int(row[5]), usual)
        and (not wanted or row[5] in wanted)
    ]


def _as_float32(threshold: float) -> float:
    """So that a score sent back as the threshold keeps its own box."""
    return float(struct.unpack("f", struct.pack("f", threshold))[0])
