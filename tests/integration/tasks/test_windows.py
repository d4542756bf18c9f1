"""A window of the detector's input gives its objects in the whole image's pixels."""

import pytest

import boxcar
from boxcar.core.contract import WINDOW_PARAMETER

from tests.support.in_process import detect
from tests.support.scenes import EXPECTED, IMAGE, assert_finds
from tests.support.tiny_tasks import assert_finds_shapes, segment


@pytest.mark.parametrize(("window", "row"), [("32,0,96,64", 0), ("70,70,90,90", 1)])
def test_it_finds_only_what_lies_in_it_with_the_same_mask(tmp_path, window, row):
    root = boxcar.build(segment(tmp_path / "m.onnx", size=None), tmp_path / "r")
    found = detect(root, IMAGE, **{WINDOW_PARAMETER: window})
    assert found.size == (256, 256)
    assert_finds_shapes(found, [EXPECTED[row]])


@pytest.mark.parametrize("window", ["0,0,99999,99999", "-1,0,5,5", "a", ""])
def test_a_window_that_is_no_part_of_the_input_changes_nothing(tiny_repository, window):
    assert_finds(detect(tiny_repository, IMAGE, **{WINDOW_PARAMETER: window}))


def test_a_detector_with_fixed_sides_runs_its_whole_input(tmp_path):
    root = boxcar.build(segment(tmp_path / "m.onnx"), tmp_path / "r")
    assert_finds_shapes(detect(root, IMAGE, **{WINDOW_PARAMETER: "32,0,96,64"}))
