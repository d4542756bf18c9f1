"""ONNX Runtime on the CPU."""

from pathlib import Path
from typing import Any

from boxcar.core.arrays import Array, Outputs
from boxcar.core.contract import BATCH_AXIS
from boxcar.core.cpu_features import int8_sums_overflow
from boxcar.core.telemetry import disable_telemetry
from boxcar.steps.runtimes.runtime import Runtime, feed


class OnnxRuntime(Runtime):
    """A graph in an ONNX Runtime session, which takes any input shape."""

    def __init__(self, graph: Path | bytes, threads: int, precision: str = "fp32") -> None:
        self._session = onnxruntime_session(graph, threads, serving=True)
        self._inputs = {each.name for each in self._session.get_inputs()}
        self._outputs = [each.name for each in self._session.get_outputs()]

    def __call__(self, pixels: Array, floor: float = 0, mask_floor: float = 0) -> Outputs:
        values = self._session.run(None, feed(self._inputs, pixels, floor, mask_floor))
        return dict(zip(self._outputs, values, strict=True))


def import_onnxruntime() -> Any:
    disable_telemetry()
    import onnxruntime

    return onnxruntime


def session_options(threads: int) -> Any:
    """The options of every session. On a GPU too, some operators run on the CPU."""
    options = import_onnxruntime().SessionOptions()
    options.intra_op_num_threads = threads
    if int8_sums_overflow():  # on other CPUs, it would only be slower
        options.add_session_config_entry("session.x64quantprecision", "1")
    return options


def onnxruntime_session(graph: Path | bytes, threads: int, serving: bool = False) -> Any:
    onnxruntime, options = import_onnxruntime(), session_options(threads)
    options.log_severity_level = 4  # failures arrive as exceptions
    # Spinning between operators is faster; after the last one it would starve the other steps.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if serving:
        options.add_free_dimension_override_by_name(BATCH_AXIS, 1)
    else:  # a graph on trial: its Q/DQ nodes must mean just what they say
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        # A build often shares its cores with a server.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    source = graph if isinstance(graph, bytes) else str(graph)
    return onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
