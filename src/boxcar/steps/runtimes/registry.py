"""The runtime of each backend that runs inside a step."""

from boxcar.steps.runtimes.onnxruntime import OnnxRuntime
from boxcar.steps.runtimes.openvino import OpenVino
from boxcar.steps.runtimes.runtime import Runtime

RUNTIMES: dict[str, type[Runtime]] = {"onnxruntime": OnnxRuntime, "openvino": OpenVino}
