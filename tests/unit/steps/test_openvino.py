"""The OpenVINO runtime, with the real library."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from boxcar.core.agreement import agreement
from boxcar.core.manifest import GRAPH_FILE
from boxcar.steps.runtimes import openvino
from boxcar.steps.runtimes.onnxruntime import OnnxRuntime

from tests.support.scenes import scene


def test_a_processs_first_inference_runs_alone_and_later_ones_together(
    tiny_repository, monkeypatch
):
    request = openvino.import_openvino().InferRequest
    infer, order, others = request.infer, [], threading.Barrier(3, timeout=30)

    def watched(self, *arguments, **options):
        order.append("began")
        others.wait() if "ended" in order else time.sleep(0.2)
        order.append("ended")
        return infer(self, *arguments, **options)

    monkeypatch.setattr(request, "infer", watched)
    monkeypatch.setattr(openvino, "_HAS_RUN", threading.Event(), raising=False)
    runtime = openvino.OpenVino(tiny_repository / "detect_detector/1" / GRAPH_FILE, 1, shapes=0)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(runtime, np.zeros((4, 1, 64, 64, 3), np.uint8)))
    assert order == ["began", "ended"] + 3 * ["began"] + 3 * ["ended"]


def test_a_rare_shape_gives_the_same_through_the_fallback(tiny_repository):
    graph, usual = tiny_repository / "detect_detector/1" / GRAPH_FILE, (1, 128, 256, 3)
    served = openvino.OpenVino.serving(graph, 1, "fp32", 2, [usual])
    assert isinstance(served._general, OnnxRuntime) and list(served._special) == [usual]
    own = openvino.OpenVino(graph, 1, shapes=0)
    for pixels in (np.asarray(scene())[None, :rows] for rows in (128, 192)):
        assert agreement([(served.candidates(pixels), own.candidates(pixels))], 0.25) > 0.9999
