"""Starts one of ONNX Runtime's GPU providers on a trivial graph, and prints what it runs on.

Its argument is the provider's name. The reason for a failure goes to stderr.
"""

import ctypes
import sys
from pathlib import Path

import psutil

from boxcar.steps.runtimes.onnxruntime_gpu import TENSORRT, gpu_session


def main(provider: str) -> None:
    import onnxruntime
    from onnxruntime.datasets import get_example

    gpu_session(Path(get_example("sigmoid.onnx")), provider, {})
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
