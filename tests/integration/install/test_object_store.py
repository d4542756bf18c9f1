"""The docs' way to keep a repository in a bucket, on rclone's own S3 server."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from benchmarks.fixtures.harness import BOXCAR, free_address
from benchmarks.fixtures.traffic import wait_for
from tritonclient.http import InferenceServerClient

import boxcar
from boxcar.repository.store import Repository

from tests.support.in_process import detect
from tests.support.programs import listening
from tests.support.project import CPU, ROOT, contents
from tests.support.scenes import IMAGE
from tests.support.tiny_stages import usual_entries, write_pipeline


@pytest.fixture
def shell(program, tmp_path):
    """Runs a line in a folder, where rclone's remote `store` is a server of the test's own."""
    rclone, address = program("rclone"), free_address()
    (tmp_path / "store/bucket").mkdir(parents=True)
    (tmp_path / "rclone.conf").write_text(
        f"[store]\ntype = s3\nprovider = Rclone\nendpoint = {address}\n"
        "access_key_id = test\nsecret_access_key = test\n"
    )
    environment = {k: value for k, value in os.environ.items() if not k.startswith("AWS_")} | {
        "RCLONE_CONFIG": str(tmp_path / "rclone.conf"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "no_proxy": "*",
    }
    server = [rclone, "serve", "s3", "store", "--addr", address.authority, "--auth-key=test,test"]
    with listening(server, address, cwd=tmp_path, env=environment):
        yield lambda line, cwd: subprocess.run(
            ["sh", "-c", line], cwd=cwd, env=environment, check=True
        )


def test_two_jobs_sync_two_versions(shell, tiny_model, tmp_path):
    section = (ROOT / "docs/deployment.md").read_text().partition("## An object store")[2]
    download, build, upload, switch = re.findall(r"```sh\n(.*?)```", section, re.S)[0].splitlines()
    first, second, reader = (tmp_path / name for name in ("first", "second", "reader"))
    for job in (first, second, reader):
        job.mkdir()
        shutil.copy(tiny_model, job / "detector.onnx")

    def in_the_bucket():
        shell(download, reader)
        root = reader / "models"
        return Repository(root).version_in_use("detect"), len(detect(root, IMAGE))

    for line in (build, upload, switch):
        shell(line, first)
    for line in (download, f"{build} --max-detections 1", upload):
        shell(line, second)
    assert in_the_bucket() == (1, 2)
    shell(switch, second)
    assert in_the_bucket() == (2, 1)
    assert contents(second / "models").items() <= contents(reader / "models").items()
    assert Repository(reader / "models").roll_back("detect") == 1


@pytest.fixture(scope="module")
def pipeline(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pipeline")
    file = write_pipeline(folder / "p.yaml", tiny_model, usual_entries(folder))
    for confidence in (0.3, 0.4):
        boxcar.build(file, folder / "models", confidence=confidence, **CPU)
    return folder / "models"


def test_a_repository_has_nothing_that_a_bucket_would_drop(pipeline):
    paths = list(pipeline.rglob("*"))
    assert pipeline / "detect@text/2/model.onnx" in paths
    assert [path for path in paths if path.is_symlink()] == []
    assert [path for path in paths if path.is_dir() and not any(path.iterdir())] == []


@contextmanager
def bare_triton(root):
    http, grpc = free_address(), free_address()
    flags = [f"--http-port={http.port}", f"--grpc-port={grpc.port}"]
    flags += [f"--metrics-port={free_address().port}", f"--model-repository={root}"]
    with listening(
        [*BOXCAR, "triton", *flags, "--model-control-mode=explicit", "--load-model=*"], http
    ):
        yield http


def is_unloaded(control, model):
    index = control.get_model_repository_index()
    return all(each["state"] == "UNAVAILABLE" for each in index if each["name"] == model)


@pytest.mark.thorough
def test_a_step_runs_from_a_folder_with_a_random_name(triton, pipeline):
    """Triton puts a model from a bucket into such a folder, as it does one sent with its files."""
    step = "detect_postprocess"
    files = {f"file:2/{path}": data for path, data in contents(pipeline / step / "2").items()}
    with bare_triton(pipeline) as address, InferenceServerClient(address.authority) as control:
        config = json.dumps(control.get_model_config(step))
        control.unload_model(step)
        wait_for(lambda: is_unloaded(control, step))
        control.load_model(step, config=config, files=files)
        with boxcar.Client(str(address)) as client:
            assert client.detect(IMAGE).attributes["colour"].values.tolist() == ["red", "blue"]
