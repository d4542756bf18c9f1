"""Starts one of ONNX Runtime's GPU providers on one convolution, and prints what it runs on.

Its argument is the provider's name. The reason for a failure goes to stderr.
"""

import ctypes
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import psutil

from boxcar.steps.runtimes.onnxruntime import import_onnxruntime
from boxcar.steps.runtimes.onnxruntime_gpu import TENSORRT, gpu_session

# A convolution, because cuDNN finds out only as it runs one that it does not support the GPU.
_TRIAL = """
<ir_version: 8, opset_import: ["": 13]>
trial (float[1, 1, 8, 8] x) => (float[1, 1, 7, 7] y) <float[1, 1, 2, 2] w = {1, 2, 3, 4}> {
    y = Conv(x, w)
}
"""


def main(provider: str) -> None:
    onnxruntime = import_onnxruntime()
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(onnx.parser.parse_model(_TRIAL), graph := Path(scratch, "trial.onnx"))
        gpu_session(graph, provider, {}).run(None, {"x": np.ones((1, 1, 8, 8), np.float32)})
    library = f"TensorRT {_tensorrt_version()}" if provider == TENSORRT else "CUDA"
    print(f"ONNX Runtime {onnxruntime.__version__} with {library}")


def _tensorrt_version() -> str:
    """TensorRT's version. An engine loads only in the release that built it."""
    loaded = (each.path for each in psutil.Process().memory_maps())
    library = next(path for path in loaded if Path(path).name.startswith("libnvinfer.so"))
    number = ctypes.CDLL(library).getInferLibVersion()
    return f"{number // 10000}.{number // 100 % 100}.{number % 100}"


if __name__ == "__main__":
    main(sys.argv[1])
