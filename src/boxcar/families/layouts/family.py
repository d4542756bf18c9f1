"""A family whose reading is a layout."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.contract import BOXES_TASK
from boxcar.families.export import Export, are_fractions
from boxcar.families.family import FACE_IOU, Family, Open, Recipe
from boxcar.families.layouts.decode import activated, class_scores, decoded, table
from boxcar.families.layouts.layout import Activation, Field, Layout, Units
from boxcar.families.layouts.write import LayoutWriter
from boxcar.families.tail import Tail
from boxcar.vision.tasks.pose import Pose

_MAX_FRACTION = 4  # a box may overhang the input
_OTHER_SCALES = (0.5, 0.8, 1.25, 2)
_MAX_LANDMARKS = 5  # a face's. With more points, it is a body or a hand


class LaidOut(Family):
    def __init__(self, export: Export, layout: Layout | None = None) -> None:
        super().__init__(export)
        self._chosen = layout

    @abstractmethod
    def layouts(self) -> Iterator[Layout]:
        """Yields the layouts that the outputs' shapes allow, the likeliest first."""

    @cached_property
    def layout(self) -> Layout:
        return self._chosen or next(self.layouts())

    @cached_property
    def nms(self) -> bool:  # type: ignore[override]
        return self.layout.nms

    @cached_property
    def first_class(self) -> int:  # type: ignore[override]
        return int(self.layout.background == "first")

    @cached_property
    def task(self) -> str:  # type: ignore[override]
        return Pose.name if self.layout.keypoints else BOXES_TASK

    def own_columns(self) -> int:
        points = self.layout.keypoints
        return 3 * points.count if points else 0

    def iou(self) -> float:
        points, is_ssd = self.layout.keypoints, self.layout.background == "first"
        has_landmarks = points is not None and points.count <= _MAX_LANDMARKS
        return FACE_IOU if self.nms and (has_landmarks or is_ssd) else super().iou()

    def fits(self) -> bool:
        return any(self.layouts())

    def variants(self) -> list[Family]:
        others = (each for each in dict.fromkeys(self.layouts()) if each != self.layout)
        return [type(self)(self.export, each) for each in others]

    def with_other_scales(self) -> list[Family]:
        """The reading with smaller and larger anchors. If any does better, its own are wrong."""
        grid = self.layout.grid
        if not (grid and grid.anchors):
            return []
        sets = (tuple((x * by, y * by) for x, y in grid.anchors) for by in _OTHER_SCALES)
        layouts = (replace(self.layout, grid=replace(grid, anchors=each)) for each in sets)
        return [type(self)(self.export, layout) for layout in layouts]

    def classes(self) -> int | None:
        return None if self.layout.class_ids else self.layout.class_columns()[1]

    def write_tail(self, tail: Tail) -> Value:
        rows = len(self.trial(self.layout.scores))
        return LayoutWriter(self.layout, tail, self.export.outputs).candidates(rows)

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        return decoded(self.layout, outputs, width, height)

    def class_scores(self, outputs: Mapping[str, Array]) -> Array | None:
        return None if self.layout.class_ids else class_scores(self.layout, outputs)

    def usual_recipe(self) -> Recipe:
        return Recipe()

    def recipe(self) -> Recipe:
        """The family's usual recipe, changed by whatever the graph itself shows."""
        recipe = self.usual_recipe()
        if grid := self.layout.grid:
            recipe = replace(recipe, stride=max(grid.strides))
        if size := self.export.inner_size:
            recipe = replace(recipe, resize="stretch", size=size)
        if named := self._named_order():
            recipe = recipe.in_order("bgr" if named[0].lower() == "bgr" else "rgb")
        return recipe

    def left_open(self) -> set[Open]:
        left: set[Open] = {"resize", "mean"}
        if not self._named_order():
            left.add("channel order")
        return left if self.export.inner_size else left | {"size"}

    def describe(self) -> str:
        layout = self.layout
        boxes = "" if layout.grid else f" in {layout.units}"
        scores = "" if layout.activation == "none" else f", and scores after a {layout.activation}"
        strides = f" at strides {layout.grid.strides}" if layout.grid else ""
        points = f" and {layout.keypoints.count} keypoints" if layout.keypoints else ""
        return f"{self.name}, with {layout.box_format} boxes{boxes}{points}{strides}{scores}"

    def trial(self, field: Field, activation: Activation = "none") -> Array:
        return activated(table(self.export.outputs, field, self.layout.folded), activation)

    def _named_order(self) -> re.Match[str] | None:
        return re.search("bgr|rgb", self.export.inputs[0], re.IGNORECASE)


class Anchored(LaidOut):
    """A head whose boxes are relative to anchors, which the file does not hold."""

    def lacks(self) -> str | None:
        grid = self.layout.grid
        assert grid is not None
        if len(grid.anchors) == sum(grid.per_cell):
            return None
        return (
            f"its head needs {sum(grid.per_cell)} anchors, {grid.per_cell} for the strides "
            f"{grid.strides}. Pass their widths and heights as --anchors, the smallest first."
        )

    def unproven(self) -> str | None:
        grids = [each.grid for each in self.layouts() if each.grid]
        if len({grid.anchors[:1] for grid in grids}) == 1:  # given, or the only ones of this shape
            return None
        return "its boxes are relative to anchors, which the file does not hold"


def needed_activation(values: Array) -> Activation:
    return "none" if are_fractions(values) else "sigmoid"


def likely_units(boxes: Array, usual: Units = "pixels") -> list[Units]:
    """Pixels and fractions, the likelier first. If the trial found no box, `usual` goes first."""
    if boxes.any():
        usual = "fractions" if abs(boxes).max() < _MAX_FRACTION else "pixels"
    return [usual, "pixels" if usual == "fractions" else "fractions"]
