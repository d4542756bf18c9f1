"""`detect` and `eval` with a model's file, for which they start a server."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile

import psutil
import pytest
from benchmarks.fixtures.harness import alive
from benchmarks.fixtures.traffic import wait_for

import boxcar
from boxcar.cli import connection
from boxcar.cli.connection import Target

from tests.support.datasets import write_dataset
from tests.support.in_process import error_line, run

BOXCAR = (sys.executable, "-m", "boxcar")


@pytest.fixture
def folder(tiny_model, photo, tmp_path):
    """It has a photo, a model, and a pipeline's file that names the model and builds quickly."""
    shutil.copy(tiny_model, tmp_path / "tiny.onnx")
    keys = "model: tiny.onnx\nname: squares\nbackend: onnxruntime\ninstances: 1\n"
    (tmp_path / "tiny.yaml").write_text(keys)
    return tmp_path


@pytest.mark.thorough
def test_a_run_is_resumed_on_the_cached_build(folder, photo, triton):
    flags = ("--classes=blue", "--jsonl=out.jsonl", "--resume", "--json")
    nowhere = os.environ | {"BOXCAR_URL": "http://127.0.0.1:1"}
    first = run("detect", photo, "--model=tiny.yaml", *flags, cwd=folder, env=nowhere)
    assert [found["label"] for found in json.loads(first.stdout)[0]["detections"]] == ["blue"]
    other = shutil.copy(photo, folder / f"other{photo.suffix}")
    second = run("detect", photo, other, "--model", folder / "tiny.yaml", *flags, cwd=folder)
    assert "already built" in second.stderr and "after 1 done earlier" in second.stderr
    assert [record["file"] for record in json.loads(second.stdout)] == [str(other)]


@pytest.mark.thorough
def test_eval_scores_a_file(folder, triton):
    flags = ("--annotations=coco.json", "--images=images/val", "--confidence=0.1", "--json")
    done = run("eval", *flags, "--model=tiny.yaml", cwd=write_dataset(folder))
    assert [each["AP"] for each in json.loads(done.stdout)["models"]] == [75.25]


@pytest.mark.thorough
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL, "a closed pipe"])
def test_no_process_outlives_the_run(ending, folder, photo, triton):
    for number in range(3000):  # more results than a pipe holds
        os.link(photo, folder / f"{number}{photo.suffix}")
    command = [*BOXCAR, "detect", f"*{photo.suffix}", "--model=tiny.yaml", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, **pipes) as process:
        assert process.stdout.readline() == b"[\n"
        children = psutil.Process(process.pid).children(recursive=True)
        assert "tritonserver" in [child.name() for child in children]
        if isinstance(ending, str):
            process.stdout.close()
        else:
            process.send_signal(ending)
        assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode
    wait_for(lambda: not alive(children))


def test_an_exporter_does_not_outlive_a_kill(folder, photo, triton):
    with zipfile.ZipFile(folder / "best.pt", "w") as archive:
        archive.writestr("best/data.pkl", b"ultralytics.nn.tasks")
    (folder / "python").write_text('#!/bin/sh\n[ "$1" = -c ] || exec sleep 100\n')
    (folder / "python").chmod(0o755)
    (folder / "best.yaml").write_text(f"model: best.pt\nexporter_python: {folder}/python\n")
    with subprocess.Popen([*BOXCAR, "detect", photo, "--model=best.yaml"], cwd=folder) as process:
        children = psutil.Process(process.pid).children
        wait_for(lambda: any(child.name() == "sleep" for child in alive(children())))
        exporters = children()
        process.kill()
    wait_for(lambda: not alive(exporters))


def test_a_refusal_says_where_its_flags_go(folder, photo, triton):
    (folder / "config.json").write_text('{"pretrained_cfg": {}}')
    (folder / "model.safetensors").touch()
    (folder / "tiny.onnx").unlink()
    done = run("detect", photo, "--model=.", cwd=folder, env=os.environ | {"PATH": "/usr/bin"})
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith(f'--model:\n  model: "{folder}"\n  exporter_python: ...\n')


@pytest.mark.parametrize("model", ["tiny.onnx", "./missing.onnx", "hf:owner/model"])
def test_a_model_to_serve_does_not_go_with_a_url(model, folder, photo, server):
    done = run("detect", photo, "--model", model, "--url", server.url, cwd=folder)
    assert "Leave out --url" in error_line(done, 2)


def test_a_name_stays_a_name_beside_a_folder_of_that_name(folder, photo, server):
    (folder / "detect").mkdir()
    assert "blue" in run("detect", photo, "--model=detect", "--url", server.url, cwd=folder).stdout


@pytest.mark.thorough
def test_a_served_name_that_looks_like_a_file_is_a_name(folder, photo, triton):
    ports = {"http_port": 0, "grpc_port": 0, "metrics_port": 0}
    with boxcar.serve(folder / "tiny.yaml", name="tiny.onnx", **ports) as server:
        done = run("detect", photo, "--model=tiny.onnx", "--url", server.url, cwd=folder)
    assert "blue" in done.stdout and "Starting" not in done.stderr


def test_a_bare_folder_with_no_server_is_told_to_add_a_slash(folder, monkeypatch):
    monkeypatch.chdir(folder.parent)
    monkeypatch.setattr(connection, "default_port_answers", lambda: False)
    with pytest.raises(boxcar.ServerError, match=rf"write --model \./{folder.name}"):
        Target().client_or_own_server(folder.name, is_source=False).__enter__()
