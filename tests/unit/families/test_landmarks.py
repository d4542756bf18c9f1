"""Landmarks in each place and order, on tiny graphs."""

import numpy as np
import pytest

import boxcar
from boxcar.repository.store import Repository

from tests.support import tiny_heads as heads
from tests.support import tiny_models as tiny
from tests.support.in_process import built, detect, inspected
from tests.support.scenes import IMAGE, NAMES, assert_finds
from tests.support.tiny_graph import SIDE, TinyGraph


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize(
    ("order", "values", "axes", "fractions"),
    [
        ("bokc", 2, "BCN", False),
        ("bokc", 3, "BNC", True),
        ("bock", 3, "BNC", False),
        ("bck", 2, "BNC", False),
        ("bck", 2, "BCN", True),
        ("bkc", 3, "BCN", False),
    ],
)
def test_points_are_found_wherever_they_stand(order, values, axes, fractions, path):
    found = detect(built(heads.yolo_landmarks(path, order, values, axes, fractions)), IMAGE)
    assert_finds(found)
    np.testing.assert_allclose(found.keypoints[..., :2].reshape(-1, 4), found.boxes, atol=0.01)
    assert (found.keypoints[..., 2] == 1).all()


def test_columns_that_are_no_scores_are_refused_even_if_a_contract_says_so(path):
    heads.yolo_landmarks(path, "bock", fractions=True)
    path.with_name("c.yaml").write_text(
        "boxes: {columns: 0-3, format: cxcywh, units: fractions}\n"
        "objectness: {columns: 4}\nscores: {columns: 5-}"
    )
    with pytest.raises(boxcar.ModelError, match=r"are no scores\. Correct the contract"):
        inspected(path, contract=path.with_name("c.yaml"))


@pytest.mark.parametrize(("swapped", "fractions"), [(False, True), (True, False)])
def test_ultralytics_in_fractions_or_with_its_axes_swapped(swapped, fractions, path):
    m = TinyGraph()
    boxes, scores = m.cells((8, 16, 32))
    rows = m.g.concat(m.g.op("Div", boxes, float(SIDE) if fractions else 1.0), scores)
    m.save(path, {"names": str(dict(enumerate(NAMES)))}, out=rows if swapped else m.turned(rows))
    assert inspected(path).family == "ultralytics"
    assert_finds(detect(built(path), IMAGE))


def test_paddles_class_names(path):
    m = TinyGraph()
    rows = m.turned(m.g.concat(*m.cells((8, 16, 32))))
    m.save(path, {"character": "text\r\ntitle\r\ntable caption\r\n"}, output=rows)
    assert inspected(path).labels == ("text", "title", "table caption")


def test_faces_get_a_lower_nms_threshold(path):
    iou_of = {heads.yunet: 0.4, heads.prior_boxes: 0.4, tiny.yolov5: 0.7}
    for version, (write, iou) in enumerate(iou_of.items(), 1):
        root = built(write(path), labels=None)
        assert Repository(root).manifest("detect", version).defaults.iou == iou


def test_one_map_of_boxes_is_not_called_segmentation(path):
    m = TinyGraph()
    scores = m.level(32)[0]
    m.save(path, out=heads.planes(m, m.g.concat(scores, scores, scores, axis=1), 32))
    with pytest.raises(boxcar.ModelError, match="match no detector family") as refusal:
        inspected(path)
    assert "segmentation" not in str(refusal.value)


def test_no_contract_and_no_other_flag_is_advised_for_a_classifier(path):
    m = TinyGraph()
    m.save(path, logits=m.g.reduce("Max", m.level(32)[0], 2))
    for flags in ({}, {"family": "yolov5"}):
        with pytest.raises(boxcar.ModelError, match="classifier") as refusal:
            inspected(path, **flags)
        assert "--contract" not in str(refusal.value) and "--family" not in str(refusal.value)


def test_a_contracts_size_is_blamed_on_the_contract(path):
    path.with_name("c.yaml").write_text("boxes: {format: xyxy}\nscores: {}\ninput: {size: 640}")
    with pytest.raises(boxcar.UsageError, match=r"Leave out the contract's input\.size"):
        inspected(heads.unknown(path), contract=path.with_name("c.yaml"))
