"""RT-DETR, D-FINE and DEIM from their own repositories: `labels`, `boxes` and `scores`."""

from collections.abc import Mapping

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families.family import Family, Recipe
from boxcar.families.tail import Tail

_OUTPUTS = ("boxes", "scores", "labels")


class RtDetr(Family):
    name = "rtdetr"
    confidence = 0.5

    def fits(self) -> bool:
        outputs = self.export.outputs
        return [outputs[name].ndim for name in _OUTPUTS if name in outputs] == [3, 2, 2]

    def evidence(self) -> list[str]:
        if "orig_target_sizes" not in self.export.inputs:
            return []
        return ["it takes orig_target_sizes, and gives labels, boxes and scores"]

    def recipe(self) -> Recipe:
        return Recipe(resize="stretch", antialias=True)

    def classes(self) -> None:
        return None

    def write_tail(self, tail: Tail) -> Value:
        boxes, scores, class_ids = (tail.output(name) for name in _OUTPUTS)
        return tail.best_rows(boxes, scores, class_ids, self.export.outputs["scores"].shape[1])

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        return np.column_stack([outputs[name][0] for name in _OUTPUTS])
