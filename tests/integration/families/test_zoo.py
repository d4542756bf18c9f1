"""Trained detectors as people publish them, on the real server."""

import json
import os

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.matching import agreement, overlap_agreement, rows_of

import boxcar

from tests.support import trained_cuts as cuts
from tests.support.golden import ZOO, golden_share
from tests.support.in_process import run
from tests.support.retinaface import RetinaFace

pytestmark = pytest.mark.thorough

IMAGES = None if os.environ.get("ALL_GOLDEN") else 25
QUICK = {"backend": "onnxruntime", "instances": 1}  # the tiny models try both runtimes


@pytest.fixture(scope="module")
def served(triton, shared, tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("zoo"), shared / "models"
    nano, yolov5 = models / "nano_v8.onnx", models / "zoo/yolov5n_fp16.onnx"
    made = {name: models / f"zoo/{name}.onnx" for name in (*ZOO, "retinaface")} | {
        "plates": models / "crops/plate_detector.onnx",
        "fractions": cuts.with_boxes_as_fractions(nano, folder / "fractions.onnx"),
        "v8": cuts.cut_at_last_convolutions(models / "yolo11n.onnx", folder / "v8.onnx", (64, 80)),
        "v5": cuts.cut_at_last_convolutions(yolov5, folder / "v5.onnx", (255,)),
        "plugin": cuts.with_efficient_nms(nano, folder / "plugin.onnx"),
        "unknown": cuts.with_unknown_outputs(nano, folder / "unknown.onnx"),
    }
    draft = folder / "draft.yaml"
    assert run("inspect", made["unknown"], "--write-contract", draft).returncode == 0
    for name, model in made.items():
        contract = draft if name == "unknown" else None
        boxcar.build(model, folder / "r", name=name, contract=contract, **QUICK)
    with Served("--repository", folder / "r") as running:
        yield running


def found_by(served, name, paths):
    found = boxcar.Client(served.url, name).detect_many(
        paths, concurrency=4, confidence=0.2, iou=0.7
    )
    return {path.name: each for path, each in zip(paths, found, strict=True)}


@pytest.mark.parametrize("name", ZOO)
def test_the_zoos_rule_with_no_flags(name, served, shared):
    golden = dict(
        list(json.loads((shared / f"golden/zoo/{name}.json").read_text()).items())[:IMAGES]
    )
    found = found_by(served, name, [shared / "data/coco/images" / image for image in golden])
    assert_by_the_zoos_rule(found, golden, first_id=name.startswith("ultraface"))


def assert_by_the_zoos_rule(found, golden, first_id=0):
    """The references number a lone class 0, whatever the model does."""
    ours = {image: [] for image in found}
    for image, each in found.items():
        for number, row in enumerate(rows_of(each)):
            points = [] if each.keypoints is None else [each.keypoints[number, :, :2]]
            ours[image].append([each.class_ids[number] - first_id, *row[1:], *points])
    matched, total = overlap_agreement(ours, golden)
    print(f"{matched} of {total} boxes match")
    assert matched >= 0.9 * total > 0


def test_plates_come_with_their_corners(served, shared):
    golden = json.loads((shared / "golden/plates.json").read_text())
    paths = [shared / "data/plates/images" / image for image in golden]
    assert_by_the_zoos_rule(found_by(served, "plates", paths), golden)


def test_retinaface_gives_what_its_own_decoding_gives(served, shared):
    paths = sorted((shared / "data/coco/images").glob("*.jpg"))[:IMAGES]
    reference = RetinaFace(shared / "models/zoo/retinaface.onnx")
    golden = {path.name: reference.rows(path) for path in paths}
    assert_by_the_zoos_rule(found_by(served, "retinaface", paths), golden, first_id=1)


@pytest.mark.parametrize(
    ("name", "golden"),
    [
        ("v8", "yolo11n"),
        ("plugin", "nano_v8"),
        ("fractions", "nano_v8_square"),
        ("unknown", "nano_v8"),
    ],
)
def test_other_forms_give_what_ultralytics_gives(name, golden, served, shared):
    assert golden_share(boxcar.Client(served.url, name), shared, golden, IMAGES, 0.01, 0.5) >= 0.99


def test_a_cut_yolov5_gives_what_its_own_decoding_gives(served, shared):
    paths = sorted((shared / "data/coco/images").glob("*.jpg"))[:10]
    cut, whole = (
        {image: rows_of(each) for image, each in found_by(served, name, paths).items()}
        for name in ("v5", "yolov5n_fp16")
    )
    matched, total = agreement(cut, whole, 0.01, 0.5)
    assert matched >= 0.98 * total > 0
