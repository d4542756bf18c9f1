"""The steps, on the stubs of Triton's module."""

import numpy as np
import pytest
import triton_python_backend_utils as pb_utils

import boxcar
from boxcar.core.geometry import Geometry

from tests.support.in_process import detect, execute, load_step, request
from tests.support.scenes import EXPECTED, assert_finds, encoded, scene
from tests.support.tiny_models import FAMILY_MODELS


def test_all_three_steps(tiny_repository):
    assert_finds(detect(tiny_repository, encoded(scene())))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"confidence": 0.8}, EXPECTED[:1]),
        ({"classes": "blue", "max_detections": 1}, EXPECTED[1:]),  # the cut comes last
        ({"confidence": 0.95, "class_confidence": "blue=0.5"}, EXPECTED[1:]),
        ({"class_confidence": "red=0.95"}, EXPECTED[1:]),
        ({"confidence": 1}, []),
    ],
)
def test_options(tiny_repository, options, expected):
    assert_finds(detect(tiny_repository, encoded(scene()), **options), expected)


def test_a_thin_image_has_fewer_anchors_than_candidates(tiny_repository):
    found = detect(tiny_repository, encoded(scene(1, 2000, [])), confidence=0)
    assert found.size == (1, 2000)
    assert (found.scores >= 0).all()


def postprocessed(root, rows, **options):
    step = load_step(root, "detect_postprocess")
    tensors = {
        "candidates": np.array([rows], np.float32),
        "geometry": Geometry(1, 1, 0, 10, 50, 50).to_array()[None],
    }
    (response,) = step.execute([request(options, **tensors)])
    step.finalize()
    return {tensor.name(): tensor.as_numpy()[0].tolist() for tensor in response.output_tensors()}


def test_nms_options(tiny_repository):
    rows = [[0, 10, 20, 30, 0.9, 0], [0, 10, 20, 30, 0.8, 1], [0, 10, 20, 22, 0.7, 0]]
    assert postprocessed(tiny_repository, rows)["class_ids"] == [0, 1, 0]
    assert postprocessed(tiny_repository, rows, iou=0.5)["class_ids"] == [0, 1]
    assert postprocessed(tiny_repository, rows, iou=0.5, agnostic_nms=True)["class_ids"] == [0]


@pytest.mark.parametrize("family", ["ultralytics", "detr"], ids=["with NMS", "without"])
def test_classes_with_one_name_are_one_class(family, tmp_path):
    (tmp_path / "names.txt").write_text("car\nperson\ncar")
    model = FAMILY_MODELS[family](tmp_path / "m.onnx")
    root = boxcar.build(model, tmp_path / "r", labels=tmp_path / "names.txt", backend="onnxruntime")
    box, elsewhere = [0, 10, 20, 30], [30, 10, 50, 30]
    rows = [[*box, 0.9, 2], [*box, 0.8, 0], [*box, 0.7, 1], [*elsewhere, 0.6, 0]]
    assert postprocessed(root, rows)["class_ids"] == [2, 1, 0]


def test_odd_candidates(tiny_repository):
    in_padding, not_a_box = [0, 0, 9, 9, 0.9, 0], [np.nan, 0, 9, 19, 0.8, 0]
    found = postprocessed(
        tiny_repository, [in_padding, not_a_box, [-5, 20, 99, 30, 0.7, 7]], confidence=0.7
    )
    assert (found["boxes"], found["labels"]) == ([[0, 10, 50, 20]], [b"7"])


def test_one_failure_leaves_the_rest_of_its_batch_alone(tiny_repository):
    step = load_step(tiny_repository, "detect_detector")
    shapes = [(1, 64, 128, 3), (1, 4, 4, 3), (1, 999, 32, 3), (2, 128, 96, 3), (1, 128, 96, 3)]
    responses = execute(step, [request(pixels=np.zeros(shape, np.uint8)) for shape in shapes])
    step.finalize()
    codes = [response.has_error() and response.error().code() for response in responses]
    failed, refused = pb_utils.TritonError.INTERNAL, pb_utils.TritonError.INVALID_ARG
    assert codes == [False, failed, refused, refused, False]
