"""Runs every `sh` block of each recipe, in order, as it is printed."""

import json
import os
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path
from subprocess import PIPE, Popen, run

import pytest
from benchmarks.fixtures.harness import free_address
from benchmarks.fixtures.traffic import wait_for

from boxcar.client import control

from tests.support import hand_written, tiny_stages, tiny_tasks
from tests.support import tiny_models as tiny
from tests.support.project import CHANGED_SINCE_THE_RELEASE, RELEASE, ROOT, missing, thorough
from tests.support.scenes import scene
from tests.support.tiny_owl import write_owl

NAMES = ["person", "truck", "car"]
TRAINED_OWL = "hf:google/owlvit-base-patch32"
# What each must have printed by its end.
RECIPES = {
    "from-training": "['person' 'car']",
    "ship-a-model": "Version 2 of detect is live",
    "count-people": 'boxcar_line_crossings_total{direction="left",line="threshold",stream="door"}',
    "frigate": '"label": "person"',
    "pre-label": "",
    "from-a-phrase": "Version 2 of detect is live",
    "read-plates": "entrance,gate,,entered,,car,",
    "missing-helmet": '"zone": "bare-headed"',
    "from-an-ensemble": "photos/a.jpg: 2 old boxes, 2 new, 2 alike",
    "own-step": '[{"label": "car"',
}
QUICK = ["from-training", "ship-a-model", "count-people"]
AS_RELEASED = {"read-plates": '"attributes": {"plates": {"value": "blue"'}


@pytest.fixture
def folder(video, tmp_path):
    """With the files that the recipes speak of."""
    shutil.copy(tiny.ultralytics(tmp_path / "best.onnx", NAMES), tmp_path / "new.onnx")
    shutil.copy(tmp_path / "best.onnx", tmp_path / "yolo11n.onnx")
    tiny.ultralytics(tmp_path / "helmet_detector.onnx", ["head", "cap", "helmet"])
    tiny_tasks.obb(tmp_path / "plate_detector.onnx")
    tiny_stages.reader(tmp_path / "text_reader.onnx")
    shutil.copy(video, tmp_path / "clip.mp4")
    (tmp_path / "photos").mkdir()
    for name in ("photo.jpg", "photos/a.jpg"):
        scene().save(tmp_path / name, quality=100, subsampling=0)
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "person"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [64, 0, 64, 64]}],
    }
    (tmp_path / "labels.json").write_text(json.dumps(coco))
    return tmp_path


def test_every_recipe_is_run():
    assert {path.stem for path in (ROOT / "docs/recipes").iterdir()} == RECIPES.keys()


@pytest.mark.parametrize(
    ("name", "commit"),
    [
        *((name, None) for name in QUICK),
        *(thorough(name, None) for name in RECIPES if name not in QUICK),
        *(thorough(name, RELEASE) for name in CHANGED_SINCE_THE_RELEASE),
    ],
)
def test_recipe(name, commit, folder, triton, rtsp, video):
    triton, gateway = free_address(), free_address()
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "BOXCAR_URL": str(triton),
        "BOXCAR_HTTP_PORT": str(triton.port),
        "BOXCAR_GRPC_PORT": "0",
        "BOXCAR_METRICS_PORT": "0",
        "BOXCAR_GATEWAY_PORT": str(gateway.port),
        "CAMERA": rtsp.url(name),
        "no_proxy": "*",
    }
    page = (ROOT / f"docs/recipes/{name}.md").read_text()
    if commit:
        shown = run(
            ["git", "show", f"{commit}:docs/recipes/{name}.md"], cwd=ROOT, stdout=PIPE, text=True
        )
        page = shown.stdout or missing(f"needs the commit {commit}")
    page = page.replace("127.0.0.1:5000", gateway.authority)
    if TRAINED_OWL in page:
        page = page.replace(TRAINED_OWL, f"{write_owl(folder / 'owl')} --no-verify")
    where, printed = {"cwd": folder, "env": environment, "text": True}, ""
    with ExitStack() as stack:
        if "CAMERA" in page:
            stack.enter_context(rtsp.camera(name, video, 5))
        if "$OLD" in page:
            hand_written.write_detector(folder / "old", folder / "best.onnx")
            old = stack.enter_context(hand_written.bare_triton(folder / "old"))
            environment |= {"OLD": str(old.http), "NEW": str(triton)}
        for kind, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
            if file := re.match(r"# (\S+\.(?:yaml|py|pbtxt))\n", block):
                (folder / file[1]).write_text(block)
            elif kind == "sh" and "boxcar serve" in block:
                server = Popen(["bash", "-c", f"exec env {block}"], stdout=PIPE, **where)
                stack.enter_context(server)
                stack.callback(server.terminate)
                assert server.stdout.readline().startswith("Serving")
            elif kind == "sh":
                if "/events" in block:
                    wait_for(lambda: control.call(gateway, "/events/search"))
                done = run(["bash", "-eo", "pipefail", "-c", block], capture_output=True, **where)
                assert done.returncode == 0, done.stderr
                printed += done.stdout
    assert ((commit and AS_RELEASED.get(name)) or RECIPES[name]) in printed
    assert name != "pre-label" or len(list(folder.glob("prelabelled/labels/train/*"))) == 5
