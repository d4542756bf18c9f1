"""Finding the order of an output's axes from its shape, for every family.

An order has a letter for each axis: B for the batch, C for the columns, A for a cell's anchors,
H and W for a map of cells, and N for rows. A family asks here for its `Field`s, and never indexes
an output itself, so it reads a transposed export as it reads the usual one.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from boxcar.families.export import SELECTING_OPERATORS, Export, are_fractions
from boxcar.families.layouts.layout import AnchorOrder, Field, Grid

_STRIDES = (4, 8, 16, 32, 64, 128)
# Where a shape fits several orders, the earlier one is taken.
_TABLE_ORDERS = ("N", "NC", "BNC", "BCN", "BNAC", "BCHW")
_LEVEL_ORDERS = (
    *("BNC", "BCN", "NC", "BCHW", "BHWC"),
    *("B" + "".join(order) for cells in ("HW", "N") for order in permutations(("A", cells, "C"))),
)


class Head(NamedTuple):
    """A dense head's outputs, sorted into levels."""

    strides: tuple[int, ...]
    parts: list[Field]
    """One field for each output of a level, the narrowest first. In a tie, scores come first."""
    order: AnchorOrder | None
    """The order of the anchors. None if the shapes do not show it."""


def whole_table(export: Export, name: str, axes: str) -> Field:
    """All the columns of an output whose axes are in this order."""
    return Field((name,), axes, 0, _lengths(export, name, axes).get("C", 1))


def tables(export: Export, name: str) -> list[Field]:
    """An output as a table in each order that its rank allows, starting with the columns last."""
    rank = export.outputs[name].ndim
    return [whole_table(export, name, axes) for axes in _TABLE_ORDERS if len(axes) == rank]


def row_count(export: Export, field: Field) -> int:
    """The number of rows for one image, in a field of one output."""
    shape = export.outputs[field.outputs[0]].shape
    return math.prod(n for axis, n in zip(field.axes, shape, strict=True) if axis not in "BC")


def table_beside(export: Export, name: str, other: Field) -> Field | None:
    """An output as a table with a row for each row of `other`. In a tie, it has the same order."""
    orders = sorted(tables(export, name), key=lambda field: field.axes != other.axes)
    rows = row_count(export, other)
    return next((field for field in orders if row_count(export, field) == rows), None)


def column_beside(export: Export, name: str, other: Field) -> Field | None:
    """An output that has one value for each row of `other`. None if its shape is not that."""
    axes, lengths = other.axes.replace("C", ""), _lengths(export, other.outputs[0], other.axes)
    rows = tuple(lengths[axis] for axis in axes)
    own_axes = {rows: axes, (*rows, 1): axes + "C"}.get(export.outputs[name].shape)
    return Field((name,), own_axes) if own_axes else None


def grid_of(export: Export, field: Field, *per_cell: int) -> Grid | None:
    """A grid that has as many rows as the field, with one of these numbers of rows for a cell."""
    for count in per_cell:
        if strides := export.strides_for(row_count(export, field) / count):
            return Grid.regular(strides, count)
    return None


def dense_table(export: Export, name: str, usual: str, per_cell: int = 1) -> Field:
    """An output of rank 3 in the `usual` order, unless only the other gives a grid's rows."""
    orders = sorted(tables(export, name), key=lambda field: field.axes != usual)
    return next((field for field in orders if grid_of(export, field, per_cell)), orders[0])


def list_table(export: Export, name: str, width: int) -> Field | None:
    """An output that lists detections or queries, in the order that gives `width` columns.

    The columns must be last where the picture decides the number of rows, as that number may
    equal `width` by chance. They must also be last where a dense head could have the same shape.
    """
    rows_vary = export.operators & SELECTING_OPERATORS
    for field in tables(export, name):
        is_clear = field.axes.endswith("C") or not (rows_vary or grid_of(export, field, 1, 3))
        if field.width == width and len(field.axes) <= 3 and is_clear:
            return field
    return None


def heads(export: Export, per_cell: int = 1, min_levels: int = 2) -> Iterator[Head]:
    """Yields each way to read all the outputs as one head, with this many rows for a cell."""
    ranks = {values.ndim for values in export.outputs.values()}
    for axes in (axes for axes in _LEVEL_ORDERS if ranks == {len(axes)}):
        order = _anchor_order(axes, per_cell)
        folded = per_cell if order == "in-columns" else 1
        levels: dict[tuple[int, ...], list[Field]] = defaultdict(list)
        for name in export.outputs:
            lengths = _lengths(export, name, axes)
            width, left_over = divmod(lengths["C"], folded)
            strides = () if left_over else _strides_of(export, lengths, per_cell, order)
            levels[strides].append(Field((name,), axes, 0, width))
        every_stride = tuple(stride for strides in sorted(levels) for stride in strides)
        repeats_a_stride = len(set(every_stride)) < len(every_stride)
        if () in levels or repeats_a_stride or len(every_stride) < min_levels:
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
            yield Head(every_stride, parts, order)


def _lengths(export: Export, name: str, axes: str) -> dict[str, int]:
    return dict(zip(axes, export.outputs[name].shape, strict=True))


def _anchor_order(axes: str, per_cell: int) -> AnchorOrder | None:
    if "A" in axes:
        cells = "H" if "H" in axes else "N"
        return "by-anchor" if axes.index("A") < axes.index(cells) else "by-cell"
    return "in-columns" if "H" in axes and per_cell > 1 else None


def _strides_of(
    export: Export, lengths: dict[str, int], per_cell: int, order: AnchorOrder | None
) -> tuple[int, ...]:
    """The strides of the levels that one output holds. Empty if its shape fits no level."""
    if lengths.get("A", per_cell) != per_cell:
        return ()
    maps = {s: (math.ceil(export.height / s), math.ceil(export.width / s)) for s in _STRIDES}
    if "H" in lengths:
        return tuple(s for s in _STRIDES if maps[s] == (lengths["H"], lengths["W"]))[:1]
    cells = lengths["N"] if "A" in lengths else lengths["N"] / per_cell
    if own := tuple(s for s in _STRIDES if math.prod(maps[s]) == cells):
        return own[:1]
    if order == "by-anchor" and per_cell > 1:
        return ()  # an anchor's rows would run through all levels, which no `Grid` describes
    return export.strides_for(cells) or ()


def _sort_key(export: Export, field: Field) -> tuple[int, bool, float]:
    """Orders a level's outputs. Scores are known by being near 0, or as logits far below it."""
    values = export.outputs[field.outputs[0]]
    return field.width, not are_fractions(values), float(values.mean())
