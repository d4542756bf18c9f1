"""`boxcar bench`."""

import json
import shlex
import signal
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from tools.harness import Served
from tools.traffic import wait_for

import boxcar
from boxcar.backends.gpus import Gpu, visible_gpus
from boxcar.measure.bench.cell import Cell
from boxcar.measure.bench.cooling import Cooling
from boxcar.measure.bench.matrix import Matrix, Setting
from boxcar.measure.bench.report import Report
from tests.support.in_process import error_line, run
from tests.support.project import ROOT
from tests.support.scenes import scene


@pytest.fixture
def images(tmp_path):
    (folder := tmp_path / "images").mkdir()
    scene().save(folder / "scene.png")
    (folder / "<b>cut|.jpg").write_bytes(b"\xff\xd8\xff")
    return f"--images={folder}"


def test_the_matrix():
    typed = {"backend": "OpenVINO, onnxruntime-trt", "batching": "on,off", "max_batch": "1,auto"}
    matrix = Matrix.of(typed | {"concurrency": "4 4,2"})
    assert [(s.backend, s.max_batch) for s in matrix.settings] == [
        (backend, batch) for backend in ("openvino", "onnxruntime-trt") for batch in (1, None)
    ]
    assert matrix.settings[-1].build_settings() == {
        "backend": "onnxruntime",
        "trt_accelerator": True,
    }
    assert (matrix.protocols, matrix.concurrencies) == (["http", "grpc"], [4, 2])
    for axis, text in (
        ("instances", "0"),
        ("protocol", "2"),
        ("concurrency", "auto"),
        ("backend", ""),
    ):
        with pytest.raises(boxcar.UsageError, match=f"--{axis} takes"):
            Matrix.of({axis: text})


def test_a_run_reports_each_cell_and_ends_with_a_line_that_serves(
    triton, tiny_model, images, tmp_path
):
    axes = ("--backend=tensorrt,onnxruntime", "--concurrency=1,8", "--seconds=0.1")
    done = run("bench", tiny_model, images, *axes, "--classes=red", f"--output={tmp_path}/out")
    assert done.returncode == 0, done.stderr
    report = json.loads((tmp_path / "out/report.json").read_text())
    assert (report["format_version"], report["finished"], len(report["cells"])) == (1, True, 16)
    assert {"triton", "onnxruntime"} <= report["machine"]["versions"].keys()
    for cell in report["cells"]:
        if cell["setting"]["backend"] == "tensorrt":
            assert visible_gpus() or "nvidia-smi finds none" in cell["problem"]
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


def test_the_best_is_within_the_budget_and_finds_the_same_boxes():
    def cell(instances, rate, latency, shift=0, precision=None):
        made = Cell(Setting(precision=precision, instances=instances), "http", 1)
        made.rates, made.latencies = [rate], [latency]
        made.found = {0: np.array([[shift, 0, 100, 100, 0.9, 0]])}
        return made

    cells = [cell(1, 900, 0.01, shift=9), cell(2, 200, 0.5), cell(3, 100, 0.01), cell(4, 50, 0.01)]
    report = Report("m.onnx", None, {}, 1, None, {}, "", cells)
    report.compare_detections()
    assert [each.differs for each in cells] == [True, False, False, False]
    assert report.best() is cells[1]
    report.max_p95_ms = 20
    assert report.best() is cells[2]
    cells.append(cell(5, 300, 0.01, shift=9, precision="int8"))
    report.compare_detections()
    assert report.best() is cells[4] and "agree 91.0%" in report.conclusion()[1]


def test_cooling_waits_for_heat_and_memory_but_not_for_ever(monkeypatch):
    monkeypatch.setattr("boxcar.measure.bench.cooling._POLL_SECONDS", 0)

    def gpu(celsius, free):
        return Gpu(0, "GPU-a", "L4", "570", free, 1000, celsius)

    for unloaded, left in ((True, 1), (False, 2)):
        readings = [gpu(70, 950), gpu(50, 500), gpu(55, 901), gpu(99, 0)]
        assert Cooling().wait(lambda: readings.pop(0), unloaded) is None  # noqa: B023
        assert len(readings) == left
    assert "still at 70 °C" in Cooling(timeout=0.01).wait(lambda: gpu(70, 950), True)
