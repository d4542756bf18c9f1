"""The builder's calls, against the releases of TensorRT that the containers have."""

import inspect
import json
import re
import subprocess
import sys

import pytest

from boxcar.backends.tensorrt import builder as tensorrt_build

from tests.support.project import ROOT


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
