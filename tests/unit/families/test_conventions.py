"""The conventions' rows, against numbers that are worked out from their sources' formulas."""

from dataclasses import replace

import numpy as np
import pytest

from boxcar.families.layouts import conventions
from boxcar.families.layouts.decode import decoded, grid_cells
from boxcar.families.layouts.layout import Field, Grid, Keypoints, Layout

ROW = Field(("out",), "BNC")
# Two cells across and one down, at stride 32, with an anchor that is not square.
GRID = Grid((32,), (1,), anchors=((10, 40),))


def second_cell(layout, *values):
    outputs = {"out": np.float32([[values, values]])}
    return decoded(layout, outputs, width=64, height=32)[1]


@pytest.mark.parametrize(
    ("coding", "point"),
    [
        (conventions.YOLOV5_FACE_POINTS, (32 + 10, 2 * 40)),
        (conventions.YOLOV7_POINTS, ((2 - 0.5 + 1) * 32, (4 - 0.5) * 32)),
        (conventions.YOLOV8_POINTS, ((2 + 1) * 32, 4 * 32)),
        (conventions.YOLO26_POINTS, ((1 + 1.5) * 32, (2 + 0.5) * 32)),
        (conventions.YUNET_POINTS, ((1 + 1) * 32, 2 * 32)),
        (conventions.RETINAFACE_POINTS, (48 + 0.1 * 10, 16 + 0.2 * 40)),
    ],
)
def test_where_a_point_of_1_2_lies(coding, point):
    points = coding.applied_to(Keypoints(ROW.at(5, 7)))
    layout = Layout(ROW.at(0, 4), ROW.at(4), "priors", keypoints=points, grid=GRID)
    np.testing.assert_allclose(second_cell(layout, 0, 0, 0, 0, 1, 1, 2)[6:8], point, atol=1e-4)


@pytest.mark.parametrize(
    ("head", "width"),
    [(conventions.RETINAFACE, 10 * np.exp(0.2)), (conventions.OPENCV_YUNET, 10 * np.exp(0.1))],
)
def test_a_priors_width_scales_x_and_its_height_scales_y(head, width):
    layout = Layout(ROW.at(0, 4), ROW.at(4), "priors", grid=GRID, variances=head.variances)
    first, second = np.split(second_cell(layout, 1, 1, 1, 1, 1)[:4], 2)
    np.testing.assert_allclose((first + second) / 2, (48 + 1, 16 + 4), atol=1e-4)
    np.testing.assert_allclose(second - first, (width, 40 * np.exp(0.2)), atol=1e-4)


@pytest.mark.parametrize(
    ("head", "rows", "last_centre"),
    [
        (conventions.ULTRAFACE, 4420, 3.5 * 240 / 4),
        (conventions.RETINAFACE, 4420, 3.5 * 64),
        (conventions.EARLY_YUNET, 4385, 2.5 * 64),
    ],
)
def test_priors_where_a_stride_does_not_divide_the_input(head, rows, last_centre):
    grid = replace(conventions.ULTRAFACE_PRIORS.grid, spacing=head.spacing)
    places, cells, _ = grid_cells(grid, 320, 240)
    assert (grid.rows(320, 240), len(places)) == (rows, rows)
    assert (places[-1, 1] + 0.5) * cells[-1, 1] == last_centre
