"""The export as it came, on a runtime with nothing around it."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from boxcar.core.arrays import Array
from boxcar.steps.runtimes.onnxruntime import import_onnxruntime
from boxcar.steps.runtimes.openvino import import_openvino
from boxcar.steps.runtimes.runtime import feed

RUNTIMES = ("onnxruntime", "openvino")


def bare_runtime(name: str, model: str, threads: int) -> Callable[[Array], Any]:
    if name == "onnxruntime":
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options)
        port = session.get_inputs()[0].name
        return lambda tensor: session.run(None, {port: tensor})[0]

    core = import_openvino().Core()
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_CPU_PINNING": False,
    }

    port, *others = (each.any_name for each in core.read_model(model).inputs)
    # A graph that boxcar built skips the boxes under a floor. At 1, it does the least work.
    floors = feed(others, np.empty(0), 1, 1) if others else {}

    @cache
    def request_for(shape: tuple[int, ...] | None) -> Any:
        graph = core.read_model(model)
        if shape:
            graph.reshape({port: list(shape)})
        return core.compile_model(graph, "CPU", settings).create_infer_request()

    def run(tensor: Array) -> Any:
        request = request_for(tensor.shape if name == "openvino-static" else None)
        return request.infer(floors | {port: tensor}, share_inputs=True, share_outputs=True)[0]

    return run
