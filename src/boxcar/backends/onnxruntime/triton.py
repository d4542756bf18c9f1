"""Triton's own ONNX Runtime backend, on a GPU."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

from boxcar.backends.backend import TritonGpuBackend
from boxcar.backends.engines.engine import Attempt, Check, Engine, engines_for
from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.native_triton import native_triton_build
from boxcar.backends.onnxruntime.providers import WITH_CUDA, WITH_TENSORRT, tensorrt_profile
from boxcar.core.contract import PIXELS
from boxcar.core.manifest import ENGINE_FOLDER, Manifest, Precision
from boxcar.steps.runtimes.runtime import warm_up_batches

_HEURISTIC_SEARCH = "1"  # cuDNN's exhaustive one takes seconds for every batch size


class OnnxRuntimeOnGpu(TritonGpuBackend):
    name = "onnxruntime"
    platform = "onnxruntime_onnx"
    precisions: ClassVar[tuple[Precision, ...]] = ("fp32",)

    def config(self, manifest: Manifest) -> dict[str, Any]:
        fields = super().config(manifest)
        (pixels,) = fields["input"]
        sample = {"data_type": pixels["data_type"], "dims": pixels["dims"], "random_data": True}
        warm_up = [
            {"name": f"batch of {batch}", "batch_size": batch, "inputs": {PIXELS: sample}}
            for batch in warm_up_batches(manifest.batching.max_batch)
        ]
        parameters = {"cudnn_conv_algo_search": {"string_value": _HEURISTIC_SEARCH}}
        return fields | {"model_warmup": warm_up, "parameters": parameters}

    def prepare(self, graph: Path, manifest: Manifest, gpu: Gpu, check: Check) -> Engine:
        from boxcar.backends.engines.provide import provide_engine
        from boxcar.compiler.network import precision_of
        from boxcar.graph.model_file import read_built

        engines = self._engines(manifest.precision, precision_of(read_built(graph)))
        attempts = [Attempt(engine) for engine in engines]  # Triton builds them as it loads
        return provide_engine(graph, manifest, gpu, self.libraries(gpu), attempts, check)

    def libraries(self, gpu: Gpu) -> str:
        return f"the ONNX Runtime of {native_triton_build()}"

    def _engines(self, asked: Precision, own: Precision) -> list[Engine]:
        return [Engine(WITH_CUDA, own)]


class OnnxRuntimeWithTensorRt(OnnxRuntimeOnGpu):
    """TensorRT runs the parts of the graph that it can, and ONNX Runtime the rest."""

    precisions = ("fp16", "fp32")
    trt_accelerator = True

    @property
    def label(self) -> str:
        return "onnxruntime-trt"

    def config(self, manifest: Manifest) -> dict[str, Any]:
        parameters = {"precision_mode": manifest.precision.upper(), **tensorrt_profile(manifest)}
        accelerators = {
            "gpu_execution_accelerator": [{"name": "tensorrt", "parameters": parameters}]
        }
        optimization = {"execution_accelerators": accelerators}
        return super().config(manifest) | {"optimization": optimization}

    def configure(self, config: Any, graph: Path, manifest: Manifest, engine: Engine) -> None:
        if engine.library == WITH_CUDA:
            config.optimization.ClearField("execution_accelerators")
            return
        # The provider names an engine by its graph's nodes and not by their weights, so two
        # versions must never share a folder.
        folder = str(graph.with_name(ENGINE_FOLDER))
        for accelerator in config.optimization.execution_accelerators.gpu_execution_accelerator:
            if accelerator.name == "tensorrt":
                accelerator.parameters.update(
                    precision_mode=engine.precision.upper(),
                    trt_engine_cache_enable="1",
                    trt_engine_cache_path=folder,
                )

    def _engines(self, asked: Precision, own: Precision) -> list[Engine]:
        # Triton sets one precision flag, so INT8 cannot have FP16 beside it.
        on_tensorrt = engines_for(WITH_TENSORRT, "fp32" if own == "int8" else asked, own)
        return on_tensorrt + super()._engines(asked, own)
