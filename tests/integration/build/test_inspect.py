import json

import numpy as np
import pytest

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
