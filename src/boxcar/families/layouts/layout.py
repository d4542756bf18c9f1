"""Which output holds what, and in which form."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal, get_args

PlainFormat = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
GridFormat = Literal["distances", "bins", "yolov5", "yolox", "priors"]
BoxFormat = Literal[PlainFormat, GridFormat]
PLAIN_FORMATS: tuple[PlainFormat, ...] = get_args(PlainFormat)
Units = Literal["pixels", "fractions", "strides"]
KeypointUnits = Literal[Units, "anchors"]
Activation = Literal["none", "sigmoid", "softmax"]
Background = Literal["none", "first", "last"]
AnchorOrder = Literal["by-anchor", "by-cell", "in-columns"]
Anchors = tuple[tuple[float, float], ...]
Spacing = Literal["strides", "whole-cells", "even"]
Combination = Literal["product", "geometric-mean"]
Variances = tuple[float, float, float, float]
USUAL_VARIANCES: Variances = (0.1, 0.1, 0.2, 0.2)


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
    per_cell: tuple[int, ...]
    """The number of rows for a cell, at each stride."""
    order: AnchorOrder = "by-cell"
    """Whether an anchor's cells are together, or a cell's anchors, or those stand side by side."""
    centre: float = 0.5
    """Where in a cell distances start from."""
    anchors: Anchors = ()
    """Widths and heights in pixels, `per_cell` for each stride."""
    spacing: Spacing = "strides"
    """What happens where a stride does not divide the input: the last cell overhangs it, or is
    left out, or all cells shrink to fit.
    """

    @classmethod
    def regular(cls, strides: tuple[int, ...], per_cell: int = 1, **rest: Any) -> Grid:
        """A grid with the same number of rows for a cell at every stride."""
        return cls(strides, (per_cell,) * len(strides), **rest)

    @property
    def folded(self) -> int:
        """How many rows lie side by side in an output's columns."""
        return self.per_cell[0] if self.order == "in-columns" else 1

    def levels(self) -> Iterator[tuple[int, Anchors]]:
        """Yields each stride with its anchors. A grid without anchors gets sizes of 0."""
        anchors = iter(self.anchors or [(0.0, 0.0)] * sum(self.per_cell))
        for stride, count in zip(self.strides, self.per_cell, strict=True):
            yield stride, tuple(islice(anchors, count))

    def rounding(self, stride: int) -> int:
        """What to add to a side in pixels, before it is divided by the stride and rounded down."""
        return 0 if self.spacing == "whole-cells" else stride - 1

    def sides(self, stride: int, width: int, height: int) -> tuple[int, int]:
        """A level's numbers of columns and rows."""
        return (width + self.rounding(stride)) // stride, (height + self.rounding(stride)) // stride

    def rows(self, width: int, height: int) -> int:
        levels = zip(self.strides, self.per_cell, strict=True)
        return sum(count * math.prod(self.sides(stride, width, height)) for stride, count in levels)


@dataclass(frozen=True)
class Keypoints:
    """A point is `scale` times its values, in `units`. On a grid it counts from its cell."""

    field: Field
    values: int = 2
    """The values for each point: 2, or 3 with a confidence."""
    units: KeypointUnits = "pixels"
    scale: float = 1
    centre: float = 0
    """Where in a cell the points count from."""
    activation: Activation = "none"
    """The activation of the confidences."""

    @property
    def count(self) -> int:
        return self.field.width // self.values


@dataclass(frozen=True)
class Layout:
    """Which columns of an export's outputs hold what, and in which form.

    A family or a contract makes one. `LayoutWriter` turns it into the operators that end the
    served graph, and `decoded` applies it in numpy. It is a plain value, so readings that differ
    in one respect are made with `replace`, and compared on photos.

    A contract has a key for every field but the last three.
    """

    boxes: Field
    scores: Field
    """A column for each class, or one column beside `class_ids`."""
    box_format: BoxFormat = "xyxy"
    units: Units = "pixels"
    box_activation: Activation = "none"
    activation: Activation = "none"
    """The activation of the scores. A sigmoid also applies to the objectness."""
    background: Background = "none"
    objectness: Field | None = None
    combination: Combination = "product"
    """How the objectness and a class's score make one score."""
    class_ids: Field | None = None
    keypoints: Keypoints | None = None
    image_index: Field | None = None
    """The column that names each row's image, if the whole batch shares one table."""
    count: str | None = None
    """The output that says how many of an image's rows are real."""
    grid: Grid | None = None
    variances: Variances = USUAL_VARIANCES
    """What the four offsets from a prior box are multiplied by."""
    nms: bool = True
    extras: Field | None = None
    """Columns that the task takes as they are: mask weights, or an angle."""
    has_fixed_rows: bool = False
    """Whether an image gets as many rows as in the trial run, so that K need be no larger."""
    keeps_every_class: bool = False
    """Whether each class of a row is a candidate of its own. Otherwise only the best one is."""

    @property
    def folded(self) -> int:
        return self.grid.folded if self.grid else 1

    @property
    def objectness_activation(self) -> Activation:
        return "sigmoid" if self.activation == "sigmoid" else "none"

    def class_columns(self) -> tuple[int, int]:
        """The start and the stop of the scores' columns without the background's.

        A column's number is its class id.
        """
        if self.class_ids:
            return 0, 1
        start = 1 if self.background == "first" else 0
        stop = self.scores.width - 1 if self.background == "last" else self.scores.width
        return start, stop
