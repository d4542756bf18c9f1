"""Trained detectors with their outputs' axes in another order."""

import numpy as np
import pytest

import boxcar
from boxcar.repository.store import Repository

from tests.support.in_process import detect
from tests.support.trained_cuts import transposed, with_anchors_apart, yolox_decoded


@pytest.fixture(scope="module")
def answers(shared, tmp_path_factory):
    """Builds a model once. Gives its family, and what it finds in some photos."""
    photos, known = sorted((shared / "data/coco/images").glob("*.jpg"))[:8], {}

    def of(model):
        if model not in known:
            root = tmp_path_factory.mktemp("repository")
            boxcar.build(model, root, backend="onnxruntime", device="cpu")
            found = [detect(root, photo.read_bytes()) for photo in photos]
            known[model] = Repository(root).manifest("detect", 1).family, found
        return known[model]

    return of


def assert_same_answers(ours, usual):
    assert ours[0] == usual[0]
    assert any(map(len, usual[1]))
    for found, expected in zip(ours[1], usual[1], strict=True):
        for column in ("boxes", "scores", "class_ids", "keypoints", "corners"):
            if (values := getattr(expected, column)) is not None:
                np.testing.assert_allclose(getattr(found, column), values, atol=0.01)
        for index in range(len(expected)) if expected.masks is not None else ():
            assert (found.mask(index) != expected.mask(index)).mean() < 1e-4


@pytest.mark.parametrize("axes", ["BAHWC", "BACHW", "BCHWA", "BANC"])
def test_a_yolov5_face_head(axes, answers, shared, tmp_path):
    usual = shared / "models/zoo/yolov5_face_undecoded.onnx"
    other = with_anchors_apart(usual, tmp_path / "model.onnx", axes)
    assert_same_answers(answers(other), answers(usual))


@pytest.mark.parametrize(
    "name",
    [
        "yolox_nano",
        "yolov8n_seg",
        "nano_obb",
        "zoo/yolov5_face",
        "zoo/retinaface",
        "zoo/ultraface_rfb320",
        "zoo/nanodet_m_320",
    ],
)
def test_rows_and_columns_swapped(name, answers, shared, tmp_path):
    usual = shared / f"models/{name}.onnx"
    assert_same_answers(answers(transposed(usual, tmp_path / "model.onnx")), answers(usual))


@pytest.mark.parametrize("objectness", [True, False], ids=["YOLOX", "YOLOv6"])
def test_an_objectness_is_not_taken_for_the_first_class(objectness, shared, tmp_path):
    """With its columns first, such a head has the shape of a YOLOv8 with one more class."""
    model = yolox_decoded(shared / "models/yolox_nano.onnx", tmp_path / "m.onnx", objectness)
    with pytest.raises(boxcar.ModelError, match=r"match no detector family.*--write-contract"):
        boxcar.build(model, tmp_path / "repository", backend="onnxruntime", device="cpu")
