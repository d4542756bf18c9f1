"""Which output holds what, and in which form."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal, get_args

PlainFormat = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
GridFormat = Literal["distances", "bins", "yolov5", "yolox"]
BoxFormat = Literal[PlainFormat, GridFormat]
PLAIN_FORMATS: tuple[PlainFormat, ...] = get_args(PlainFormat)
Units = Literal["pixels", "fractions", "strides"]
Activation = Literal["none", "sigmoid", "softmax"]
Background = Literal["none", "first", "last"]
AnchorOrder = Literal["by-anchor", "by-cell", "in-columns"]
Anchors = tuple[tuple[float, float], ...]


@dataclass(frozen=True)
class Field:
    """Some columns of a table. The table is one output, or several levels' outputs in turn."""

    outputs: tuple[str, ...]
    axes: str
    """One letter for each axis: B for the batch, C for the columns, and any other for rows."""
    start: int = 0
    stop: int = 1

    @property
    def width(self) -> int:
        return self.stop - self.start

    def at(self, start: int, stop: int | None = None) -> Field:
        """Other columns of the same table."""
        return Field(self.outputs, self.axes, start, start + 1 if stop is None else stop)

    def permutation(self) -> list[int]:
        """The order of axes that puts the batch first and the columns last."""
        return sorted(range(len(self.axes)), key=lambda i: {"B": 0, "C": 2}.get(self.axes[i], 1))


@dataclass(frozen=True)
class Grid:
    """The feature map cells that a dense head's rows stand for, row by row and level by level."""

    strides: tuple[int, ...]
    per_cell: int = 1
    order: AnchorOrder = "by-cell"
    """How anchors are ordered: all of an anchor's cells together, all of a cell's anchors together,
    or a cell's anchors side by side.
    """
    centre: float = 0.5
    """Where in a cell distances start from."""
    anchors: Anchors = ()
    """Widths and heights in pixels, `per_cell` for each stride."""

    @property
    def folded(self) -> int:
        """How many rows lie side by side in an output's columns."""
        return self.per_cell if self.order == "in-columns" else 1

    def rows(self, width: int, height: int) -> int:
        return self.per_cell * sum(cells_at(stride, width, height) for stride in self.strides)


@dataclass(frozen=True)
class Layout:
    boxes: Field
    scores: Field
    """A column for each class, or one column beside `class_ids`."""
    box_format: BoxFormat = "xyxy"
    units: Units = "pixels"
    box_activation: Activation = "none"
    activation: Activation = "none"
    """The activation of the scores and the objectness."""
    background: Background = "none"
    objectness: Field | None = None
    class_ids: Field | None = None
    keypoints: Field | None = None
    """The keypoints, in the boxes' units. They count from the cell if the boxes are distances."""
    keypoint_values: int = 2
    """The values for each keypoint: 2, or 3 with a confidence."""
    image_index: Field | None = None
    """The column that names each row's image, if the whole batch shares one table."""
    count: str | None = None
    """The output that says how many of an image's rows are real."""
    grid: Grid | None = None
    nms: bool = True

    @property
    def folded(self) -> int:
        return self.grid.folded if self.grid else 1

    def class_columns(self) -> tuple[int, int]:
        """The scores' columns without the background's. Their numbers are the class ids."""
        if self.class_ids:
            return 0, 1
        return int(self.background == "first"), self.scores.width - (self.background == "last")


def cells_at(stride: int, width: int, height: int) -> int:
    return math.ceil(width / stride) * math.ceil(height / stride)
