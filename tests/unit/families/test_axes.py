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
from tests.support.tiny_graph import CELL, IMAGENET, SIDE, TinyGraph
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


@pytest.mark.parametrize("family", ["yolov5", "yolox"])
def test_a_swapped_head_with_an_objectness_is_served_only_if_photos_confirm_it(family, path):
    transposed(tiny.FAMILY_MODELS[family](path), path)
    with pytest.raises(boxcar.ModelError, match=r"may have no objectness.*--sample"):
        inspected(path)
    assert inspected(path, no_verify=True).family == family
    assert_finds(detect(built(path, no_verify=True), IMAGE))


def test_a_first_class_does_not_pass_for_a_swapped_yolov5s_objectness(path):
    m = TinyGraph()
    three_per_cell = m.cells([stride for stride in (8, 16, 32) for _ in range(3)])
    m.save(path, output=m.turned(m.g.concat(*three_per_cell)))
    with pytest.raises(boxcar.ModelError, match="may have no objectness"):
        inspected(path)


def test_a_number_of_classes_does_not_pass_for_a_yolov5s_rows(path):
    """Its 240 columns are as many as three rows for each cell at strides 16 and 32."""
    tiny.yolov5(path, per_cell=1, classes=235)
    with pytest.raises(boxcar.ModelError, match="both yolov5 and yolox"):
        inspected(path)
    assert list(detect(built(path, family="yolov5", labels=None), IMAGE).class_ids) == [0, 2]


def test_swapped_logits_for_as_many_classes_as_queries(path):
    m = TinyGraph("input", classes=16)
    boxes, scores = m.cells([CELL], normal=IMAGENET)
    m.save(
        path, dets=m.turned(m.g.op("Div", boxes, float(SIDE))), labels=m.turned(m.logits(scores))
    )
    assert list(detect(built(path, labels=None), IMAGE).class_ids) == [0, 2]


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
