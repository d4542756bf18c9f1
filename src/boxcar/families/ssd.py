"""SSD, UltraFace and their like: decoded corners in one output, and class scores in another."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from boxcar.core.arrays import Array
from boxcar.families.export import Export, are_fractions, shape_text
from boxcar.families.family import Recipe
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.family import LaidOut
from boxcar.families.layouts.finished import in_any_units
from boxcar.families.layouts.layout import Background, Field, Layout


class Ssd(LaidOut):
    name = "ssd"

    def layouts(self) -> Iterator[Layout]:
        outputs = self.export.outputs
        if len(outputs) != 2:
            return
        pairs = sorted(permutations(outputs), key=lambda pair: not self._are_corners(pair[0]))
        for boxes, scores in pairs:
            if layout := pair_of(self.export, boxes, scores):
                background = _background(table(outputs, layout.scores))
                yield from in_any_units(self.export, replace(layout, background=background))

    def evidence(self) -> list[str]:
        layout, outputs = self.layout, self.export.outputs
        (boxes,), (scores,) = layout.boxes.outputs, layout.scores.outputs
        if self.export.cut_nms is not None:
            return []
        if not (self._are_corners(boxes) and are_fractions(outputs[scores])):
            return []
        said = {"none": "", "first": ", the background first", "last": ", the background last"}
        return [
            f"{boxes} is {shape_text(outputs[boxes])}: corners in {layout.units}",
            f"{scores} is {shape_text(outputs[scores])}: scores{said[layout.background]}",
        ]

    def usual_recipe(self) -> Recipe:
        if self.layout.background == "none":
            return Recipe()
        return Recipe("stretch", (300, 300), mean=(127, 127, 127), std=(128, 128, 128))

    def _are_corners(self, name: str) -> bool:
        boxes = self.export.outputs[name]
        return boxes.shape[-1] == 4 and bool(np.mean(boxes[..., 2:] >= boxes[..., :2]) > 0.95)


def pair_of(export: Export, boxes: str, scores: str) -> Layout | None:
    """Boxes as [B, N, 4] or [B, N, 1, 4], and scores as [B, N, C] or [B, C, N]."""
    box_shape, score_shape = (export.outputs[name].shape for name in (boxes, scores))
    if box_shape[2:] not in ((4,), (1, 4)) or len(score_shape) != 3:
        return None
    if box_shape[1] not in score_shape[1:]:
        return None
    axes = "BNC" if score_shape[1] == box_shape[1] else "BCN"
    return Layout(
        Field((boxes,), "BNC" if len(box_shape) == 3 else "BNAC", 0, 4),
        Field((scores,), axes, 0, score_shape[axes.index("C")]),
    )


def _background(scores: Array) -> Background:
    """Which column is the background. A softmax has one, and most rows choose it."""
    if scores.shape[1] < 2 or not np.allclose(scores.sum(axis=1), 1, atol=0.02):
        return "none"
    return "last" if scores[:, -1].mean() > max(0.5, scores[:, 0].mean()) else "first"
