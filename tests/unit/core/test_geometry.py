from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from boxcar.core.geometry import Resize, ResizeMode
from boxcar.vision.picture import Picture
from boxcar.vision.resize import fit

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)


@seeded
@given(
    st.integers(1, 20_000),
    st.integers(1, 20_000),
    st.sampled_from(get_args(ResizeMode)),
    st.booleans(),
)
def test_an_image_of_any_size_fits_its_canvas(width, height, mode, rectangular):
    placed = Resize(mode, 416, 320, rectangular, longest=700).place(width, height)
    assert 0 <= placed.left < placed.left + placed.width <= placed.canvas_width <= 700
    assert 0 <= placed.top < placed.top + placed.height <= placed.canvas_height <= 700
    assert placed.canvas_width % 32 == placed.canvas_height % 32 == 0


@seeded
@given(
    st.integers(1, 1500), st.integers(1, 1500), st.sampled_from(get_args(ResizeMode)), st.booleans()
)
def test_geometry_round_trip(width, height, mode, rectangular):
    """Where the picture is seen to lie on the canvas leads back to the whole image."""
    picture = Picture(np.zeros((height, width, 3), np.uint8), width, height)
    canvas, geometry = fit(picture, Resize(mode, 128, 96, rectangular, longest=200))
    rows, columns = np.nonzero(canvas[..., 0] == 0)
    seen = (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
    # YOLOX undoes both axes by one unrounded scale, so it may be out by a pixel of the input.
    slack = 1e-6 + (1 / geometry.scale_x if mode == "top-left" else 0)
    assert geometry.to_image(*seen) == pytest.approx((0, 0, width, height), abs=slack)
    if mode != "top-left":
        middle = ((seen[0] + seen[2]) / 2, (seen[1] + seen[3]) / 2) * 2
        assert geometry.to_image(*middle) == pytest.approx((width / 2, height / 2) * 2)
