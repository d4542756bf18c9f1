"""RetinaFace, UltraFace, early YuNets and their like: offsets from prior boxes, and a softmax."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations, product

import numpy as np

from boxcar.families.columns import are_offsets, are_quiet
from boxcar.families.export import STRIDE_SETS, are_fractions
from boxcar.families.family import RAW, Open, Recipe
from boxcar.families.layouts.decode import activated, table
from boxcar.families.layouts.family import Anchored
from boxcar.families.layouts.landmarks import FROM_A_PRIOR, measured
from boxcar.families.layouts.layout import (
    USUAL_VARIANCES,
    Anchors,
    Field,
    Grid,
    Keypoints,
    Layout,
    Spacing,
    Variances,
)

# The sides of each level's square priors, as published projects have them.
_USUAL_SIDES: tuple[dict[int, tuple[int, ...]], ...] = (
    {8: (16, 32), 16: (64, 128), 32: (256, 512)},  # RetinaFace
    {8: (10, 20), 16: (32, 64), 32: (128, 256)},  # its version for small inputs
    {8: (24, 48), 16: (96, 192), 32: (384, 768)},  # its version for number plates
    {8: (10, 16, 24), 16: (32, 48), 32: (64, 96), 64: (128, 192, 256)},  # UltraFace and YuNet
)
_SPACINGS: tuple[Spacing, ...] = ("strides", "even", "whole-cells")
_FIRST_YUNET_VARIANCES: Variances = (0.1, 0.1, 0.1, 0.2)
_MAX_PER_CELL = 9


class PriorBoxes(Anchored):
    name = "prior-boxes"
    confidence = 0.5

    def layouts(self) -> Iterator[Layout]:
        outputs = self.export.outputs
        axes = {2: "NC", 3: "BNC"}.get(next(iter(outputs.values())).ndim, "")
        shapes = {values.shape[:-1] for values in outputs.values()}
        if not (axes and len(shapes) == 1 and len(outputs) in (2, 3)):
            return
        fields = [Field((name,), axes, 0, values.shape[-1]) for name, values in outputs.items()]
        grids = self._grids(shapes.pop()[-1])
        for offsets, scores, *rest in permutations(fields) if grids else ():
            if layout := self._layout_of(offsets, scores, *rest):
                for grid, variances in product(_in_order(grids, layout), _variances(layout)):
                    yield replace(layout, grid=grid, variances=variances)

    def evidence(self) -> list[str]:
        grid, offsets = self.layout.grid, self.trial(self.layout.boxes)
        assert grid is not None
        if np.mean(offsets[:, 2:] >= offsets[:, :2]) > 0.95:  # they are corners
            return []
        return [
            f"its outputs have {grid.per_cell} rows for each cell at strides {grid.strides}",
            "a row holds offsets from a prior box, scores with the background first, and perhaps "
            "landmarks",
        ]

    def usual_recipe(self) -> Recipe:
        if self.layout.objectness:
            return replace(RAW, resize="top-left", padding=0, channel_order="bgr")
        if self.layout.keypoints:
            return Recipe(
                "top-left", channel_order="bgr", mean=(104, 117, 123), std=RAW.std, padding=0
            )
        return Recipe("stretch", mean=(127, 127, 127), std=(128, 128, 128))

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
        form = measured(Keypoints(points), FROM_A_PRIOR) if points else None
        return replace(layout, keypoints=form)

    def _grids(self, rows: int) -> list[Grid]:
        """The grids with this many rows. If none has its anchors, one that shows what it lacks."""
        width, height, given = self.export.width, self.export.height, self.export.overrides.anchors
        usual = [
            Grid(tuple(sides), tuple(map(len, sides.values())), anchors=_squares(sides))
            for sides in _USUAL_SIDES
        ]
        grids = [
            *usual,
            *(Grid.regular(*each) for each in product(STRIDE_SETS, range(1, _MAX_PER_CELL + 1))),
        ]
        spaced = (
            replace(grid, spacing=spacing)
            for grid, spacing in product(grids, _SPACINGS)
            if spacing == "strides" or width % max(grid.strides) or height % max(grid.strides)
        )
        fitting = [
            replace(grid, anchors=given or _clamped(grid, width, height))
            for grid in spaced
            if grid.rows(width, height) == rows
        ]
        return [grid for grid in fitting if len(grid.anchors) == sum(grid.per_cell)] or fitting[:1]


def _in_order(grids: list[Grid], layout: Layout) -> list[Grid]:
    """UltraFace, which has no landmarks, spreads its cells evenly. The others do not."""
    return sorted(grids, key=lambda grid: (grid.spacing == "even") == bool(layout.keypoints))


def _variances(layout: Layout) -> list[Variances]:
    """The YuNets that OpenCV ran, which have their softmax inside, scale a width as an offset."""
    if not layout.objectness:
        return [USUAL_VARIANCES]
    both = [USUAL_VARIANCES, _FIRST_YUNET_VARIANCES]
    return both if layout.activation == "softmax" else both[::-1]


def _squares(sides: dict[int, tuple[int, ...]]) -> Anchors:
    return tuple((side, side) for level in sides.values() for side in level)


def _clamped(grid: Grid, width: int, height: int) -> Anchors:
    """UltraFace also holds its priors to the input's size."""
    if grid.spacing != "even":
        return grid.anchors
    return tuple((min(across, width), min(down, height)) for across, down in grid.anchors)
