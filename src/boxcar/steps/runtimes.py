"""ONNX Runtime and OpenVINO behind one call: one image's pixels in, candidates out."""

import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from boxcar.core.arrays import Array
from boxcar.core.contract import BATCH_AXIS, PIXELS

Runtime = Callable[[Array], Array]


def load_runtime(backend: str, graph: Path, threads: int, callers: int = 1) -> Runtime:
    """Each of up to `callers` simultaneous calls works on `threads` threads."""
    if backend == "openvino":
        return _openvino(graph, threads, callers)
    session = onnxruntime_session(graph, threads, single_images=True)
    return lambda pixels: np.asarray(session.run(None, {PIXELS: pixels})[0])


def onnxruntime_session(graph: Path | bytes, threads: int, single_images: bool = False) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    # Spinning between operators is faster; after the last one it would starve the other steps.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if single_images:
        options.add_free_dimension_override_by_name(BATCH_AXIS, 1)
    source = graph if isinstance(graph, bytes) else str(graph)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])


def import_openvino() -> Any:
    # Its model converter, which is not needed, reports usage over the network when imported.
    unwanted: Any = None
    sys.modules.setdefault("openvino.tools.ovc", unwanted)
    import openvino

    return openvino


def _openvino(graph: Path, threads: int, callers: int) -> Runtime:
    settings = {
        # Left alone, OpenVINO drops to BF16 on CPUs that have it, and boxes move.
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": threads * callers,
        "NUM_STREAMS": callers,
        "ENABLE_CPU_PINNING": False,
    }
    openvino = import_openvino()
    core = openvino.Core()
    model = core.read_model(str(graph))
    shape = model.input().get_partial_shape()
    shape[0] = openvino.Dimension(1)
    model.reshape(shape)
    compiled = core.compile_model(model, "CPU", settings)
    own = threading.local()

    def run(pixels: Array) -> Array:
        if not hasattr(own, "request"):
            own.request = compiled.create_infer_request()
        return np.asarray(own.request.infer([pixels], share_inputs=True)[0])

    return run
