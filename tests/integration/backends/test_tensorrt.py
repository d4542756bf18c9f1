"""All of the GPU path that runs without a GPU; and with `-m gpu`, the rest."""

import inspect
import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import boxcar
from boxcar.backends.tensorrt import builder as tensorrt_build
from boxcar.backends.tensorrt.operators import tensorrt_obstacles
from boxcar.compiler.passes.half_precision import HalfPrecision
from boxcar.compiler.pipeline import edited
from boxcar.compiler.verify import FP16, agrees, canvas
from boxcar.graph.model_file import read_built, serialised
from boxcar.graph.nodes import constant_of
from boxcar.graph.session import Session
from boxcar.repository.store import Repository
from boxcar.server.detector_check import check_detector
from boxcar.server.mirror import Mirror

from tests.support import tiny_models as tiny
from tests.support.project import ROOT, replace_in
from tests.support.scenes import assert_finds, encoded, scene


def assert_ready_for_tensorrt(model, root, **settings):
    repository = Repository(boxcar.build(model, root, backend="tensorrt", **settings))
    full = read_built(repository.graph("detect", 1))
    half = edited(full, [HalfPrecision()])
    onnx.checker.check_model(serialised(half), full_check=True)
    assert tensorrt_obstacles(full) == tensorrt_obstacles(half) == []
    kernels = {constant_of(node.inputs[1]).dtype for node in half.graph if node.op_type == "Conv"}
    assert kernels == {np.dtype(np.float16)}
    pixels = {"pixels": canvas(repository.manifest("detect", 1).resize)[None]}
    found, expected = (Session(each).run(pixels)["candidates"][0] for each in (half, full))
    assert agrees(found, expected, FP16)
    return found


@pytest.mark.parametrize("family", tiny.FAMILY_MODELS)
def test_every_familys_graph(family, tmp_path):
    assert_ready_for_tensorrt(tiny.FAMILY_MODELS[family](tmp_path / "m.onnx"), tmp_path / "r")


@pytest.mark.parametrize("name", ["nano_v8.onnx", "yolox_nano.onnx", None])
def test_trained_graphs_keep_their_boxes_in_fp32(name, shared, tmp_path):
    model, size = (shared / "models" / name, None) if name else (None, 320)
    boxes = assert_ready_for_tensorrt(model, tmp_path, size=size)[:, :4]
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    assert np.median(np.abs(centres - centres.astype(np.float16))) > 1e-3


def test_the_check_before_serving_can_pass_and_fail(triton, own_repository, tmp_path):
    """With the CPU detector in the plan's place."""
    release = Mirror(tmp_path).copy_release(Repository(own_repository), "detect", 1)
    check_detector(release, triton, {})
    code = release.graph.parent / "boxcar/steps/cpu_detector.py"
    replace_in(code, "runtime(image[None],", "runtime(pixels[:1],")
    with pytest.raises(boxcar.ServerError, match="differ from the ONNX graph's"):
        check_detector(release, triton, {})


@pytest.mark.parametrize("version", ["10.16.1.11", "11.4.0.106"])
def test_our_calls_match_the_real_bindings(version, program, tmp_path):
    """NVIDIA's bindings over empty libraries: they show their API, and can build nothing."""
    install = [
        "uv",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--python",
        sys.executable,
        "--target",
        tmp_path,
    ]
    subprocess.run(
        [sys.executable, "-m", *install, f"tensorrt-cu13-bindings=={version}"], check=True
    )
    (module,) = tmp_path.glob("tensorrt_bindings/tensorrt*.so")
    listed = subprocess.run([program("nm"), "-Du", module], capture_output=True, text=True).stdout
    wanted = re.findall(
        r" U (\w*(?:Infer|infer|Onnx|onnx|Plugin|getLogger|getBuilder)\w*)$", listed, re.M
    )
    (tmp_path / "empty.c").write_text(
        "".join(f"long {name}(void) {{ return 0; }}\n" for name in wanted)
    )
    for library in ("nvinfer", "nvinfer_plugin", "nvonnxparser"):
        target = tmp_path / f"lib{library}.so.{version[:2]}"
        subprocess.run(
            [program("gcc"), "-shared", "-fPIC", "-o", target, tmp_path / "empty.c"], check=True
        )
    script = ROOT / "tests/support/tensorrt_api.py"
    environment = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, script, tmp_path], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    used = set(
        re.findall(
            r"(?:builder|parser|network|config|profile)\.(\w+)\(",
            inspect.getsource(tensorrt_build.build),
        )
    )
    assert used <= set(json.loads(done.stdout))


@pytest.mark.gpu
@pytest.mark.parametrize(
    "settings",
    [
        {"backend": "tensorrt"},
        {"backend": "tensorrt", "max_batch": 1},
        {"backend": "onnxruntime"},
        {"backend": "onnxruntime", "trt_accelerator": True},
    ],
)
def test_on_a_gpu(settings, tiny_model):
    with boxcar.serve(
        tiny_model, device="gpu", http_port=0, grpc_port=0, metrics_port=0, **settings
    ) as server:
        for found in boxcar.Client(server.url).detect_many([encoded(scene())] * 64):
            assert_finds(found, pixels=0.5)


@pytest.mark.gpu
def test_the_default_model_on_a_gpu():
    from matplotlib import cbook

    with boxcar.serve(device="gpu", http_port=0, grpc_port=0, metrics_port=0) as server:
        found = boxcar.Client(server.url).detect(cbook.get_sample_data("grace_hopper.jpg", False))
    assert {"person", "tie"} <= set(found.labels)
