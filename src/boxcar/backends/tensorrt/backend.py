"""A TensorRT plan, built on the GPU that will run it."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from boxcar.backends.backend import Backend, TritonGpuBackend
from boxcar.backends.engines.engine import Check, Engine, load_from_engines
from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.onnxruntime.triton import OnnxRuntimeWithTensorRt
from boxcar.backends.tensorrt.bindings import GET_BINDINGS, has_bindings
from boxcar.core.errors import ModelError
from boxcar.core.manifest import PLAN_FILE, Manifest, Precision

if TYPE_CHECKING:
    import onnx_ir as ir

log = logging.getLogger(__name__)


class TensorRt(TritonGpuBackend):
    """The default on a GPU, where Triton has this backend."""

    name = "tensorrt"
    platform = "tensorrt_plan"
    precisions = ("fp16", "fp32", "int8")
    needs_plan = True

    def missing(self) -> str | None:
        if reason := super().missing():
            return reason
        if not has_bindings():
            return f"TensorRT's Python bindings are missing. {GET_BINDINGS}"
        return None

    def for_graph(self, model: ir.Model, precision: Precision) -> Backend:
        from boxcar.backends.tensorrt.operators import tensorrt_obstacles

        if not (obstacles := tensorrt_obstacles(model)):
            return self
        reason = f"a TensorRT plan cannot hold {' or '.join(obstacles)}"
        successor = OnnxRuntimeWithTensorRt()
        if precision not in successor.precisions:
            raise ModelError(f"{reason}. Leave out --precision {precision}, or export it without.")
        log.warning(
            "It is built for ONNX Runtime, as %s. TensorRT still runs the parts that it can.",
            reason,
        )
        return successor

    def libraries(self, gpu: Gpu) -> str:
        from boxcar.backends.tensorrt.plans import tensorrt_version

        return tensorrt_version(gpu)

    def prepare(self, graph: Path, manifest: Manifest, gpu: Gpu, check: Check) -> Engine:
        from boxcar.backends.tensorrt.plans import provide_plan

        return provide_plan(graph, manifest, gpu, check)

    def configure(
        self, config: Any, graph: Path, manifest: Manifest, engines: Mapping[Gpu, Engine]
    ) -> None:
        super().configure(config, graph, manifest, engines)
        load_from_engines(config, graph, engines, PLAN_FILE)
