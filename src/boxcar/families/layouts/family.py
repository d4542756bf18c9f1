"""The base classes of the detector families."""

from __future__ import annotations

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from onnx_ir import Value

from boxcar.core.arrays import Array
from boxcar.core.contract import BOXES_TASK
from boxcar.families.export import Export, shape_text
from boxcar.families.family import FACE_IOU, Family, Open, Recipe
from boxcar.families.layouts.axes import whole_table
from boxcar.families.layouts.decode import activated, class_scores, decoded, table
from boxcar.families.layouts.layout import Activation, Field, Layout
from boxcar.families.layouts.write import LayoutWriter
from boxcar.families.tail import Tail
from boxcar.vision.tasks.pose import Pose

_OTHER_SCALES = (0.5, 0.8, 1.25, 2)
_MAX_LANDMARKS = 5  # a face's. With more points, it is a body or a hand


class LayoutFamily(Family):
    """A detector family, whose outputs are described by a `Layout`.

    A family is a subclass with a `name`, and three things: `layouts` says where its values stand,
    `evidence` says why an export belongs to it, and `usual_recipe` says how it is fed. It decodes
    nothing itself. An instance holds one export and one of its layouts, by default the first.

    Subclass this class if an exporter fixes the format and the recipe. Subclass `InferredFamily`
    if the layout must be inferred from shapes that several publishers share.
    """

    def __init__(self, export: Export, layout: Layout | None = None) -> None:
        super().__init__(export)
        self._chosen = layout

    @abstractmethod
    def layouts(self) -> Iterator[Layout]:
        """Yields the layouts that the outputs' shapes allow, the likeliest first."""

    @property
    def usual_recipe(self) -> Recipe:
        """The recipe that the family is trained with. A subclass may set it as an attribute."""
        return Recipe()

    @cached_property
    def layout(self) -> Layout:
        return self._chosen or next(self.layouts())

    @cached_property
    def nms(self) -> bool:  # type: ignore[override]
        return self.layout.nms

    @cached_property
    def first_class(self) -> int:  # type: ignore[override]
        return 1 if self.layout.background == "first" else 0

    @cached_property
    def task(self) -> str:  # type: ignore[override]
        return Pose.name if self.layout.keypoints else BOXES_TASK

    def fits(self) -> bool:
        return any(self.layouts())

    def recipe(self) -> Recipe:
        grid = self.layout.grid
        return replace(self.usual_recipe, stride=max(grid.strides)) if grid else self.usual_recipe

    def variants(self) -> list[Family]:
        others = (each for each in dict.fromkeys(self.layouts()) if each != self.layout)
        return [type(self)(self.export, each) for each in others]

    def classes(self) -> int | None:
        return None if self.layout.class_ids else self.layout.class_columns()[1]

    def own_columns(self) -> int:
        if points := self.layout.keypoints:
            return 3 * points.count
        return self.layout.extras.width if self.layout.extras else 0

    def write_tail(self, tail: Tail) -> Value:
        return LayoutWriter(self.layout, tail, self.export.outputs).candidates()

    def decode(self, outputs: Mapping[str, Array], width: int, height: int) -> Array:
        return decoded(self.layout, outputs, width, height)

    def class_scores(self, outputs: Mapping[str, Array]) -> Array | None:
        return None if self.layout.class_ids else class_scores(self.layout, outputs)

    def trial(self, field: Field, activation: Activation = "none") -> Array:
        """A field's values in the export's trial run."""
        return activated(table(self.export.outputs, field, self.layout.folded), activation)

    def whole_rows(self) -> Array:
        """The trial run's values in all columns of the output that holds the boxes."""
        boxes = self.layout.boxes
        return self.trial(whole_table(self.export, boxes.outputs[0], boxes.axes))

    def shape_of(self, field: Field) -> str:
        """A clause for the evidence, such as `output0 is [B, 84, 8400]`."""
        name = field.outputs[0]
        return f"{name} is {shape_text(self.export.outputs[name])}"


class InferredFamily(LayoutFamily):
    """A family whose layout is inferred, because the shapes do not show who made the export.

    It gives way to any family with a fixed format that also has evidence. Photos choose among its
    layouts, and its recipe counts as a guess unless the subclass says that it is firm.
    """

    has_firm_recipe: ClassVar[bool] = False

    def recipe(self) -> Recipe:
        """The family's usual recipe, changed by whatever the graph itself shows."""
        recipe = super().recipe()
        if size := self.export.inner_size:
            recipe = replace(recipe, resize="stretch", size=size)
        if named := self._order_in_input_name():
            recipe = recipe.in_order("bgr" if named[0].lower() == "bgr" else "rgb")
        return recipe

    def left_open(self) -> set[Open]:
        if self.has_firm_recipe:
            return {"size"}
        left: set[Open] = {"resize", "mean"}
        if not self._order_in_input_name():
            left.add("channel order")
        return left if self.export.inner_size else left | {"size"}

    def iou(self) -> float:
        points, is_ssd = self.layout.keypoints, self.layout.background == "first"
        has_landmarks = points is not None and points.count <= _MAX_LANDMARKS
        return FACE_IOU if self.nms and (has_landmarks or is_ssd) else super().iou()

    def write_tail(self, tail: Tail) -> Value:
        candidates = super().write_tail(tail)
        # `LazyBoxes` needs one row for each cell wherever boxes have a branch of their own. An
        # inferred layout does not promise that.
        tail.anchor_scores = None
        return candidates

    def with_other_scales(self) -> list[Family]:
        """The reading with smaller and larger anchors. If any does better, its own are wrong."""
        grid = self.layout.grid
        if not (grid and grid.anchors):
            return []
        sets = (tuple((x * by, y * by) for x, y in grid.anchors) for by in _OTHER_SCALES)
        layouts = (replace(self.layout, grid=replace(grid, anchors=each)) for each in sets)
        return [type(self)(self.export, layout) for layout in layouts]

    def describe(self) -> str:
        layout = self.layout
        boxes = "" if layout.grid else f" in {layout.units}"
        scores = "" if layout.activation == "none" else f", and scores after a {layout.activation}"
        strides = f" at strides {layout.grid.strides}" if layout.grid else ""
        points = f" and {layout.keypoints.count} keypoints" if layout.keypoints else ""
        return f"{self.name}, with {layout.box_format} boxes{boxes}{points}{strides}{scores}"

    def _order_in_input_name(self) -> re.Match[str] | None:
        return re.search("bgr|rgb", self.export.inputs[0], re.IGNORECASE)


class Anchored(InferredFamily):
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
