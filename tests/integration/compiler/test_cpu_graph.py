"""The edits that fit a graph to a CPU runtime leave its answers as they were."""

import numpy as np
import onnx
import pytest
from benchmarks.fixtures.traffic import wait_for
from PIL import Image

import boxcar
from boxcar.core.agreement import agreement
from boxcar.core.candidates import Candidates
from boxcar.families.trial_picture import trial_picture
from boxcar.graph.model_file import read_built
from boxcar.graph.session import Session
from boxcar.repository.store import Repository
from boxcar.steps.runtimes.registry import RUNTIMES

from tests.support.in_process import detect
from tests.support.scenes import encoded
from tests.support.tiny_models import yolov8_shaped


@pytest.fixture(scope="module", params=[False, True], ids=["plain head", "joined head"])
def export(request, tmp_path_factory):
    return yolov8_shaped(tmp_path_factory.mktemp("v8") / "model.onnx", request.param)


@pytest.fixture(scope="module", params=["onnxruntime", "openvino"])
def built(request, export, tmp_path_factory):
    return Repository(boxcar.build(export, tmp_path_factory.mktemp("r"), backend=request.param))


def exports_own(export, pixels):
    planes = pixels.transpose(2, 0, 1)[None].astype(np.float32) / 255
    anchors = Session(read_built(export)).run({"images": planes})["output0"][0].T
    centres, halves, scores = anchors[:, :2], anchors[:, 2:4] / 2, anchors[:, 4:]
    rows = np.c_[centres - halves, centres + halves, scores.max(axis=1), scores.argmax(axis=1)]
    return rows[np.argsort(-rows[:, 4])]


@pytest.mark.parametrize("size", [(128, 128), (128, 96), (32, 128)])
def test_boxes_are_right_down_to_the_floor_and_skipped_below_it(size, built, export):
    graph, pixels = built.graph("detect", 1), trial_picture(*size, seed=7)
    splits = [node for node in onnx.load(graph).graph.node if node.op_type == "Split"]
    assert not [node for node in splits if len(node.input) == 1]  # the head's has sizes too
    run = RUNTIMES[built.manifest("detect", 1).backend](graph, 1)
    expected = exports_own(export, pixels)
    for rows in (len(expected), 25, 1):
        found = run.candidates(pixels[None], expected[rows - 1, 4] - 1e-5).rows
        assert agreement([(Candidates(found[:rows]), Candidates(expected[:rows]))]) > 0.9999
    assert agreement([(Candidates(found), Candidates(expected))]) < 0.99


def test_a_class_with_a_lower_threshold_gets_real_boxes(built):
    image = encoded(Image.fromarray(trial_picture(128, 128, seed=7)))
    everything = detect(built.root, image, confidence=0, iou=1)
    weakest = everything.labels[-1]
    found = detect(built.root, image, confidence=1, iou=1, class_confidence=f"{weakest}=0")
    expected = everything[everything.labels == weakest]
    np.testing.assert_allclose(found.boxes[: len(expected)], expected.boxes, atol=1e-3)


def test_openvino_follows_the_common_shapes_within_its_bound(export, tmp_path):
    graph = Repository(boxcar.build(export, tmp_path, backend="openvino")).graph("detect", 1)
    run = RUNTIMES["openvino"](graph, 1, shapes=1)
    for size in ((128, 96), (96, 128)):
        pixels = trial_picture(*size, seed=3)[None]
        general = run.candidates(pixels)
        wait_for(lambda: run(pixels) and list(run._special) == [pixels.shape])  # noqa: B023
        assert agreement([(run.candidates(pixels), general)]) > 0.9999
