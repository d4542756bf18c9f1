"""Ultralytics segmentation: mask weights after each row, and prototypes as a second output."""

from boxcar.core.arrays import Array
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
        return int(self.export.outputs[self.prototypes_output()].shape[1])

    def further_look_right(self, values: Array) -> bool:
        rows, columns = self.export.outputs[self.prototypes_output()].shape[2:]
        return bool(rows * self.export.width == columns * self.export.height)

    def prototypes_output(self) -> str:
        return next(name for name, values in self.export.outputs.items() if values.ndim == 4)
