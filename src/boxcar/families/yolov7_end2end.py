"""YOLOv7 exported with `--end2end`: [N, 7] detections for the whole batch."""

from collections.abc import Mapping

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families.class_first_rows import ClassFirstRows, named_order
from boxcar.families.export import are_fractions, are_ids
from boxcar.families.family import Family, OneOutputFamily
from boxcar.families.tail import MAX_CANDIDATES, Tail


class YoloV7EndToEnd(OneOutputFamily):
    name = "yolov7-end2end"
    rank = 2

    def fits_shape(self, rows: int, columns: int) -> bool:
        return columns == 7

    def evidence(self) -> list[str]:
        if named_order(self.export):
            return []
        if not (are_ids(self.trial[:, [0, 5]]) and are_fractions(self.trial[:, 6])):
            return []
        return [f"{self.output} is [N, 7]: image index, a box in pixels, a class id and a score"]

    def variants(self) -> list[Family]:
        other_order = ClassFirstRows(self.export)
        return [other_order, *other_order.variants()] if other_order.fits() else []

    def classes(self) -> None:
        return None

    def write_tail(self, tail: Tail) -> Value:
        g = tail.graph
        # One row of no image, because N may be 0.
        found = g.op("Pad", tail.output(self.output), [0, 0, 1, 0], -1.0)
        found = g.op("Expand", found, g.concat(tail.batch, [1, 1]))
        image, class_ids, scores = (g.op("Gather", found, i, axis=2) for i in (0, 5, 6))
        own = g.op("Equal", image, g.unsqueeze(g.count_to(tail.batch), 1))
        scores = g.op("Where", own, scores, -1.0)
        return tail.best_rows(
            g.slice(found, 1, 5), scores, class_ids, MAX_CANDIDATES, may_be_fewer=True
        )

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        found: Array = outputs[self.output]
        return found.compress(found[:, 0] == 0, axis=0).take([1, 2, 3, 4, 6, 5], axis=1)
