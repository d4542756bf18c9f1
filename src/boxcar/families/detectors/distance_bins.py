"""NanoDet, PicoDet, and YOLOv8 without its decoding: each side is a distribution over bins."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np

from boxcar.core.arrays import Array
from boxcar.families.columns import are_quiet
from boxcar.families.export import are_fractions
from boxcar.families.family import Open, Recipe
from boxcar.families.layouts.axes import Head, heads
from boxcar.families.layouts.conventions import (
    GFL,
    NANODET,
    NANODET_PLUS,
    PICODET,
    POINTS_IN_STRIDES,
    YOLOV8,
    BinHead,
)
from boxcar.families.layouts.decode import activated, table
from boxcar.families.layouts.family import InferredFamily
from boxcar.families.layouts.landmarks import offset_points, splits
from boxcar.families.layouts.layout import Field, Grid, Keypoints, Layout
from boxcar.families.layouts.units import needed_activation

_MIN_COLUMNS, _MAX_COLUMNS = 4 * 2, 4 * 33  # for the four sides together

_Roles = tuple[Field, Field, Keypoints | None]
"""The bins, the scores, and perhaps keypoints."""


class DistanceBins(InferredFamily):
    """The bins and the scores may share an output, in either order, or each have their own."""

    name = "distance-bins"

    def layouts(self) -> Iterator[Layout]:
        for head in heads(self.export):
            if len(head.parts) == 1:
                every = self._roles_of_columns(head.parts[0])
            else:
                every = self._roles_of_outputs(head)
            for boxes, scores, points in sorted(every, key=self._unlikeliness):
                activation = needed_activation(self._table(scores))
                layout = Layout(boxes, scores, "bins", "strides", activation=activation)
                forms = (
                    [each.applied_to(points) for each in POINTS_IN_STRIDES] if points else [None]
                )
                usual_centre = self._publisher(layout, head.strides).centre
                for centre in dict.fromkeys((usual_centre, 0.5, 0)):
                    grid = Grid.regular(head.strides, centre=centre)
                    for form in forms:
                        yield replace(layout, grid=grid, keypoints=form)

    def evidence(self) -> list[str]:
        layout = self.layout
        assert layout.grid is not None
        if not self._are_plausible(layout.boxes, layout.scores):
            return []
        holds = f"{layout.scores.width} scores, and 4 sides of {layout.boxes.width // 4} bins"
        points = f", and {layout.keypoints.count} keypoints" if layout.keypoints else ""
        return [
            f"its outputs have a row for each cell at strides {layout.grid.strides}",
            f"a row holds {holds}{points}",
        ]

    @property
    def usual_recipe(self) -> Recipe:
        assert self.layout.grid is not None
        return self._publisher(self.layout, self.layout.grid.strides).recipe

    def left_open(self) -> set[Open]:
        if self._is_from_ultralytics():
            return {"size"}
        # NanoDet's configs share one mean and channel order, but only some keep the aspect ratio.
        # A model with its own channel order follows none of them.
        if self._is_from_nanodet_plus() and not self.export.overrides.channel_order:
            return {"size", "resize"}
        return super().left_open()

    def unproven(self) -> str | None:
        layout = self.layout
        if _is_usual(layout.boxes) or are_fractions(self.trial(layout.scores)):
            return None
        return "its columns do not show which are bins and which are scores"

    def _publisher(self, layout: Layout, strides: tuple[int, ...]) -> BinHead:
        """The convention of the likeliest publisher of such a head."""
        bins = layout.boxes.width // 4
        scores_lead = layout.boxes.outputs == layout.scores.outputs and layout.scores.start == 0
        if scores_lead and len(strides) > 3 and bins != GFL.bins:
            return NANODET_PLUS
        if bins == YOLOV8.bins or layout.keypoints or self._is_from_ultralytics():
            return YOLOV8
        if bins == GFL.bins:
            # GFL has five levels. Other heads with as many bins need not share its origin.
            return GFL if len(strides) == 5 else replace(GFL, centre=0.5)
        return PICODET if "paddle" in self.export.producer.lower() or len(strides) > 3 else NANODET

    def _roles_of_columns(self, row: Field) -> Iterator[_Roles]:
        """Yields each way to divide one output's columns, with the bins first or last."""
        for width in range(_MIN_COLUMNS, min(row.width, _MAX_COLUMNS + 1), 4):
            start = row.stop - width
            yield row.at(start, row.stop), row.at(0, start), None
            boxes, rest = row.at(0, width), row.at(width, row.stop)
            yield boxes, rest, None
            if _is_usual(boxes) and not self._are_plausible(boxes, rest):
                for scores, points in splits(self.export, rest):
                    if scores.width:
                        yield boxes, scores, points

    def _roles_of_outputs(self, head: Head) -> Iterator[_Roles]:
        """Yields each way to give a level's outputs their roles."""
        parts = head.parts
        if len(parts) == 3 and any(self._is_sum(parts[0], other) for other in parts[1:]):
            parts = parts[1:]
        for boxes, scores, *rest in permutations(parts[::-1]) if len(parts) <= 3 else ():
            if boxes.width % 4 == 0 and _MIN_COLUMNS <= boxes.width <= _MAX_COLUMNS:
                for points in offset_points(self.export, rest[0]) if rest else [None]:
                    yield boxes, scores, points

    def _unlikeliness(self, roles: _Roles) -> tuple[bool, bool, bool, bool]:
        """The key that sorts the likeliest roles first."""
        boxes, scores, _ = roles
        is_raw = not are_fractions(self._table(scores))
        is_yolov8 = boxes.width == 4 * YOLOV8.bins and boxes.start == 0
        return not self._are_plausible(boxes, scores), is_raw, not _is_usual(boxes), not is_yolov8

    def _are_plausible(self, boxes: Field, scores: Field) -> bool:
        """Whether every score is low in most cells, and no column of the bins is a score."""
        values = self._table(scores)
        has_score = any(map(are_fractions, self._table(boxes).T))
        return not has_score and are_quiet(activated(values, needed_activation(values)))

    def _is_from_ultralytics(self) -> bool:
        return self.export.metadata.get("author") == "Ultralytics"

    def _is_from_nanodet_plus(self) -> bool:
        """Whether it has that head, and the names that NanoDet's tools/export_onnx.py gives."""
        has_names = (self.export.inputs, tuple(self.export.outputs)) == (("data",), ("output",))
        return has_names and self.usual_recipe is NANODET_PLUS.recipe

    def _is_sum(self, total: Field, scores: Field) -> bool:
        """Whether an output is each cell's sum of scores, which Rockchip's exports add."""
        values = self._table(scores)
        summed = values.sum(axis=1, keepdims=True).clip(0, 1)
        return are_fractions(values) and np.allclose(self._table(total), summed, atol=0.05)

    def _table(self, field: Field) -> Array:
        return table(self.export.outputs, field)


def _is_usual(boxes: Field) -> bool:
    return boxes.width // 4 in (NANODET.bins, YOLOV8.bins, GFL.bins)
