"""Each family, built for each CPU backend and run through the three steps."""

from itertools import product

import pytest

from boxcar.families.registry import FAMILIES
from boxcar.vision.tasks.registry import task_of

from tests.support import tiny_models as tiny
from tests.support.in_process import built, detect, inspected
from tests.support.project import half_thorough
from tests.support.scenes import EXPECTED, assert_finds, encoded, scene
from tests.support.tiny_models import FAMILY_MODELS
from tests.support.tiny_tasks import assert_finds_shapes

NO_BATCH_AXIS = ("scrfd", "torchvision")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_every_family_has_a_model():
    assert tiny.SQUARE_FINDERS | {"owl"} == set(FAMILIES)


@pytest.mark.parametrize(
    ("family", "backend"),
    [
        *product(FAMILY_MODELS, ["onnxruntime"]),
        *half_thorough(product((each for each in FAMILIES if each != "owl"), ["openvino"])),
    ],
)
def test_recognised_and_right(family, backend, path):
    found = inspected(FAMILY_MODELS[family](path))
    assert (found.family, found.batches) == (family.split()[0], family not in NO_BATCH_AXIS)
    assert found.tensorrt_obstacles == tiny.TENSORRT_OBSTACLES.get(family, [])
    labels, expected = {}, EXPECTED
    if family in ("scrfd", "yunet"):
        labels, expected = {"labels": None}, [("0", *EXPECTED[0][1:])]
    root = built(path, backend=backend, **labels)
    detections = detect(root, encoded(scene()))
    assert task_of(detections).name == found.task
    (assert_finds if family == "yolo-landmarks" else assert_finds_shapes)(detections, expected)


@pytest.mark.parametrize(
    ("family", "square", "box"),
    [
        ("ultralytics", (64, 0, 128, 64), (64, 0, 128, 64)),  # no padding
        ("yolov5", (64, 0, 128, 64), (64, 0, 128, 64)),  # a cell of padding above
        ("yolox", (64, 64, 128, 128), (64, 64, 128, 128)),  # all padding below
        ("rfdetr", (64, 32, 128, 64), (64, 32, 128, 64)),  # stretched
    ],
)
def test_wide_image(family, square, box, path):
    image = encoded(scene(256, 128, [("green", 255, square)]))
    assert_finds(detect(built(FAMILY_MODELS[family](path)), image), [("green", 1, box)], score=0.02)


def test_a_thousand_classes_with_any_letters(path):
    names = ["červená", "緑", "синий", *(f"class {n}" for n in range(997))]
    found = detect(built(tiny.ultralytics(path, names), labels=None), encoded(scene()))
    assert list(found.labels) == ["červená", "синий"]
