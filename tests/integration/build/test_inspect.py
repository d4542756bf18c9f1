import json
import os
import shutil

import numpy as np
import pytest
from benchmarks.fixtures.harness import free_address

import boxcar

from tests.support import tiny_models as tiny
from tests.support.in_process import error_line, inspected, run


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def test_inspect_command(path):
    m = tiny.TinyGraph()
    boxes, scores = m.cells((8, 16, 32))
    kept = m.g.op("Compress", m.g.concat(boxes, scores), np.ones(7, bool), axis=2)
    m.save(path, output0=m.turned(kept))
    assert "stopped by the operator Compress" in run("inspect", path).stdout
    shown = json.loads(run("inspect", path, "--json").stdout)
    assert (shown["family"], shown["classes"], shown["width"]) == ("ultralytics", 3, 128)
    assert "nearest is yolox" in error_line(run("inspect", path, "--family", "yolo-x"), 2)


def test_hub_models(tmp_path):
    with pytest.raises(boxcar.UsageError, match="hf:OWNER/REPO"):
        inspected("hf:nothing")
    # A real download, of a file that is no detector.
    with pytest.raises(boxcar.ModelError, match=r"Cannot serve config\.json: it is not an ONNX"):
        inspected("hf:facebook/detr-resnet-50/config.json")


@pytest.mark.parametrize("offline", ["0", "1"])
@pytest.mark.parametrize("reference", ["hf:owner/tiny", "hf:owner/tiny/onnx/model.onnx"])
def test_a_cached_hub_model_needs_no_hub(reference, offline, tiny_model, tmp_path):
    cached, commit = tmp_path / "models--owner--tiny", "0" * 40
    (cached / f"snapshots/{commit}/onnx").mkdir(parents=True)
    shutil.copy(tiny_model, cached / f"snapshots/{commit}/onnx/model.onnx")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    hub = {"HF_ENDPOINT": str(free_address()), "HF_HUB_CACHE": str(tmp_path)}
    done = run("inspect", reference, env=os.environ | hub | {"HF_HUB_OFFLINE": offline})
    assert "ultralytics" in done.stdout and "Retrying" not in done.stderr
