"""Ultralytics YOLOv8, 11, 12 and 26 without NMS: [B, 4 + classes, anchors]."""

from collections.abc import Mapping

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families import rows
from boxcar.families.export import are_fractions, shape_text
from boxcar.families.family import OneOutputFamily
from boxcar.families.tail import Tail


class UltralyticsRaw(OneOutputFamily):
    name = "ultralytics"
    nms = True

    def fits_shape(self, rows: int, columns: int) -> bool:
        return rows > 4

    def evidence(self) -> list[str]:
        strides = self.export.strides_for(self.shape[2])
        if not (strides and self.export.spans_input(self.trial[:, 0])):
            return []
        if not are_fractions(self.trial[:, 4:]):
            return []
        # An oriented box's angle can pass for a score, but is joined on after boxes and scores.
        if self.export.joined_parts > 2 and self.export.metadata.get("task") != "detect":
            return []
        return [
            f"{self.output} is {shape_text(self.trial)}: 1 per cell at strides {strides}",
            "each column holds a box in pixels, then scores from 0 to 1",
        ]

    def classes(self) -> int:
        return self.shape[1] - 4

    def write_tail(self, tail: Tail) -> Value:
        best = tail.channels.best(tail.outputs[self.output], 4, self.shape[1])
        return tail.best_anchors(
            tail.channels.take(tail.outputs[self.output], 0, 4), *best, self.shape[2]
        )

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        anchors = outputs[self.output][0].T
        return rows.best_class(rows.corners(anchors[:, :4]), anchors[:, 4:])
