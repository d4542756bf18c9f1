"""Importing this gives ONNX Runtime a CUDA provider that is really PyTorch.

With STAND_IN_DEVICE=cpu it runs on the CPU, to try a benchmark on a machine with no GPU.
With STAND_IN_TF32=1 it uses TF32, whatever the step asks for.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from boxcar.core.arrays import Array
from boxcar.steps.runtimes.onnxruntime import import_onnxruntime
from boxcar.steps.runtimes.onnxruntime_gpu import CUDA

_CPU = "CPUExecutionProvider"
_onnxruntime = import_onnxruntime()
_real_session = _onnxruntime.InferenceSession


class TorchSession:
    """The part of `InferenceSession` that the GPU step uses."""

    def __init__(self, path: str, options: Mapping[str, str]) -> None:
        import torch  # it takes seconds, and only the detector's processes need it

        from benchmarks.gpu.stand_in.graph import Graph

        torch.set_num_threads(1)
        # The real provider too runs FP32 layers in TF32, unless this option forbids it.
        use_tf32 = os.environ.get("STAND_IN_TF32", options.get("use_tf32", "1")) == "1"
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = use_tf32
        self._graph = Graph(path, os.environ.get("STAND_IN_DEVICE", f"cuda:{options['device_id']}"))

    def get_providers(self) -> list[str]:
        return [CUDA]

    def get_outputs(self) -> Sequence[Any]:
        return self._graph.outputs

    def disable_fallback(self) -> None:
        pass

    def run(self, names: None, inputs: Mapping[str, Array]) -> list[Array]:
        return self._graph(*inputs.values())


def _session(graph: Any, options: Any = None, providers: Sequence[Any] = (_CPU,), **_: Any) -> Any:
    if list(providers) == [_CPU]:
        return _real_session(graph, options, providers=providers)
    return TorchSession(graph, dict(providers)[CUDA])


_onnxruntime.InferenceSession = _session
_onnxruntime.get_available_providers = lambda: [CUDA, _CPU]
_onnxruntime.preload_dlls = lambda: None
