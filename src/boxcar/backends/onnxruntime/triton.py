"""Triton's own ONNX Runtime backend, on a GPU."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from boxcar.backends.backend import TritonGpuBackend
from boxcar.backends.engines.engine import (
    HALF_GRAPH,
    Attempt,
    Check,
    Engine,
    engine_folder,
    engines_for,
    load_from_engines,
)
from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.native_triton import native_triton_build
from boxcar.backends.onnxruntime.providers import WITH_CUDA, WITH_TENSORRT, tensorrt_profile
from boxcar.core.contract import PIXELS
from boxcar.core.errors import ServerError
from boxcar.core.manifest import Manifest, Precision
from boxcar.steps.runtimes.runtime import warm_up_batches

_HEURISTIC_SEARCH = "1"  # cuDNN's exhaustive one takes seconds for every batch size


class OnnxRuntimeOnGpu(TritonGpuBackend):
    """The CUDA provider runs the whole graph."""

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
        # Triton builds an engine as it loads. TensorRT 11 takes FP16 only from the graph.
        attempts = [
            Attempt(each, partial(_write_half, graph) if each.half else None) for each in engines
        ]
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

    def configure(
        self, config: Any, graph: Path, manifest: Manifest, engines: Mapping[Gpu, Engine]
    ) -> None:
        super().configure(config, graph, manifest, engines)
        first, *others = engines
        engine = engines[first]
        for gpu in others:
            if engines[gpu] != engine:
                raise ServerError(
                    f"{first.name} needs {engine}, and {gpu.name} needs {engines[gpu]}. One "
                    "Triton cannot run both. Name GPUs of one kind as --gpu."
                )
        if engine.library == WITH_CUDA:
            config.optimization.ClearField("execution_accelerators")
            return
        if engine.half:
            load_from_engines(config, graph, engines, HALF_GRAPH)
        # The provider names an engine by its GPU and its graph's nodes, and not by their weights.
        # So all GPUs can share a folder, but two versions of a detector must not.
        folder = engine_folder(graph, first)
        for other in {engine_folder(graph, gpu) for gpu in others} - {folder}:
            shutil.copytree(other, folder, dirs_exist_ok=True)
        for accelerator in config.optimization.execution_accelerators.gpu_execution_accelerator:
            if accelerator.name == "tensorrt":
                accelerator.parameters.update(
                    precision_mode=engine.precision.upper(),
                    trt_engine_cache_enable="1",
                    trt_engine_cache_path=str(folder),
                )

    def _engines(self, asked: Precision, own: Precision) -> list[Engine]:
        # Triton sets one precision flag, so INT8 cannot have FP16 beside it.
        on_tensorrt = engines_for(WITH_TENSORRT, "fp32" if own == "int8" else asked, own)
        return on_tensorrt + super()._engines(asked, own)


def _write_half(graph: Path, folder: Path) -> None:
    from boxcar.backends.engines.graphs import write_in_half

    write_in_half(graph, folder / HALF_GRAPH)
