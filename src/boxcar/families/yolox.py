"""YOLOX: rows as in YOLOv5, one for each cell. Boxes are grid offsets, unless decoded."""

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families.export import are_fractions, shape_text
from boxcar.families.family import IMAGENET, Recipe
from boxcar.families.tail import Tail
from boxcar.families.yolov5 import YoloV5


class Yolox(YoloV5):
    name = "yolox"

    def fits_shape(self, rows: int, columns: int) -> bool:
        return columns > 5 and bool(self._strides())

    def evidence(self) -> list[str]:
        if not are_fractions(self.trial[..., 4:]) or "TopK" in self.export.operators:
            return []
        if self.units and not super().evidence():
            return []
        box = f"a box in {self.units}" if self.units else "grid offsets and log sizes"
        return [
            f"{self.output} is {shape_text(self.trial)}: 1 per cell at strides {self._strides()}",
            f"each row holds {box}, objectness and class scores",
        ]

    def recipe(self) -> Recipe:
        return Recipe("top-left", stride=max(self._strides()), channel_order="bgr", std=(1, 1, 1))

    def other_recipes(self) -> list[Recipe]:
        """The recipe of YOLOX's first weights, from before its release 0.1.1."""
        return [self.recipe().in_order("rgb").normalised_as(IMAGENET)]

    def _trains_class_scores(self) -> bool:
        return True

    def _strides(self) -> tuple[int, ...]:
        return self.export.strides_for(self.shape[1]) or ()

    def _boxes(self, tail: Tail) -> Value:
        g, raw = tail.graph, super()._boxes(tail)
        if self.units:
            return raw
        levels = []
        for stride in self._strides():
            columns, rows = (g.op("Div", g.slice(tail.size, i, i + 1), stride) for i in (0, 1))
            x = g.op("Mul", g.unsqueeze(g.count_to(columns), 0, 2), [1.0, 0.0, 0.0])
            y = g.op("Mul", g.unsqueeze(g.count_to(rows), 1, 2), [0.0, 1.0, 0.0])
            level = g.op("Add", g.op("Add", x, y), [0.0, 0.0, float(stride)])
            levels.append(g.op("Reshape", level, [1, -1, 3]))
        cells = g.concat(*levels, axis=1)  # x, y, stride
        centres = g.op("Add", g.slice(raw, 0, 2), g.slice(cells, 0, 2))
        return g.op("Mul", g.concat(centres, g.op("Exp", g.slice(raw, 2, 4))), g.slice(cells, 2, 3))

    def _decode_boxes(self, anchors: Array, width: int, height: int) -> Array:
        if self.units:
            return super()._decode_boxes(anchors, width, height)
        cells = np.array(
            [
                (x, y, stride)
                for stride in self._strides()
                for y in range(height // stride)
                for x in range(width // stride)
            ]
        )
        in_cells = np.hstack([anchors[:, :2] + cells[:, :2], np.exp(anchors[:, 2:4])])
        return np.asarray(in_cells * cells[:, 2:])
