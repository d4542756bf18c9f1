"""Finding a dense head's levels among an export's outputs, by their shapes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from boxcar.core.arrays import Array
from boxcar.families.columns import follows
from boxcar.families.export import Export, are_fractions
from boxcar.families.layouts.decode import grid_cells
from boxcar.families.layouts.layout import AnchorOrder, Field, Grid, Units, cells_at

_STRIDES = (4, 8, 16, 32, 64, 128)
_AXES = ("BNC", "BCN", "NC", "BCHW", "BHWC", "BAHWC", "BHWAC")


class Head(NamedTuple):
    strides: tuple[int, ...]
    parts: list[Field]
    """One field for each output of a level, the narrowest first. In a tie, scores come first."""
    order: AnchorOrder | None
    """The order of the anchors. None if the shapes do not show it."""

    @property
    def is_joined(self) -> bool:
        return len(self.parts[0].outputs) == 1


def heads(export: Export, per_cell: int = 1, fewest: int = 2) -> Iterator[Head]:
    """Each way to read all the outputs as one head, with this many rows for a cell.

    It has at least `fewest` levels.
    """
    ranks = {values.ndim for values in export.outputs.values()}
    for axes in (axes for axes in _AXES if ranks == {len(axes)}):
        levels: dict[tuple[int, ...], list[Field]] = defaultdict(list)
        folded = per_cell if len(axes) == 4 else 1
        for name, values in export.outputs.items():
            sides = dict(zip(axes, values.shape, strict=True))
            strides = () if sides["C"] % folded else _strides_of(export, sides, per_cell)
            levels[strides].append(Field((name,), axes, 0, sides["C"] // folded))
        every_stride = tuple(stride for strides in sorted(levels) for stride in strides)
        if () in levels or len(every_stride) < fewest or len(set(every_stride)) < len(every_stride):
            continue
        ordered = [
            sorted(levels[strides], key=lambda field: _sort_key(export, field))
            for strides in sorted(levels)
        ]
        if len({tuple(field.width for field in level) for level in ordered}) == 1:
            parts = [
                Field(tuple(field.outputs[0] for field in part), axes, 0, part[0].stop)
                for part in zip(*ordered, strict=True)
            ]
            yield Head(every_stride, parts, _order_of(axes, per_cell))


def decoded_units(export: Export, boxes: Array, strides: tuple[int, ...]) -> Units | None:
    """The units of a head's boxes, if they are decoded. Then they follow their cells down."""
    if export.spans_input(boxes[:, 0]):
        return "pixels"
    per_cell = len(boxes) // Grid.regular(strides).rows(export.width, export.height)
    for order in ("by-anchor", "by-cell"):
        grid = Grid.regular(strides, per_cell, order=order)
        places, sizes, _ = grid_cells(grid, export.width, export.height)
        if follows(boxes[:, 1], places[:, 1] * sizes[:, 1]):
            return "fractions"
    return None


def _strides_of(export: Export, sides: dict[str, int], per_cell: int) -> tuple[int, ...]:
    width, height = export.width, export.height
    if "N" in sides:
        own = [s for s in _STRIDES if sides["N"] == per_cell * cells_at(s, width, height)]
        return tuple(own[:1]) or export.strides_for(sides["N"] / per_cell) or ()
    shape = (sides["W"], sides["H"], sides.get("A", per_cell))
    return tuple(
        s for s in _STRIDES if shape == (math.ceil(width / s), math.ceil(height / s), per_cell)
    )[:1]


def _sort_key(export: Export, field: Field) -> tuple[int, bool, float]:
    """Orders a level's outputs. Scores are told by being near 0, or as logits far below it."""
    values = export.outputs[field.outputs[0]]
    return field.width, not are_fractions(values), float(values.mean())


def _order_of(axes: str, per_cell: int) -> AnchorOrder | None:
    if "A" in axes:
        return "by-anchor" if axes.index("A") < axes.index("H") else "by-cell"
    return "in-columns" if "H" in axes and per_cell > 1 else None
