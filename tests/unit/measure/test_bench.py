"""The parts of `boxcar bench` that need no server."""

import numpy as np
import pytest

import boxcar
from boxcar.backends.gpus.gpu import Gpu
from boxcar.measure.bench.cell import Cell
from boxcar.measure.bench.cooling import wait_until_cool
from boxcar.measure.bench.matrix import Matrix, Setting
from boxcar.measure.bench.report import Report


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
        assert wait_until_cool(lambda: readings.pop(0), unloaded, 120) is None  # noqa: B023
        assert len(readings) == left
    assert "still at 70 °C" in wait_until_cool(lambda: gpu(70, 950), True, 0.01)
