"""Pipelines of trained models."""

import json
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnxruntime
import pytest
from benchmarks.accuracy.plates import read_in_mosaics, texts_of
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.plates import plain, write_pipeline
from PIL import Image

import boxcar
from boxcar.vision.crops import upright

from tests.support import tiny_stages

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def truth(shared):
    named = json.loads((shared / "data/plates/truth.json").read_text())
    return {shared / "data/plates/images" / name: text for name, text in named.items()}


def test_plates_are_read_as_the_reference_reads_them(triton, shared, truth, tmp_path):
    golden = json.loads((shared / "golden/plates.json").read_text())
    file = write_pipeline(tmp_path / "p.yaml", shared / "models/crops")
    with Served(file, "--backend=onnxruntime") as served, boxcar.Client(served.url) as client:
        answers = dict(zip(truth, client.detect_many(truth, iou=0.7), strict=True))
    assert sum(plain(truth[file]) in texts_of(found) for file, found in answers.items()) >= 44
    for key, column in {"text": 7, "colour": 8}.items():
        same = [
            row[column].strip() in found.attributes[key].values
            for file, found in answers.items()
            for row in golden[file.name]
        ]
        print(f"{key}: {sum(same)} of {len(same)} are the reference's")
        assert np.mean(same) >= 0.9


def test_plates_are_read_inside_the_cars_of_mosaics(triton, shared, truth, tmp_path):
    file = write_pipeline(
        tmp_path / "p.yaml", shared / "models/crops", shared / "models/yolo11n.onnx"
    )
    with Served(file) as served, boxcar.Client(served.url) as client:
        assert read_in_mosaics(client, truth) >= 44


def test_embeddings_equal_those_of_the_crops_run_directly(triton, shared, tmp_path):
    model = shared / "models/crops/person_embedding.onnx"
    then = {"vector": {"model": model, "task": "embed", "for": "person", "resize": "stretch"}}
    file = tiny_stages.write_pipeline(tmp_path / "p.yaml", shared / "models/nano_v8.onnx", then)
    session = onnxruntime.InferenceSession(model)

    def check(number, photo):
        pixels = np.asarray(Image.open(photo).convert("RGB"))
        found = client.detect(
            pixels, confidence=(0.1, 0.3, 0.5)[number % 3], min_size=number % 2 * 20
        )
        people = found[found.labels == "person"]
        for box, vector in zip(people.boxes, people.attributes["vector"].values, strict=True):
            crop = cv2.resize(upright(pixels, box).pixels, (128, 256)) / 255
            planes = ((crop - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)
            (direct,) = session.run(None, {"input": planes[None].astype(np.float32)})[0]
            np.testing.assert_allclose(vector, direct / np.linalg.norm(direct), atol=1e-4)
        return len(people)

    photos = sorted((shared / "data/coco/images").glob("*.jpg"))
    with (
        Served(file) as served,
        boxcar.Client(served.url) as client,
        ThreadPoolExecutor(16) as pool,
    ):
        assert sum(pool.map(check, range(len(photos)), photos)) > 100
