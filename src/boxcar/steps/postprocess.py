"""The last step: one image's candidates become its detections."""

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.geometry import Geometry
from boxcar.core.manifest import Manifest
from boxcar.core.options import Options
from boxcar.vision.nms import suppress


class Postprocessor:
    def __init__(self, manifest: Manifest) -> None:
        self._nms = manifest.nms
        self._labels = [label.encode() for label in manifest.labels]

    def __call__(self, candidates: Array, geometry: Geometry, options: Options) -> dict[str, Array]:
        rows = self._wanted(candidates, options)
        if self._nms:
            class_ids = None if options.agnostic_nms else rows[:, 5].astype(np.float64)
            rows = rows[suppress(rows[:, :4], class_ids, options.iou)]
        boxes = geometry.to_image(rows[:, :4])
        # A box that lay wholly in the padding has nothing left once clipped.
        inside = (boxes[:, 2:] > boxes[:, :2]).all(axis=1).nonzero()[0][: options.max_detections]
        ids = rows[inside, 5].astype(np.int32)
        return {
            "boxes": boxes[inside],
            "scores": rows[inside, 4],
            "class_ids": ids,
            "labels": self._labels_of(ids),
            "size": np.array([geometry.width, geometry.height], np.int32),
        }

    def _labels_of(self, ids: Array) -> Array:
        # A graph that picks classes itself does not say how many it has, so names can run out.
        known = len(self._labels)
        names = [self._labels[i] if 0 <= i < known else b"%d" % i for i in ids.tolist()]
        return np.array(names, dtype=object)

    def _wanted(self, candidates: Array, options: Options) -> Array:
        lowest = min([options.confidence, *(value for _, value in options.class_confidence)])
        rows: Array = candidates[candidates[:, 4] >= np.float32(lowest)]
        if not np.isfinite(rows).all():
            rows = rows[np.isfinite(rows).all(axis=1)]
        if options.class_confidence:
            own = dict(options.class_confidence)
            thresholds = [own.get(i, options.confidence) for i in rows[:, 5].tolist()]
            rows = rows[rows[:, 4] >= np.array(thresholds, np.float32)]
        if options.classes:
            rows = rows[np.isin(rows[:, 5], options.classes)]
        return rows
