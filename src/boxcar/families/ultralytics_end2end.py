"""Ultralytics end-to-end heads and `nms=True` exports: [B, 300, 6] finished detections."""

from collections.abc import Mapping

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families.export import are_fractions, are_ids, shape_text
from boxcar.families.family import OneOutputFamily
from boxcar.families.tail import Tail


class UltralyticsEndToEnd(OneOutputFamily):
    name = "ultralytics-end2end"

    def fits_shape(self, rows: int, columns: int) -> bool:
        return columns == 6

    def evidence(self) -> list[str]:
        boxes = self.trial[..., :4]
        if not (are_fractions(self.trial[..., 4]) and are_ids(self.trial[..., 5])):
            return []
        if boxes.any() and are_fractions(boxes):
            return []  # RT-DETR's are fractions of the input
        if self.export.strides_for(self.shape[1] / 3) and "TopK" not in self.export.operators:
            return []  # a one-class YOLOv5 whose class score has settled at 1
        return [
            f"{self.output} is {shape_text(self.trial)}",
            "each row holds a box in pixels, a score and a whole class id",
        ]

    def classes(self) -> None:
        return None

    def write_tail(self, tail: Tail) -> Value:
        output = tail.output(self.output)
        return tail.finished_rows(tail.graph.slice(output, 0, 4), output, self.shape[1])

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        found: Array = outputs[self.output][0]
        return found.compress(found[:, 4] > 0, axis=0)
