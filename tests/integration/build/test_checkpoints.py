"""Checkpoints, through the real exporters. Their environment takes several gigabytes."""

import json
import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.matching import agreement, rows_of
from PIL import Image

import boxcar
from boxcar.build.checkpoints.exporters import TRANSFORMERS
from boxcar.build.checkpoints.transformers_kinds import _BACKBONES
from boxcar.vision.crops import upright

from tests.support.environments import makers_python
from tests.support.in_process import inspected
from tests.support.project import ROOT
from tests.support.tiny_stages import write_pipeline

pytestmark = [pytest.mark.thorough, pytest.mark.timeout(1200)]  # it may install PyTorch first

PHOTOS = 4
QUICK = ("--backend=onnxruntime", "--instances=1")  # so that the build times no runtimes
LIMITS = {  # of a score, and in pixels
    "ultralytics": (0.01, 0.5),
    "ultralytics-rtdetr": (0.05, 2),
    "rfdetr": (0.05, 2),
    "detr": (0.05, 2),
    "conditional-detr": (0.05, 2),
    "deformable-detr": (0.05, 2),
}


@pytest.fixture(scope="module")
def exporters():
    """The folder of the environment's programs."""
    return makers_python("pytorch").parent


@pytest.fixture(scope="module")
def checkpoint_of(exporters, shared, tmp_path_factory):
    photos = tmp_path_factory.mktemp("photos")
    for photo in sorted((shared / "data/coco/images").glob("*.jpg"))[:PHOTOS]:
        shutil.copy(photo, photos)

    @cache
    def write(case):
        sources = (photos, shared / "models/yolo11n.onnx")
        command = [exporters / "python", "-m", "benchmarks.exporters.checkpoints", *sources]
        printed = subprocess.check_output(
            [*command, tmp_path_factory.mktemp("run"), case], cwd=ROOT
        )
        return Path(printed.decode().splitlines()[-1])

    return write


@pytest.mark.parametrize("case", LIMITS)
def test_a_checkpoint_gives_what_its_own_predict_gives(case, checkpoint_of, exporters, triton):
    checkpoint = checkpoint_of(case)
    beside = set(checkpoint.parent.iterdir())
    expected = json.loads(checkpoint.with_name("expected.json").read_text())
    on_path = os.environ | {"PATH": f"{os.environ['PATH']}:{exporters}"}
    with Served(checkpoint, *QUICK, env=on_path) as served, boxcar.Client(served.url) as client:
        ours = {path: rows_of(client.detect(path, confidence=0.2)) for path in expected}
    matched, total = agreement(ours, expected, *LIMITS[case])
    print(f"{case}: {matched} of {total} boxes match")
    assert matched >= 0.95 * total > 0
    assert set(checkpoint.parent.iterdir()) == beside
    assert inspected(checkpoint).labels  # from the cache, with no exporter on PATH


def test_a_damaged_checkpoint_gives_the_exporters_reason(checkpoint_of, exporters, tmp_path):
    content = checkpoint_of("ultralytics").read_bytes()
    (damaged := tmp_path / "best.pt").write_bytes(content.replace(b"/data/1", b"/data/x"))
    with pytest.raises(boxcar.ModelError, match=r"ultralytics cannot export best\.pt \(\w*Error"):
        inspected(damaged, exporter_python=exporters.parent)


@pytest.mark.parametrize(
    ("case", "place", "written"),
    [
        ("ultralytics", "runs/detect/train/weights/best.pt", "runs/detect/train/weights/best.onnx"),
        ("rfdetr", "output/checkpoint_best_total.pth", "output/*.onnx"),
    ],
)
def test_the_recipes_export_commands(case, place, written, checkpoint_of, exporters, tmp_path):
    (tmp_path / place).parent.mkdir(parents=True)
    (tmp_path / place).write_bytes(checkpoint_of(case).read_bytes())
    page = (ROOT / "docs/recipes/from-training.md").read_text()
    (command,) = (line for line in re.findall(r"^\$ (.+)", page, re.M) if place in line)
    environment = os.environ | {"PATH": f"{exporters}:{os.environ['PATH']}", "YOLO_OFFLINE": "1"}
    subprocess.run(["bash", "-c", command], cwd=tmp_path, env=environment, check=True)
    assert inspected(next(tmp_path.glob(written))).family == case


CLASSIFY = """
import json, sys, transformers
classify = transformers.pipeline("image-classification", sys.argv[1], device="cpu")
print(json.dumps([each[0] for each in classify(sys.argv[2:])]))
"""


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "timm/resnet18.a1_in1k"])
def test_a_classifier_says_of_each_crop_what_transformers_does(
    name, exporters, shared, triton, tmp_path
):
    then = {"kind": {"model": f"hf:{name}", "task": "classify", "min_size": 24}}
    file = write_pipeline(tmp_path / "p.yaml", shared / "models/nano_v8.onnx", then)
    photos = sorted((shared / "data/coco/images").glob("*.jpg"))[:32]

    def said_of(number, photo):
        pixels = np.asarray(Image.open(photo).convert("RGB"))
        found = client.detect(
            pixels, confidence=(0.3, 0.5)[number % 2], max_detections=2 + number % 3
        )
        values, scores = found.attributes["kind"]
        for row in np.flatnonzero(scores):
            crop = tmp_path / f"{number}-{row}.png"
            Image.fromarray(upright(pixels, found.boxes[row]).pixels).save(crop)
            yield crop, values[row], scores[row]

    with (
        Served(file, *QUICK, f"--exporter-python={exporters}/python") as served,
        boxcar.Client(served.url) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        answers = pool.map(lambda *each: list(said_of(*each)), range(len(photos)), photos)
        crops, labels, scores = zip(*(each for own in answers for each in own), strict=True)
    printed = subprocess.check_output([exporters / "python", "-c", CLASSIFY, name, *crops])
    theirs = json.loads(printed.splitlines()[-1])
    same = sum(label == each["label"] for label, each in zip(labels, theirs, strict=True))
    errors = abs(np.subtract(scores, [each["score"] for each in theirs]))
    print(f"{name}: {same} of {len(crops)} labels match, and scores to {errors.max():.4f}")
    assert same >= 0.97 * len(crops) > 40 and errors.max() < 0.02


def test_each_backbone_gives_its_makers_embedding(exporters, tmp_path):
    """They are saved as BF16, in shards."""
    program = (exporters / "python", ROOT / "tests/support/makers/backbones.py")
    arguments = (tmp_path, TRANSFORMERS.script, json.dumps(_BACKBONES))
    errors = json.loads(subprocess.check_output([*program, *arguments]).splitlines()[-1])
    assert errors == pytest.approx(dict.fromkeys(_BACKBONES, 0), abs=1e-4)
