"""Ultralytics segmentation: mask weights after each row, and prototypes as a second output."""

from collections.abc import Mapping

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.prototypes import prototype_rows
from boxcar.families.tail import Tail
from boxcar.families.ultralytics_shapes import UltralyticsWithShapes
from boxcar.vision.tasks.segment import Segment


class UltralyticsSegment(UltralyticsWithShapes):
    name = "ultralytics-segment"
    task = Segment.name
    holds = "a weight for each prototype of the second output"

    def fits(self) -> bool:
        ranks = sorted(values.ndim for values in self.export.outputs.values())
        return ranks == [3, 4] and self.fits_shape(*self.shape[1:])

    def further(self) -> int:
        return int(self.export.outputs[self._prototypes].shape[1])

    def further_look_right(self, values: Array) -> bool:
        rows, columns = self.export.outputs[self._prototypes].shape[2:]
        return bool(rows * self.export.width == columns * self.export.height)

    def with_shapes(self, tail: Tail, found: Value, further: Value) -> Value:
        found = super().with_shapes(tail, found, further)
        return tail.with_prototypes(found, self._prototypes, self.export.outputs)

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        prototypes = prototype_rows(outputs[self._prototypes][0], width, height)
        return np.vstack([super().decode(outputs, width, height), prototypes])

    @property
    def _prototypes(self) -> str:
        return next(name for name, values in self.export.outputs.items() if values.ndim == 4)
