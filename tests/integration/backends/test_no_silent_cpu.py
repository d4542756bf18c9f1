"""A GPU that cannot be used, or is not, is always said so. This has the real onnxruntime-gpu."""

import subprocess
import sys

import pytest
from benchmarks.fixtures.harness import ANY_PORTS, Served

from tests.support import gpu_machines as machines
from tests.support.in_process import error_line, run
from tests.support.project import ROOT

pytestmark = pytest.mark.usefixtures("triton")


@pytest.fixture(scope="module")
def real_onnxruntime_gpu(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnxruntime-gpu")
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "onnxruntime-gpu"]
    where = ["--python", sys.executable, "--target", folder]
    subprocess.run([*install, *where, "--constraint", ROOT / "constraints.txt"], check=True)
    return {"PYTHONPATH": str(folder)}


@pytest.fixture
def gpu_seen(tmp_path):
    return machines.libnvml(tmp_path, machines.PLAIN)


@pytest.mark.usefixtures("embedded_triton")
def test_a_provider_that_does_not_start_is_an_error(real_onnxruntime_gpu, gpu_seen, tiny_model):
    environment = machines.environment_of(gpu_seen, real_onnxruntime_gpu)
    said = error_line(run("serve", tiny_model, *ANY_PORTS, env=environment))
    assert "ONNX Runtime's CUDA provider does not start" in said and "--device cpu" in said
    assert "cannot open shared object file" in said or "CUDA failure" in said


def test_the_step_itself_refuses_the_cpu(real_onnxruntime_gpu, tiny_model):
    """As on a bare Triton. ONNX Runtime raises nothing here, and would run on the CPU."""
    code = (
        "import pathlib, sys; from boxcar.steps.runtimes.onnxruntime_gpu import planned_session;"
        "planned_session(pathlib.Path(sys.argv[1]), '')"
    )
    environment = machines.environment_of(real_onnxruntime_gpu, {"CUDA_VISIBLE_DEVICES": ""})
    command = [sys.executable, "-c", code, tiny_model]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    last = done.stderr.splitlines()[-1] if done.returncode else ""
    assert "CUDAExecutionProvider did not start" in last or "CUDA failure" in done.stderr


def test_an_overwritten_package_is_named(gpu_seen, tiny_model, tmp_path):
    (record := tmp_path / "onnxruntime_gpu-1.26.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.26.0\n")
    environment = machines.environment_of(gpu_seen, {"PYTHONPATH": str(tmp_path)})
    done = run("serve", tiny_model, "--backend=onnxruntime-gpu", *ANY_PORTS, env=environment)
    assert "onnxruntime-gpu was overwritten by onnxruntime" in error_line(done)


@pytest.mark.usefixtures("embedded_triton")
def test_an_unused_gpu_is_named_with_the_command_and_hidden_from_triton(gpu_seen, tiny_model):
    environment = machines.environment_of(gpu_seen)
    with Served(tiny_model, "--backend=onnxruntime", env=environment) as served:
        assert (
            "warning: The GPU (NVIDIA L4) is not in use. `boxcar serve MODEL --device gpu`"
            in served.log
        )
        assert "pip install '.[gpu]'" in served.log
        assert served.process_of("tritonserver").environ()["CUDA_VISIBLE_DEVICES"] == ""
    done = run("serve", tiny_model, "--device=gpu", *ANY_PORTS, env=environment)
    assert "the 'gpu' extra" in error_line(done) and "Building" not in done.stderr
