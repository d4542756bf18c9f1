"""`boxcar doctor`, here and with stand-ins for three kinds of GPU machine."""

import json
import re
import resource

import pytest

from tests.support import gpu_machines as machines
from tests.support.in_process import run

pytestmark = pytest.mark.usefixtures("triton")


def backends_of(report):
    return {(each["device"], each["backend"]): each for each in report["backends"]}


@pytest.mark.thorough
@pytest.mark.usefixtures("embedded_triton")
def test_a_model_is_served_checked_and_timed_on_each_available_backend(tiny_model, tmp_path):
    python, record = machines.gpu_providers(tmp_path)
    environment = machines.environment_of(machines.libnvml(tmp_path, machines.MIG), record)
    done = run("doctor", tiny_model, "--json", python=python, env=environment)
    assert done.returncode == 0, done.stdout
    report = json.loads(done.stdout)
    assert (report["format_version"], report["model"]["family"]) == (1, "ultralytics")
    assert report["limits"]["open_files"] == resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    trials = {key: each["trial"] for key, each in backends_of(report).items() if each["available"]}
    assert {key: trial["precision"] for key, trial in trials.items()} == {
        ("cpu", "openvino"): "fp32",
        ("cpu", "onnxruntime"): "fp32",
        ("gpu", "onnxruntime-gpu"): "fp16",
    }
    assert trials["gpu", "onnxruntime-gpu"]["runs_on"].endswith("MIG 3g.20gb")
    for trial in trials.values():
        assert trial["agreement"] > 0.97 and trial["images_per_second"] > 0 < trial["latency_ms"]
    assert "The embedded Triton has no tensorrt" in backends_of(report)["gpu", "tensorrt"]["detail"]


@pytest.mark.parametrize(
    ("machine", "lines"),
    [
        (
            machines.PLAIN,
            [
                "driver 570.86.15",
                "GPU 0 Tesla T4, with 900 of 15360 MiB free",
                "GPU 1 NVIDIA L4, with 22000 of 23034 MiB free",
            ],
        ),
        (
            machines.MIG,
            [
                "driver 550.54.15",
                "GPU 0 NVIDIA A100-SXM4-40GB MIG 1g.5gb, with 4851 of 4864 MiB free",
                "GPU 0 NVIDIA A100-SXM4-40GB MIG 3g.20gb, with 19930 of 19968 MiB free",
            ],
        ),
        (machines.JETSON, ["driver not reported", "GPU 0 Orin (nvgpu)"]),
    ],
    ids=["plain", "MIG", "Jetson"],
)
def test_the_gpus_are_reported(machine, lines, triton, tmp_path):
    done = run("doctor", env=machines.environment_of(machines.libnvml(tmp_path, machine)))
    shown = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and shown[3 : 3 + len(lines)] == lines
    kind = r"2\.51\.0, embedded" if triton.embedded else r"[\d.]+, installed"
    assert re.match(f"Triton {kind}", shown[3 + len(lines)])
    assert "GPU onnxruntime-gpu not available: onnxruntime-gpu is not installed" in " ".join(shown)


def test_a_failure_is_reported_with_no_secrets(tmp_path):
    (folder := tmp_path / "secret-client").mkdir()
    (folder / "m.onnx").write_text("<html>")
    said = "os.path.expandvars('no hostname=lab7 at $HOME/x rtsp://u:pw1@cam $HF_TOKEN')"
    (tmp_path / "pynvml.py").write_text(f"import os, sys; sys.exit({said})")
    variables = {"HF_TOKEN": "hf_0123456789", "HOME": str(tmp_path / "someone")}
    variables["CUDA_VISIBLE_DEVICES"] = machines.L4
    variables["PYTHONPATH"] = str(tmp_path)
    done = run("doctor", folder / "m.onnx", env=machines.environment_of(variables))
    assert done.returncode == 1 and "it is a web page" in done.stdout
    assert "no hostname=*** at ~/x rtsp://***@cam ***" in done.stdout
    assert not [each for each in ("secret-client", "bbbbbbbb", "someone") if each in done.stdout]
