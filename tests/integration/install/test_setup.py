"""`tools/setup` and `tools/demo`, with a pip that only records what it is asked to install."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.gpu_machines import environment_of
from tests.support.project import ROOT, missing

RECORDING_PYTHON = """#!/bin/sh
[ "$3" = install ] && echo "$*" >>"$(dirname "$0")/../../installs"
exit 0
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "tools", tmp_path / "checkout/tools")
    for name in ("pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path / "checkout")
    return tmp_path / "checkout"


def without_python_choice():
    return {name: value for name, value in os.environ.items() if name != "PYTHON"}


def test_the_demo_installs_once_with_the_pins(checkout):
    script(checkout / ".venv/bin/python", RECORDING_PYTHON)
    script(checkout / ".venv/bin/boxcar", "#!/bin/sh\n")
    for _ in range(2):
        subprocess.run([checkout / "tools/demo", "a.jpg"], env=without_python_choice(), check=True)
    (install,) = (checkout / "installs").read_text().splitlines()
    assert f"--constraint {checkout}/constraints.txt" in install


@pytest.mark.parametrize(
    ("driver", "hidden", "extra"),
    [
        ("570.86.15", {}, "gpu"),
        ("570.86.15", {"CUDA_VISIBLE_DEVICES": ""}, "server"),
        ("470.82.01", {}, "server"),
        ("[N/A]", {}, "server"),
    ],
    ids=["a GPU", "hidden", "an old driver", "a Jetson"],
)
def test_the_gpu_extra_is_taken_where_it_can_work(driver, hidden, extra, checkout, tmp_path):
    script(checkout / ".venv/bin/python", RECORDING_PYTHON)
    script(tmp_path / "bin/nvidia-smi", f"#!/bin/sh\necho '{driver}'")
    environment = environment_of({"PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}, hidden)
    environment.pop("PYTHON", None)
    subprocess.run([checkout / "tools/setup", "server,eval"], env=environment, check=True)
    first, *rest = (checkout / "installs").read_text().splitlines()
    assert first.endswith(f"[{extra},eval]")
    # This pip says that onnxruntime is installed, and that overwrites onnxruntime-gpu.
    assert [line.split()[-1] for line in rest] == ["onnxruntime-gpu"] * (extra == "gpu")


@pytest.mark.thorough
def test_with_only_a_newer_python_uv_provides_one(checkout, tmp_path):
    """The real uv, which finds a Python 3.12 among those that it manages."""
    if sys.version_info[:2] != (3, 12):
        missing("gives uv the Python that runs the tests, which must be 3.12")
    managed = tmp_path / "managed/cpython-{}.{}.{}-linux-x86_64-gnu".format(*sys.version_info[:3])
    (managed / "bin").mkdir(parents=True)
    (managed / "bin/python3.12").symlink_to(Path(sys.executable).resolve())
    programs = tmp_path / "bin"
    script(programs / "python3", "#!/bin/sh\necho 3.13\n")
    for name in ("bash", "dirname", "cat", "cksum", "grep"):
        (programs / name).symlink_to(shutil.which(name))
    (programs / "uv").symlink_to(Path(sys.executable).with_name("uv"))
    # A project with nothing to install keeps this short.
    (checkout / "pyproject.toml").write_text('[project]\nname = "empty"\nversion = "0"\n')
    shutil.move(checkout / "tools", checkout / "scripts")
    environment = {"PATH": str(programs), "UV_PYTHON_INSTALL_DIR": str(managed.parent)}
    environment |= {"UV_PYTHON_DOWNLOADS": "never"}
    command = [checkout / "scripts/setup", "server"]
    subprocess.run(command, env=without_python_choice() | environment, check=True)
    assert b"3.12" in subprocess.check_output([checkout / ".venv/bin/python", "--version"])


def test_the_pins_cover_what_the_project_asks_for():
    text = (ROOT / "constraints.txt").read_text()
    assert "://" not in text
    pins = [Requirement(line) for line in text.splitlines() if not line.startswith("#")]
    for line in requires("boxcar"):
        asked = Requirement(line)
        versions = [
            next(iter(pin.specifier)).version
            for pin in pins
            if pin.name == canonicalize_name(asked.name)
        ]
        assert versions and all(map(asked.specifier.contains, versions)), "run tools/pin"
