"""RetinaFace, UltraFace, early YuNets and their like: offsets from prior boxes, and a softmax."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product

import numpy as np

from boxcar.families.columns import are_corners, are_offsets, are_quiet
from boxcar.families.export import STRIDE_SETS, are_fractions
from boxcar.families.family import Open, Recipe
from boxcar.families.layouts.axes import row_count, tables, whole_table
from boxcar.families.layouts.conventions import (
    EARLY_YUNET,
    OPENCV_YUNET,
    PRIORS,
    RETINAFACE,
    RETINAFACE_POINTS,
    ULTRAFACE,
    PriorHead,
)
from boxcar.families.layouts.decode import activated, table
from boxcar.families.layouts.family import Anchored
from boxcar.families.layouts.layout import Anchors, Field, Grid, Keypoints, Layout, Spacing

_SPACINGS: tuple[Spacing, ...] = ("strides", "whole-cells", "even")
_MAX_PER_CELL = 9


class PriorBoxes(Anchored):
    """Two or three outputs: offsets, scores, and perhaps landmarks or an objectness."""

    name = "prior-boxes"
    confidence = 0.5

    def layouts(self) -> Iterator[Layout]:
        export = self.export
        ranks = {values.ndim for values in export.outputs.values()}
        if len(export.outputs) not in (2, 3) or ranks not in ({2}, {3}):
            return
        for first in tables(export, next(iter(export.outputs))):
            fields = [whole_table(export, name, first.axes) for name in export.outputs]
            rows = {row_count(export, field) for field in fields}
            if len(rows) == 1 and (grids := self._grids(rows.pop())):
                for roles in permutations(fields):
                    if layout := self._layout_of(*roles):
                        yield from _as_published(layout, grids)

    def evidence(self) -> list[str]:
        grid = self.layout.grid
        assert grid is not None
        if are_corners(self.trial(self.layout.boxes)):
            return []
        return [
            f"its outputs have {grid.per_cell} rows for each cell at strides {grid.strides}",
            "a row holds offsets from a prior box, scores with the background first, and perhaps "
            "landmarks",
        ]

    @property
    def usual_recipe(self) -> Recipe:
        return _publishers(self.layout)[0].recipe

    def left_open(self) -> set[Open]:
        # A network with landmarks has a firm recipe. Its anchors are proven, or else refused.
        return {"size"} if self.layout.keypoints else super().left_open()

    def _layout_of(
        self, offsets: Field, scores: Field, other: Field | None = None
    ) -> Layout | None:
        """The outputs in these roles, if they behave so. `other` is landmarks or objectness."""
        outputs = self.export.outputs
        layout = Layout(offsets.at(0, 4), scores, "priors", "strides", background="first")
        if not are_fractions(table(outputs, scores)):
            layout = replace(layout, activation="softmax")
        points = offsets.at(4, offsets.stop) if offsets.width > 4 else None
        if other and other.width == 1:
            layout = replace(layout, objectness=other, combination="geometric-mean")
        elif other and points:
            return None
        else:
            points = points or other
        if offsets.width < 4 or scores.width < 2 or (points and points.width % 2):
            return None
        shares = activated(table(outputs, scores), layout.activation)
        if not (np.allclose(shares.sum(axis=1), 1, atol=0.02) and are_quiet(shares[:, 1:])):
            return None
        if np.median(shares[:, 0]) < 0.75 or (points and not are_offsets(table(outputs, points))):
            return None
        form = RETINAFACE_POINTS.applied_to(Keypoints(points)) if points else None
        return replace(layout, keypoints=form)

    def _grids(self, rows: int) -> list[Grid]:
        """The grids with this many rows.

        If none has anchors, it gives one without, so that the refusal can say how many it needs.
        """
        width, height = self.export.width, self.export.height
        bare = (Grid.regular(*each) for each in product(STRIDE_SETS, range(1, _MAX_PER_CELL + 1)))
        fitting = []
        for grid in (*(priors.grid for priors in PRIORS), *bare):
            has_part_cells = width % max(grid.strides) or height % max(grid.strides)
            for spacing in _SPACINGS if has_part_cells else ("strides",):
                spaced = replace(grid, spacing=spacing)
                if spaced.rows(width, height) == rows:
                    fitting.append(replace(spaced, anchors=self._anchors_of(spaced)))
        return [grid for grid in fitting if len(grid.anchors) == sum(grid.per_cell)] or fitting[:1]

    def _anchors_of(self, grid: Grid) -> Anchors:
        export = self.export
        if export.overrides.anchors:
            return export.overrides.anchors
        if grid.spacing == ULTRAFACE.spacing and ULTRAFACE.clamps_priors:
            return tuple((min(x, export.width), min(y, export.height)) for x, y in grid.anchors)
        return grid.anchors


def _publishers(layout: Layout) -> tuple[PriorHead, ...]:
    """The conventions of the networks that have these outputs, the likeliest first."""
    if not layout.objectness:
        return (RETINAFACE,) if layout.keypoints else (ULTRAFACE,)
    if layout.activation == "softmax":
        return EARLY_YUNET, OPENCV_YUNET
    return OPENCV_YUNET, EARLY_YUNET  # OpenCV's files have their softmax inside


def _as_published(layout: Layout, grids: list[Grid]) -> Iterator[Layout]:
    """Yields the layout on each grid, starting with those that are spaced as its publisher's."""
    publishers = _publishers(layout)
    for grid in sorted(grids, key=lambda grid: grid.spacing != publishers[0].spacing):
        yield from (replace(layout, grid=grid, variances=each.variances) for each in publishers)
