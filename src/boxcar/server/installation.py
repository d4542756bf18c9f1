"""Which `tritonserver` to run, and what it needs around it."""

from __future__ import annotations

import ctypes.util
import hashlib
import importlib.util
import os
import subprocess
import sys
import sysconfig
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from boxcar.backends.native_triton import native_triton
from boxcar.core.errors import ServerError
from boxcar.core.telemetry import NO_TELEMETRY

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
# Otherwise malloc returns each image's memory to the system, and faults it in again.
MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": str(2**23), "MALLOC_TRIM_THRESHOLD_": str(2**24)}


@dataclass(frozen=True)
class Installation:
    """A `tritonserver` program, with the command line and the environment that it needs."""

    binary: Path
    embedded: bool
    """Whether it is the `nvidia-pytriton` wheel's, which has only the Python backend."""

    @classmethod
    def find(cls) -> Installation:
        if installed := native_triton():
            return cls(installed, embedded=False)
        package = importlib.util.find_spec("pytriton")
        if package is None or package.origin is None:
            raise ServerError(
                "There is no tritonserver on PATH, and boxcar's 'server' extra is not installed. "
                "In the boxcar checkout, on Linux with Python 3.10 to 3.12, run: "
                "pip install '.[server]'"
            )
        if int(np.__version__.partition(".")[0]) > 1:
            raise ServerError("The embedded Triton needs numpy 1. Run: pip install 'numpy<2'")
        library = f"libpython{_PYTHON}.so.1.0"
        if not (
            any((folder / library).exists() for folder in _library_folders())
            or ctypes.util.find_library(f"python{_PYTHON}")
        ):
            raise ServerError(
                f"The embedded Triton needs {library}, which this Python lacks. On Debian or "
                f"Ubuntu, run: apt install libpython{_PYTHON}"
            )
        return cls(Path(package.origin).parent / "tritonserver/bin/tritonserver", embedded=True)

    @property
    def key(self) -> str:
        """A hash that differs between installations, for use as a folder's name."""
        return hashlib.sha256(os.fsencode(self.binary)).hexdigest()[:16]

    def command(self, scratch: Path, cwd: Path | None = None) -> list[str]:
        """The start of a command line that runs in `cwd`, or else in `scratch`.

        It may put files in `scratch`.
        """
        if not self.embedded:
            return [str(self.binary)]
        home = self.binary.parent.parent
        backend = scratch / "backends" / "python"
        if not backend.exists():
            backend.mkdir(parents=True)
            stub = home / "python_backend_stubs" / _PYTHON / "triton_python_backend_stub"
            for file in (*(home / "backends/python").iterdir(), stub):
                (backend / file.name).symlink_to(file)
        return [
            str(self.binary),
            f"--backend-directory={os.path.relpath(backend.parent, cwd or scratch)}",
            "--pinned-memory-pool-byte-size=0",
            "--allow-gpu-metrics=false",
        ]

    def environment(self) -> dict[str, str]:
        environment = MALLOC_SETTINGS | dict(os.environ) | NO_TELEMETRY
        environment["PYTHONDONTWRITEBYTECODE"] = "1"  # leaves the repository untouched
        environment["OPENBLAS_NUM_THREADS"] = "1"  # numpy would start a pool in every step
        # The steps take their packages from the first `python3` on PATH.
        first = {"PATH": [Path(sys.executable).parent]}
        if self.embedded:
            environment.pop("PYTHONHOME", None)
            bundled = self.binary.parents[3] / "nvidia_pytriton.libs"
            first["LD_LIBRARY_PATH"] = [*_library_folders(), bundled]
        for name, folders in first.items():
            parts = [*map(str, folders), environment.get(name, "")]
            environment[name] = os.pathsep.join(filter(None, parts))
        return environment

    def has_flag(self, flag: str) -> bool:
        return flag in self._help

    @cached_property
    def _help(self) -> str:
        shown = subprocess.run(
            [self.binary, "--help"], capture_output=True, text=True, env=self.environment()
        )
        return shown.stdout + shown.stderr


def _library_folders() -> list[Path]:
    return [Path(sys.base_prefix, "lib"), Path(sysconfig.get_config_var("LIBDIR"))]
