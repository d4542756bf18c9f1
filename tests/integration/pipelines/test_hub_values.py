"""Models from the hub give transformers' own values, alone and in a pipeline."""

import json
import subprocess

import numpy as np
import pytest
from benchmarks.fixtures.harness import Served
from PIL import Image

import boxcar
from boxcar.vision.crops import upright

from tests.support.environments import MAKERS, makers_python
from tests.support.project import CPU
from tests.support.tiny_stages import write_pipeline

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(1200)]  # it may install PyTorch first

PHOTOS = 3


@pytest.mark.parametrize(
    ("task", "name"),
    [("embed", "facebook/dinov2-small"), ("classify", "google/vit-base-patch16-224")],
)
def test_a_model_gives_transformers_own_values(task, name, shared, triton, tmp_path):
    python, root = makers_python("pytorch"), tmp_path / "models"
    entry = {"model": f"hf:{name}", "task": task}
    file = write_pipeline(tmp_path / "p.yaml", shared / "models/nano_v8.onnx", {"value": entry})
    boxcar.build(f"hf:{name}", root, name="alone", task=task, exporter_python=python, **CPU)
    boxcar.build(file, root, exporter_python=python, **CPU)

    photos = sorted((shared / "data/coco/images").glob("*.jpg"))[:PHOTOS]
    Image.open(photos[0]).resize((3000, 2000)).save(large := tmp_path / "large.jpg")
    files, ours = [*photos, large], []
    with (
        Served("--repository", root) as served,
        boxcar.Client(served.url, "alone") as alone,
        boxcar.Client(served.url) as pipeline,
    ):
        ours += [value for each in files for value in alone.detect(each).attributes.values()]
        for photo in photos:
            found = pipeline.detect(photo, confidence=0.01, max_detections=1)
            crop = upright(np.asarray(Image.open(photo).convert("RGB")), found.boxes[0]).pixels
            files.append(tmp_path / f"{photo.stem}.png")
            Image.fromarray(crop).save(files[-1])
            ours.append(found.attributes["value"])

    printed = subprocess.check_output([python, MAKERS / "hub_values.py", task, name, *files])
    theirs = json.loads(printed.splitlines()[-1])
    if task == "embed":
        errors = abs(np.vstack([each.values for each in ours]) - theirs).max(axis=1)
    else:
        assert [each.values[0] for each in ours] == [label for label, _ in theirs]
        errors = abs(np.hstack([each.scores for each in ours]) - [score for _, score in theirs])
    of_images, of_crops = errors[:-PHOTOS].max(), errors[-PHOTOS:].max()
    print(f"{name} differs by {of_images:.2g} alone, and by {of_crops:.2g} in a pipeline")
    assert errors.max() < 1e-4
