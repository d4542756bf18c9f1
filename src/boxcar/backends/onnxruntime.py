"""ONNX Runtime: in a step on a CPU, and through Triton's backend for it on a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from boxcar.backends.backend import CpuBackend, GpuBackend
from boxcar.core.manifest import Manifest

if TYPE_CHECKING:
    from boxcar.compiler.passes.base import Pass


class OnnxRuntimeOnCpu(CpuBackend):
    name = "onnxruntime"
    precisions = ("fp32",)

    def passes(self, folded_input: bool) -> Sequence[Pass]:
        from boxcar.compiler.passes.interleave_input import InterleaveInput

        return [InterleaveInput()] if folded_input else []


class OnnxRuntimeOnGpu(GpuBackend):
    name = "onnxruntime"
    platform = "onnxruntime_onnx"
    precisions = ("fp32",)


class OnnxRuntimeWithTensorRt(GpuBackend):
    """TensorRT runs the parts of the graph that it can, and ONNX Runtime the rest."""

    name = "onnxruntime"
    platform = "onnxruntime_onnx"
    precisions = ("fp16", "fp32")
    trt_accelerator = True

    @property
    def label(self) -> str:
        return "onnxruntime-trt"

    def config(self, manifest: Manifest, columns: int) -> dict[str, Any]:
        parameters = {"precision_mode": manifest.precision.upper()}
        accelerators = {
            "gpu_execution_accelerator": [{"name": "tensorrt", "parameters": parameters}]
        }
        optimization = {"execution_accelerators": accelerators}
        return super().config(manifest, columns) | {"optimization": optimization}
