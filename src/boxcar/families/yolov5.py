"""YOLOv5 and YOLOv7 without NMS: [B, anchors, 5 + classes], boxes in pixels."""

from collections.abc import Mapping

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families import rows
from boxcar.families.export import are_fractions, shape_text
from boxcar.families.family import OneOutputFamily
from boxcar.families.tail import Tail


class YoloV5(OneOutputFamily):
    name = "yolov5"
    nms = True

    def fits_shape(self, rows: int, columns: int) -> bool:
        return columns > 5

    def evidence(self) -> list[str]:
        if not (self.export.spans_input(self.trial[..., 0]) and are_fractions(self.trial[..., 4:])):
            return []
        if self.export.operators & {"TopK", "NonMaxSuppression"}:
            return []
        for per_cell in (3, 1):
            if strides := self.export.strides_for(self.shape[1] / per_cell):
                return [
                    f"{self.output} is {shape_text(self.trial)}: "
                    f"{per_cell} per cell at strides {strides}",
                    "each row holds a box in pixels, objectness and class scores",
                ]
        return []

    def classes(self) -> int:
        return self.shape[2] - 5

    def write_tail(self, tail: Tail) -> Value:
        g, channels = tail.graph, tail.channels
        class_scores, class_ids = channels.best(
            tail.outputs[self.output], 5, self.shape[2], channels_last=True
        )
        scores = g.op(
            "Reshape", channels.take(tail.outputs[self.output], 4, 5, channels_last=True), [0, -1]
        )
        if self._trains_class_scores():
            scores = g.op("Mul", scores, class_scores)
        return tail.best_anchors(self._boxes(tail), scores, class_ids, self.shape[1])

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        anchors = outputs[self.output][0]
        scores = anchors[:, 4:5] * (anchors[:, 5:] if self._trains_class_scores() else 1)
        return rows.best_class(rows.corners(self._decode_boxes(anchors, width, height)), scores)

    def _trains_class_scores(self) -> bool:
        """Whether the class scores mean anything.

        With one class they are untrained, and stay near 1 in v5 and 0.5 in v7.
        """
        return self.classes() > 1

    def _boxes(self, tail: Tail) -> Value:
        return tail.channels.take(tail.outputs[self.output], 0, 4, channels_last=True)

    def _decode_boxes(self, anchors: Array, width: int, height: int) -> Array:
        return anchors[:, :4]
