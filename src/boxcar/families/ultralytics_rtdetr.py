"""Ultralytics RT-DETR: [B, 300, 6], or [B, 300, 4 + classes] from older versions."""

from collections.abc import Mapping

import numpy as np
from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.families import rows
from boxcar.families.export import are_fractions, are_ids, shape_text
from boxcar.families.family import OneOutputFamily, Recipe
from boxcar.families.tail import Tail


class UltralyticsRtDetr(OneOutputFamily):
    name = "ultralytics-rtdetr"

    def fits_shape(self, rows: int, columns: int) -> bool:
        return columns > 4

    def evidence(self) -> list[str]:
        fractions = self.trial[..., :5] if self._ranked() else self.trial
        dense = any(self.export.strides_for(side / n) for side in self.shape[1:] for n in (1, 3))
        if dense or not (fractions.any() and are_fractions(fractions)):
            return []
        scores = "a score and a class id" if self._ranked() else "a score for each class"
        return [
            f"{self.output} is {shape_text(self.trial)}: rows are queries, not grid cells",
            f"each row holds a box in fractions of the input, then {scores}",
        ]

    def recipe(self) -> Recipe:
        return Recipe(resize="stretch")

    def classes(self) -> int | None:
        return None if self._ranked() else self.shape[2] - 4

    def write_tail(self, tail: Tail) -> Value:
        g, output = tail.graph, tail.output(self.output)
        boxes = tail.in_pixels(tail.corners(output))
        if not self._ranked():
            return tail.best_class(boxes, g.slice(output, 4), self.shape[1])
        scores, class_ids = (g.op("Gather", output, column, axis=2) for column in (4, 5))
        return tail.best_rows(boxes, scores, class_ids, self.shape[1])

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        queries = outputs[self.output][0]
        boxes = rows.in_pixels(rows.corners(queries[:, :4]), width, height)
        if self._ranked():
            return np.hstack([boxes, queries[:, 4:]])
        return rows.best_class(boxes, queries[:, 4:])

    def class_scores(self, outputs: Mapping[str, Array]) -> Array | None:
        return None if self._ranked() else outputs[self.output][0, :, 4:]

    def _ranked(self) -> bool:
        return self.shape[2] == 6 and are_ids(self.trial[..., 5])
