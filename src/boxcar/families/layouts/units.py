"""Finding the units of boxes, and the activation of scores, from their values."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from boxcar.core.arrays import Array
from boxcar.families.columns import follows
from boxcar.families.export import Export, are_fractions
from boxcar.families.layouts.decode import grid_cells, table
from boxcar.families.layouts.layout import Activation, Grid, Layout, Units

_MAX_FRACTION = 4  # a box may overhang the input


def needed_activation(values: Array) -> Activation:
    return "none" if are_fractions(values) else "sigmoid"


def decoded_units(export: Export, boxes: Array, strides: tuple[int, ...]) -> Units | None:
    """The units of a dense head's boxes. None if they are still offsets from their cells."""
    if np.median(boxes[:, 0]) > export.width / 8:
        return "pixels"
    per_cell = len(boxes) // Grid.regular(strides).rows(export.width, export.height)
    for order in ("by-anchor", "by-cell"):
        grid = Grid.regular(strides, per_cell, order=order)
        places, sizes, _ = grid_cells(grid, export.width, export.height)
        if follows(boxes[:, 1], places[:, 1] * sizes[:, 1]):
            return "fractions"
    return None


def likely_units(boxes: Array, usual: Units = "pixels") -> list[Units]:
    """Pixels and fractions, the likelier first. If the trial found no box, `usual` goes first."""
    if boxes.any():
        usual = "fractions" if abs(boxes).max() < _MAX_FRACTION else "pixels"
    return [usual, "pixels" if usual == "fractions" else "fractions"]


def in_any_units(export: Export, layout: Layout, usual: Units = "pixels") -> Iterator[Layout]:
    """Yields the layout in the likelier units, then in the others, then with x and y swapped."""
    units = likely_units(table(export.outputs, layout.boxes), usual)
    yield from (replace(layout, units=each) for each in units)
    if layout.box_format in ("xyxy", "yxyx"):
        swapped = replace(layout, box_format="yxyx" if layout.box_format == "xyxy" else "xyxy")
        yield from (replace(swapped, units=each) for each in units)
