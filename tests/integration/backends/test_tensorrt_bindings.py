"""The builder's calls, against the releases of TensorRT that the containers have."""

import inspect
import json
import re
import subprocess
import sys

import pytest

from boxcar.backends.tensorrt import builder as tensorrt_build

from tests.support.project import ROOT
from tests.support.tensorrt_libraries import write_empty_libraries


@pytest.mark.parametrize("version", ["10.16.1.11", "11.4.0.106"])
def test_our_calls_match_the_real_bindings(version, program, tmp_path):
    write_empty_libraries(program, version, tmp_path, tmp_path)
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
