"""A released boxcar, installed from git history beside today's.

The tests here use only the public interface, so that they hold across any change within.
"""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASE = "69e3617"


def missing(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


@dataclass(frozen=True)
class Install:
    python: Path

    def run(self, *arguments, cwd=None, status=0):
        command = [self.python, "-m", "boxcar", *map(str, arguments)]
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=240)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, cwd=None):
        return json.loads(self.run(*arguments, "--json", cwd=cwd).stdout)

    @contextmanager
    def serve(self, *arguments):
        """Lends what the server announces."""
        ports = [f"--{kind}-port=0" for kind in ("http", "grpc", "metrics", "gateway")]
        command = [self.python, "-m", "boxcar", "serve", "--json", *ports, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                yield json.loads(process.stdout.readline())
            finally:
                process.terminate()


@pytest.fixture(scope="session")
def today(triton):
    return Install(Path(sys.executable))


@pytest.fixture(scope="session")
def released(triton, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    if not shutil.which("git"):
        missing("needs the program git")
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True)
    if archive.returncode:
        missing(f"needs the commit {RELEASE}; a shallow clone can `git fetch --unshallow`")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder / "source", filter="data")
    uv, python = [sys.executable, "-m", "uv", "-q"], folder / "venv/bin/python"
    subprocess.run([*uv, "venv", "--python", sys.executable, folder / "venv"], check=True)
    packages = ["--constraint", ROOT / "constraints.txt", f"{folder}/source[server,gateway,plot]"]
    subprocess.run([*uv, "pip", "install", "--python", python, *packages, "pytest"], check=True)
    return Install(python)


@pytest.fixture(scope="session")
def released_repository(released, tiny_model, tmp_path_factory):
    """Version 1 keeps two objects of the usual photo, and version 2, which is live, keeps one."""
    root = tmp_path_factory.mktemp("released-repository")
    for confidence in (0.5, 0.8):
        flags = ("--backend=onnxruntime", "--device=cpu", f"--confidence={confidence}")
        released.run("build", tiny_model, "--repository", root, *flags)
    return root
