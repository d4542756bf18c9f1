import logging
import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from benchmarks.fixtures.harness import Served

import boxcar
from boxcar.core.cache import locked
from boxcar.core.errors import ServerError
from boxcar.server.installation import Installation

from tests.support.faults import Faults
from tests.support.gateways import MARKUP, gateway_on, write_video
from tests.support.project import ROOT, missing
from tests.support.scenes import scene
from tests.support.tiny_models import FAMILY_MODELS

pytest_plugins = ["pytester", "tests.support.time_limit"]


def pytest_collection_modifyitems(items):
    """Starts the longest files first, so that no worker is left with one at the end."""

    def files_with(marker):
        return {item.path for item in items if item.get_closest_marker(marker)}

    longest, long = files_with("containers"), files_with("thorough")
    items.sort(key=lambda item: (item.path not in longest, item.path not in long))


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory, request):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("BOXCAR_")]:
            patch.delenv(name)
        patch.setenv("BOXCAR_CACHE", str(tmp_path_factory.mktemp("cache")))
        if not any(item.get_closest_marker("gpu") for item in request.session.items):
            patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture(scope="session")
def shared():
    folder = ROOT.parent / "shared"
    if not (folder / "golden").is_dir():
        missing("needs the reference models and images in ../shared")
    return folder


@pytest.fixture(scope="session")
def program():
    return lambda name: shutil.which(name) or missing(f"needs the program {name}")


@pytest.fixture(scope="session")
def triton():
    try:
        return Installation.find()
    except ServerError as error:
        missing(str(error))


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """Finds red, green and blue squares. See tiny_models.py."""
    return FAMILY_MODELS["ultralytics"](tmp_path_factory.mktemp("model") / "tiny.onnx")


@pytest.fixture(scope="session")
def tiny_repository(tiny_model, tmp_path_factory):
    root = tmp_path_factory.mktemp("repository")
    boxcar.build(tiny_model, root, backend="onnxruntime", device="cpu")
    return root


@pytest.fixture
def own_repository(tiny_repository, tmp_path):
    return Path(shutil.copytree(tiny_repository, tmp_path / "repository"))


@pytest.fixture(scope="module")
def server(triton, tiny_repository):
    """A file's tests share it, and leave it as they found it. An idle one would slow the rest."""
    with Served("--repository", tiny_repository) as served:
        yield served


@pytest.fixture(scope="module")
def client(server):
    with boxcar.Client(server.url) as connected:
        yield connected


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("boxcar"), "propagate", True)
    caplog.set_level(logging.INFO, "boxcar")
    return caplog


@pytest.fixture
def faults(tmp_path, monkeypatch):
    """For the steps of servers that the test starts."""
    return Faults(tmp_path / "faults").install(monkeypatch)


@pytest.fixture
def photo(tmp_path):
    scene().save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.fixture(scope="session")
def video(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("video") / "scene.mp4")


@pytest.fixture
def redis(program):
    program("redis-server")
    from benchmarks.fixtures.cameras import Redis

    with Redis() as running:
        yield running


@pytest.fixture(scope="session")
def rtsp(program):
    program("mediamtx")
    from benchmarks.fixtures.cameras import RtspServer

    with RtspServer() as running:
        yield running


@pytest.fixture(scope="module")
def gateway(triton, tiny_model, tmp_path_factory):
    """With no key and no streams, and a second detector whose labels would be markup."""
    folder = tmp_path_factory.mktemp("gateway")
    (folder / "labels.txt").write_text("\n".join(MARKUP))
    usual = {"backend": "onnxruntime", "device": "cpu", "max_image_bytes": 2_000_000}
    boxcar.build(tiny_model, folder / "r", **usual)
    boxcar.build(tiny_model, folder / "r", name="odd", labels=folder / "labels.txt", **usual)
    with gateway_on(folder / "r", f"--streams-overlay={folder}/changes.json") as running:
        yield running


@contextmanager
def built_once(name, tmp_path_factory):
    """A folder that all workers share. The first builds in it, and the others find that done."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    root.mkdir(exist_ok=True)
    with locked(root):
        yield root / "repository"


@pytest.fixture(scope="session")
def yolo11n_repository(shared, tmp_path_factory):
    with built_once("yolo11n", tmp_path_factory) as root:
        return boxcar.build(shared / "models/yolo11n.onnx", root)


@pytest.fixture(scope="session")
def nano_repository(shared, tmp_path_factory):
    """A trained detector that is as quick as can be."""
    with built_once("nano", tmp_path_factory) as root:
        return boxcar.build(shared / "models/nano_v8.onnx", root, size=256, backend="onnxruntime")


@pytest.fixture(scope="module")
def trained_server(triton, shared, tmp_path_factory):
    """The trained nano models, named as their golden files are."""
    models = shared / "models"
    with built_once("trained", tmp_path_factory) as root:
        boxcar.build(models / "nano_v8.onnx", root, name="nano_v8")
        square = {"name": "nano_v8_square", "square": True, "backend": "openvino"}
        boxcar.build(models / "nano_v8.onnx", root, **square)
        labels = models / "coco80.txt"
        boxcar.build(models / "yolox_nano.onnx", root, name="yolox_nano", labels=labels)
    with Served("--repository", root) as served:
        yield served
