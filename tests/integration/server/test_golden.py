"""Trained models give the boxes that their families' own code gives."""

import json
import os

import onnx
import pytest
from benchmarks.fixtures.traffic import wait_for

import boxcar

from tests.support.gateways import serving
from tests.support.golden import golden_share

IMAGES = None if os.environ.get("ALL_GOLDEN") else 60


@pytest.mark.parametrize("name", ["nano_v8", "nano_v8_square", "yolox_nano"])
def test_golden_boxes(name, trained_server, shared):
    assert (
        golden_share(boxcar.Client(trained_server.url, name), shared, name, IMAGES, 0.01, 0.5)
        >= 0.99
    )


@pytest.mark.thorough
def test_yolo11n_on_its_tuned_path_with_a_camera(
    triton, yolo11n_repository, shared, rtsp, redis, tmp_path
):
    root = yolo11n_repository
    graph = onnx.load(root / "detect_detector/1/model.onnx").graph
    assert [each.name for each in graph.input] == ["pixels", "boxcar_floor"]  # its lazy box branch
    dense = ("/model.23/dfl/Softmax", "/model.23/Concat", "/model.23/Concat_6")
    assert not [node.name for node in graph.node if node.name in dense]
    streams = [{"id": "door", "source": rtsp.url("yolo11n"), "max_fps": 1}]
    with (
        rtsp.camera("yolo11n", shared / "data/video/people.mp4", 10),
        serving(root, tmp_path, streams, f"--redis={redis.url}") as gateway,
    ):
        client = boxcar.Client(gateway.served.url)
        assert golden_share(client, shared, "yolo11n", IMAGES, 0.01, 0.5) >= 0.99
        wait_for(lambda: '"person"' in json.dumps(redis.events("door")))
