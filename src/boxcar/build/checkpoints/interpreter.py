"""Finding the Python that has the user's framework."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from boxcar.build.checkpoints.exporters import Exporter
from boxcar.core.errors import ModelError, UsageError, about_setting

_HAS_PACKAGE = "import importlib.util as u, sys; sys.exit(u.find_spec(sys.argv[1]) is None)"
_ANSWER_SECONDS = 30


@about_setting("exporter_python")
def interpreter_for(exporter: Exporter, named: str | None) -> Path:
    """The interpreter that the user named, or else the first one on PATH that has the package."""
    install = f"pip install {exporter.requirements}"
    if named is not None:
        python = _resolved(named)
        if not _has(python, exporter.package):
            raise ModelError(f"{python} has no {exporter.package}. Run: {python} -m {install}")
        return python
    for python in dict.fromkeys(_on_path(exporter)):
        if _has(python, exporter.package):
            return python
    raise ModelError(
        f"Exporting it needs {exporter.package}, which no Python on PATH has. Name the one that "
        f"you trained with as --exporter-python, or run, in a new environment: {install}"
    )


def _resolved(named: str) -> Path:
    """The named program, or the Python of a named virtual environment.

    Links are not followed, as Python finds its environment from the path that it is started by.
    """
    path = Path(named).expanduser()
    if found := shutil.which(path / "bin/python" if path.is_dir() else path):
        return Path(found).absolute()
    raise UsageError(f"--exporter-python {named} is neither a program nor a virtual environment.")


def _on_path(exporter: Exporter) -> Iterator[Path]:
    command = shutil.which(exporter.command)
    beside_command = [Path(command).resolve().parent] if command else []
    for folder in (*beside_command, *map(Path, os.get_exec_path()), Path(sys.executable).parent):
        python = shutil.which("python3", path=folder) or shutil.which("python", path=folder)
        if python and folder.is_absolute():
            yield Path(python)


def _has(python: Path, package: str) -> bool:
    command = [str(python), "-c", _HAS_PACKAGE, package]
    try:
        # From the root, so that a folder with the package's name is not taken for it.
        done = subprocess.run(command, cwd="/", capture_output=True, timeout=_ANSWER_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0
