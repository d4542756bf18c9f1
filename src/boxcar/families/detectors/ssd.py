"""SSD, UltraFace and their like: decoded corners in one output, and class scores in another."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from boxcar.core.arrays import Array
from boxcar.families.columns import are_corners
from boxcar.families.export import Export, are_fractions
from boxcar.families.family import Recipe
from boxcar.families.layouts.axes import table_beside, tables
from boxcar.families.layouts.conventions import ULTRAFACE
from boxcar.families.layouts.decode import table
from boxcar.families.layouts.family import InferredFamily
from boxcar.families.layouts.layout import Background, Layout
from boxcar.families.layouts.units import in_any_units


class Ssd(InferredFamily):
    """Its scores may have a column for the background, first or last."""

    name = "ssd"

    def layouts(self) -> Iterator[Layout]:
        outputs = self.export.outputs
        if len(outputs) != 2:
            return
        pairs = (boxes_and_scores(self.export, *names) for names in permutations(outputs))
        for layout in sorted(filter(None, pairs), key=lambda each: not self._has_corners(each)):
            background = _background(table(outputs, layout.scores))
            yield from in_any_units(self.export, replace(layout, background=background))

    def evidence(self) -> list[str]:
        layout = self.layout
        if self.export.cut_nms is not None:
            return []
        if not (self._has_corners(layout) and are_fractions(self.trial(layout.scores))):
            return []
        background = "" if layout.background == "none" else f", the background {layout.background}"
        return [
            f"{self.shape_of(layout.boxes)}: corners in {layout.units}",
            f"{self.shape_of(layout.scores)}: scores{background}",
        ]

    @property
    def usual_recipe(self) -> Recipe:
        if self.layout.background == "none":
            return Recipe()
        return replace(ULTRAFACE.recipe, size=(300, 300))

    def _has_corners(self, layout: Layout) -> bool:
        return are_corners(table(self.export.outputs, layout.boxes))


def boxes_and_scores(export: Export, boxes: str, scores: str) -> Layout | None:
    """Reads one output as boxes, and one of rank 3 as their scores. None if the shapes differ."""
    corners = next((each for each in tables(export, boxes) if each.width == 4), None)
    if corners is None or "B" not in corners.axes or export.outputs[scores].ndim != 3:
        return None
    columns = table_beside(export, scores, corners)
    return Layout(corners, columns) if columns else None


def _background(scores: Array) -> Background:
    """Which column is the background. A softmax has one, and most rows choose it."""
    if scores.shape[1] < 2 or not np.allclose(scores.sum(axis=1), 1, atol=0.02):
        return "none"
    return "last" if scores[:, -1].mean() > max(0.5, scores[:, 0].mean()) else "first"
