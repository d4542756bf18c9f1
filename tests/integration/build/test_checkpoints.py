"""Checkpoints, through the real exporters. Their environment takes several gigabytes."""

import json
import os
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.matching import agreement, rows_of

import boxcar
from boxcar.core.cache import cache_directory, locked

from tests.support.in_process import inspected
from tests.support.project import ROOT

pytestmark = pytest.mark.thorough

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
    """The folder of the environment's programs. EXPORTERS may name one that is made already."""
    if made := os.environ.get("EXPORTERS"):
        return Path(made, "bin")
    with locked(folder := cache_directory("test-exporters")):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        wanted = ROOT / "benchmarks/exporters/requirements.txt"
        subprocess.run([folder / "bin/pip", "install", "-q", "-r", wanted], check=True)
    return folder / "bin"


@pytest.fixture(scope="module")
def checkpoint_of(exporters, shared, tmp_path_factory):
    @cache
    def write(case):
        sources = (shared / "data/coco/images", shared / "models/yolo11n.onnx")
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
    with Served(checkpoint, env=on_path) as served, boxcar.Client(served.url) as client:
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
