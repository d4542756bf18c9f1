import importlib.util

import pytest

from boxcar.repository.store import Repository

from tests.support.in_process import built_into
from tests.support.project import missing, thorough

TRAINED = [
    "yolo11n",
    *map(thorough, ["zoo/yolov5n_fp16", "nano_v8", "yolox_nano", "zoo/deimv2_atto"]),
]


@pytest.fixture(scope="session")
def for_tensorrt(tmp_path_factory):
    """Builds a model, and gives its graph and manifest."""

    def build(model, **settings):
        root = tmp_path_factory.mktemp("for-gpu")
        repository = Repository(built_into(root, model, **{"backend": "tensorrt"} | settings))
        return repository.graph("detect", 1), repository.manifest("detect", 1)

    return build


@pytest.fixture(scope="session", params=TRAINED)
def trained(request, shared, for_tensorrt):
    return for_tensorrt(shared / f"models/{request.param}.onnx", max_batch=4)


@pytest.fixture
def real_builder(tmp_path, monkeypatch):
    """Has the product's builder import TensorRT for RTX, which builds plans without a GPU."""
    if not importlib.util.find_spec("tensorrt_rtx_bindings"):
        missing("needs the package tensorrt-rtx-cu13-bindings")
    (folder := tmp_path / "rtx").mkdir()
    alias = "import sys, tensorrt_rtx_bindings\nsys.modules[__name__] = tensorrt_rtx_bindings\n"
    (folder / "tensorrt.py").write_text(alias)
    monkeypatch.setenv("PYTHONPATH", str(folder))
