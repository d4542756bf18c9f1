"""Installing boxcar, whole or in part, into new environments."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from benchmarks.fixtures.harness import ANY_PORTS, free_address

import boxcar

from tests.support.images import copy_context
from tests.support.in_process import error_line
from tests.support.programs import listening
from tests.support.project import ROOT
from tests.support.scenes import IMAGE, assert_finds

pytestmark = pytest.mark.thorough


def uv(*arguments, **options):
    subprocess.run([sys.executable, "-m", "uv", "-q", *map(str, arguments)], check=True, **options)


def environment_with(folder, *packages):
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, *packages)
    return folder / "bin"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return copy_context(tmp_path_factory.mktemp("source"))


def assert_serves(command, model, environment, cwd):
    with subprocess.Popen(
        [*command, model, "--json", *ANY_PORTS], stdout=subprocess.PIPE, env=environment, cwd=cwd
    ) as served:
        try:
            url = json.loads(served.stdout.readline())["url"]
            assert_finds(boxcar.Client(url).detect(IMAGE))
            health = [command[0], "status", "--check", f"--url={url}"]
            assert subprocess.run(health, env=environment, capture_output=True).returncode == 0
        finally:
            served.terminate()


def test_a_wheel_serves_outside_the_checkout(triton, source, tiny_model, tmp_path):
    uv("build", "--out-dir", tmp_path, source)  # by way of the source archive
    (wheel,) = tmp_path.glob("*.whl")
    programs = environment_with(tmp_path / "venv", f"{wheel}[server]")
    assert list(tmp_path.glob("venv/lib/*/*/boxcar/gateway/page/static/photo.js"))
    assert_serves([programs / "boxcar", "serve"], tiny_model, os.environ, tmp_path)


@pytest.mark.usefixtures("embedded_triton")
def test_the_client_alone_from_a_git_url(source, server, photo, tiny_model, program, tmp_path):
    clone = shutil.copytree(source, tmp_path / "clone")
    git = [program("git"), "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for step in ("init -q", "add -A", "commit -qm all"):
        subprocess.run([*git, *step.split()], check=True)
    programs = environment_with(tmp_path / "venv", f"boxcar @ git+file://{clone}")
    assert not [
        name for name in ("onnx", "PIL", "grpc") if list(tmp_path.glob(f"venv/lib/*/*/{name}"))
    ]

    def ran(*arguments):
        return subprocess.run(
            [programs / "boxcar", *arguments], capture_output=True, text=True, cwd=tmp_path
        )

    assert "blue" in ran("detect", photo, "--url", server.url).stdout
    assert "detect" in ran("--help").stdout
    assert "blank model" in ran("probe", "--url", server.url, "--seconds=0.2", "--no-curl").stdout
    examined = ran("doctor")
    assert examined.returncode == 1 and "'server' extra is not installed" in examined.stdout
    assert "'build' extra" in error_line(ran("build", tiny_model))
    assert "'server' extra" in error_line(ran("detect", photo, "--model", tiny_model))
    assert "'gateway' extra" in error_line(ran("serve", tiny_model, "--gateway"))
    bench = ["bench", f"--url={server.url}", f"--images={photo}", "--seconds=0.1"]
    assert "Best" in ran(*bench, "--protocol=http", "--concurrency=2").stdout
    assert "'media' extra" in error_line(
        ran("detect", photo, "--url", server.url, "--annotate=out")
    )


def test_a_triton_without_boxcar_loads_a_copied_repository(triton, own_repository, tmp_path):
    programs = environment_with(
        tmp_path / "venv", "numpy<2", "opencv-python-headless", "pillow", "onnxruntime"
    )
    assert subprocess.run(
        [programs / "python", "-c", "import boxcar"], cwd=tmp_path, capture_output=True
    ).returncode
    address = free_address()
    command = [
        *triton.command(tmp_path),
        f"--model-repository={own_repository}",
        "--http-address=127.0.0.1",
    ]
    command += [f"--http-port={address.port}", "--allow-grpc=false", "--allow-metrics=false"]
    environment = triton.environment() | {"PATH": f"{programs}:/usr/bin:/bin", "PYTHONPATH": ""}
    with (
        listening(command, address, env=environment, cwd=tmp_path),
        boxcar.Client(str(address)) as client,
    ):
        assert_finds(client.detect(IMAGE))


def test_the_steps_unit_tests_pass_on_numpy_2(source, tmp_path):
    programs = environment_with(
        tmp_path / "venv", f"{source}[build]", "numpy>=2", "pytest-timeout", "hypothesis"
    )
    files = ["tests/unit/core", "tests/unit/vision", "tests/unit/steps"]
    # These need other extras.
    others = ("tasks", "shrinking", "timeline")
    files += [f"--ignore=tests/unit/vision/test_{name}.py" for name in others]
    command = [programs / "pytest", "-q", "-p", "no:cacheprovider", *files]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-3000:]
