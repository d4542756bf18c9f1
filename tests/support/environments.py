"""Environments that hold the code of models' makers. Ultralytics is AGPL, so it stays in one."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from boxcar.core.cache import cache_directory, locked

from tests.support.project import ROOT

MAKERS = ROOT / "tests/support/makers"


@cache
def makers_python(name):
    """The Python of an environment with the packages in `makers/NAME.txt`.

    The variable MAKERS may name a folder of environments that are made already. Without it, this
    installs one, which takes several gigabytes for PyTorch.
    """
    if made := os.environ.get("MAKERS"):
        return Path(made, name, "bin/python")
    with locked(folder := cache_directory(f"test-{name}")):
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        wanted = MAKERS / f"{name}.txt"
        subprocess.run([folder / "bin/pip", "install", "-q", "-r", wanted], check=True)
    return folder / "bin/python"
