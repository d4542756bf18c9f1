"""Ultralytics pose: x, y and perhaps a confidence for each keypoint, after each row."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.contract import BOX_COLUMNS
from boxcar.families import rows
from boxcar.families.columns import follows
from boxcar.families.export import are_fractions
from boxcar.families.tail import Tail
from boxcar.families.ultralytics_shapes import UltralyticsWithShapes
from boxcar.vision.tasks.pose import Pose


class UltralyticsPose(UltralyticsWithShapes):
    name = "ultralytics-pose"
    task = Pose.name
    holds = "its keypoints"

    def further(self) -> int:
        return self._points * self._values

    def further_look_right(self, values: Array) -> bool:
        if not self.nms:
            return bool(values[:, 0].max() > 1)
        return bool(follows(values[:, :: self._values], self.table[:, 0]).all())

    def own_columns(self) -> int:
        return 3 * self._points

    def with_shapes(self, tail: Tail, found: Value, further: Value) -> Value:
        return tail.graph.concat(found, tail.keypoints(further, self._values))

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        found, points = np.hsplit(super().decode(outputs, width, height), [BOX_COLUMNS])
        return np.hstack([found, rows.keypoints(points, self._values)])

    @property
    def _points(self) -> int:
        return self._keypoint_shape[0]

    @property
    def _values(self) -> int:
        return self._keypoint_shape[1]

    @cached_property
    def _keypoint_shape(self) -> tuple[int, int]:
        match self.export.literal("kpt_shape"):
            case [int(points), (2 | 3) as values]:
                return points, values
        # The first column after the scores that is no score is the first x.
        table = self.table
        later = (i for i in range(5, table.shape[1]) if not are_fractions(table[:, i]))
        further = table[:, next(later, table.shape[1]) if self.nms else BOX_COLUMNS :]
        count = further.shape[1]
        if count % 3 == 0 and are_fractions(further[:, 2::3]):
            return count // 3, 3
        return (0 if count % 2 else count // 2), 2
