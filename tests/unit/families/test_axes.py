"""Outputs in each order of axes, on tiny graphs.

The inputs are oblong where a grid is decoded, as a square one hides a swap of height and width.
"""

from itertools import permutations

import pytest

import boxcar

from tests.support import tiny_heads as heads
from tests.support import tiny_models as tiny
from tests.support.in_process import built, detect, inspected
from tests.support.scenes import EXPECTED, IMAGE, assert_finds, encoded, scene
from tests.support.tiny_graph import CELL, TinyGraph
from tests.support.tiny_tasks import assert_finds_shapes
from tests.support.trained_cuts import transposed, with_anchors_apart

WIDE = (128, 64)
SQUARE = (128, 64, 192, 128)  # in the third column and the second row of cells
WIDE_IMAGE = encoded(scene(256, 128, [("green", 255, SQUARE)]))
ANCHOR_ORDERS = [
    "B" + "".join(order) for cells in ("HW", "N") for order in permutations(("A", "C", cells))
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("axes", ANCHOR_ORDERS)
def test_a_yolov5_head_with_an_axis_for_its_anchors(axes, path):
    with_anchors_apart(heads.yolov5_undecoded(path, "planes", size=WIDE), path, axes)
    assert_finds(detect(built(path), WIDE_IMAGE), [("green", 1, SQUARE)], score=0.02)


@pytest.mark.parametrize(
    "family",
    [
        "ultralytics",
        "ultralytics-end2end",
        "ultralytics-rtdetr",
        "ultralytics-segment",
        "ultralytics-pose",
        "ultralytics-obb",
        "yolov5",
        "yolov5-undecoded",
        "rtdetr",
        "transformers-rtdetr",
        "rfdetr",
        "rfdetr-segment",
        "detr",
        "deformable-detr",
        "distance-bins",
        "distance-bins nanodet-plus",
        "ssd",
        "prior-boxes",
        "mmdeploy",
        "tensorflow",
        "efficient-nms",
    ],
)
def test_a_family_with_its_rows_and_columns_swapped(family, path):
    transposed(tiny.FAMILY_MODELS[family](path), path)
    assert inspected(path).family == family.split()[0]
    assert_finds_shapes(detect(built(path), IMAGE))


@pytest.mark.parametrize("write", [heads.scrfd, heads.yunet])
def test_a_face_detector_with_its_rows_and_columns_swapped(write, path):
    root = built(transposed(write(path), path), labels=None, size=128)
    assert_finds(detect(root, IMAGE), [("0", *EXPECTED[0][1:])])


def test_yoloxs_grid_on_an_oblong_input(path):
    found = detect(built(tiny.yolox(path, WIDE)), WIDE_IMAGE)
    assert_finds(found, [("green", 1, SQUARE)], score=0.02)


def test_a_swapped_yolox_is_served_only_if_photos_confirm_it(path):
    transposed(tiny.yolox(path), path)
    with pytest.raises(boxcar.ModelError, match=r"not in YOLOX's order.*--sample"):
        inspected(path)
    assert_finds(detect(built(path, no_verify=True), IMAGE))


@pytest.mark.parametrize(
    ("family", "said"),
    [("yolov5", "not from 0 to 1"), ("yolox", "do not fit"), ("ultralytics-end2end", "do not fit")],
)
def test_ultralytics_order_does_not_pass_for_another_family_swapped(family, said, path):
    """With two classes, it has the six columns of each of them."""
    with pytest.raises(boxcar.ModelError, match=f"{said}.*It reads as ultralytics"):
        inspected(tiny.ultralytics(path, names=["red", "green"]), family=family)


def test_a_swapped_export_without_names_may_have_an_objectness_and_is_refused(path):
    transposed(tiny.FAMILY_MODELS["ultralytics-segment bare"](path), path)
    with pytest.raises(boxcar.ModelError, match="match no detector family"):
        inspected(path)


def test_a_number_of_detections_does_not_pass_for_the_columns(path):
    m = TinyGraph()
    boxes, scores = m.cells([CELL])
    rows = m.g.concat(m.corners(boxes), scores)
    six_found = m.g.op("NonZero", m.g.slice(m.g.op("Reshape", boxes, [-1]), 0, 6))
    m.save(path, found=m.g.op("Gather", rows, m.g.op("Gather", six_found, 0), axis=1))
    with pytest.raises(boxcar.ModelError, match=r"\[B, 6, 7\]\) do not fit"):
        inspected(path, family="ultralytics-end2end")
