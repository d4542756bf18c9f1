"""`boxcar bench`."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from benchmarks.fixtures.harness import Served
from benchmarks.fixtures.traffic import wait_for
from PIL import Image

import boxcar

from tests.support.in_process import error_line, run
from tests.support.project import ROOT
from tests.support.scenes import scene


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "images").mkdir()
    scene().save(folder / "scene.png")
    (folder / "<b>cut|.jpg").write_bytes(b"\xff\xd8\xff")
    return f"--images={folder}"


def test_a_run_reports_each_cell_and_ends_with_a_line_that_serves(
    triton, tiny_model, images, tmp_path
):
    axes = ("--backend=tensorrt,onnxruntime", "--concurrency=1,8", "--seconds=0.1")
    flags = ("--classes=red", f"--output={tmp_path}/out")
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    done = run("bench", tiny_model, images, *axes, *flags, env=no_gpu)
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["format_version"], report["finished"], len(report["cells"])) == (1, True, 16)
    assert {"triton", "onnxruntime"} <= report["machine"]["versions"].keys()
    for cell in report["cells"]:
        if cell["setting"]["backend"] == "tensorrt":
            assert "A GPU is asked for, but" in cell["problem"]
            continue
        assert cell["images"] == cell["objects"] == len(cell["samples_ms"]) > 0
        assert abs(cell["failures"] - cell["images"]) <= 1 and not (
            cell["problem"] or cell["differs"]
        )
        assert cell["latency_ms"]["max"] == pytest.approx(max(cell["samples_ms"]), abs=0.01)
        assert (
            1 <= cell["mean_batch"] <= cell["built"]["max_batch"] and cell["peak_memory_mib"] > 50
        )
        assert all(step["work"] > 0 for step in cell["step_ms"].values())
    assert r"\<b\>cut\|.jpg" in (tmp_path / "out/report.md").read_text()
    assert Image.open(tmp_path / "out/plot.png").width > 500
    assert done.stdout.splitlines()[-1] == report["serve"]
    with Served(*shlex.split(report["serve"])[2:]) as served, boxcar.Client(served.url) as client:
        assert list(client.detect(scene()).labels) == ["red"]
    assert "holds a report" in error_line(
        run("bench", tiny_model, images, f"--output={tmp_path}/out"), 2
    )


def test_a_running_server_and_an_interrupted_run(server, images, tmp_path):
    script, report = ROOT / "tools/benchmark.py", tmp_path / "report.json"
    flags = (f"--url={server.url}", "--protocol=grpc,http", "--concurrency=2", "--seconds=0.1")
    command = [sys.executable, script, images, *flags, "--rounds=10000", f"--output={tmp_path}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as bench:
        wait_for(lambda: report.exists() and json.loads(report.read_text())["cells"][1]["images"])
        bench.send_signal(signal.SIGTERM)
    over_grpc, over_http = json.loads(report.read_text())["cells"]
    assert "--grpc-url" in over_grpc["problem"] and over_http["objects"] == 2 * over_http["images"]
    assert "did not finish" in (tmp_path / "report.md").read_text()
    assert "Leave out --instances" in error_line(run("bench", images, *flags, "--instances=1"), 2)
