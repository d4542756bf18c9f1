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
from boxcar.families.family import Family, Open, Recipe
from boxcar.families.layouts.decode import activated, decoded, table
from boxcar.families.layouts.layout import Activation, Field, Layout, Units
from boxcar.families.layouts.write import LayoutWriter
from boxcar.families.tail import Tail
from boxcar.vision.tasks.pose import Pose

_MAX_FRACTION = 4  # a box may overhang the input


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
        return points.width // self.layout.keypoint_values * 3 if points else 0

    def fits(self) -> bool:
        return any(self.layouts())

    def variants(self) -> list[Family]:
        return [type(self)(self.export, each) for each in self.layouts() if each != self.layout]

    def classes(self) -> int | None:
        return None if self.layout.class_ids else self.layout.class_columns()[1]

    def write_tail(self, tail: Tail) -> Value:
        rows = len(self.trial(self.layout.scores))
        return LayoutWriter(self.layout, tail, self.export.outputs).candidates(rows)

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        return decoded(self.layout, outputs, width, height)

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
        return f"{self.name}, with {layout.box_format} boxes{boxes}{strides}{scores}"

    def trial(self, field: Field, activation: Activation = "none") -> Array:
        return activated(table(self.export.outputs, field, self.layout.folded), activation)

    def _named_order(self) -> re.Match[str] | None:
        return re.search("bgr|rgb", self.export.inputs[0], re.IGNORECASE)


def needed_activation(values: Array) -> Activation:
    return "none" if are_fractions(values) else "sigmoid"


def likely_units(boxes: Array, usual: Units = "pixels") -> list[Units]:
    """Pixels and fractions, the likelier first. If the trial found no box, `usual` goes first."""
    if boxes.any():
        usual = "fractions" if abs(boxes).max() < _MAX_FRACTION else "pixels"
    return [usual, "pixels" if usual == "fractions" else "fractions"]
