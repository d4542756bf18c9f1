"""A TensorRT plan, built on the GPU that will run it."""

from pathlib import Path

from boxcar.backends.backend import Check, GpuBackend
from boxcar.backends.gpus import Gpu
from boxcar.core.manifest import Manifest


class TensorRt(GpuBackend):
    name = "tensorrt"
    platform = "tensorrt_plan"
    precisions = ("fp16", "fp32", "int8")

    def prepare(self, graph: Path, manifest: Manifest, gpu: Gpu, check: Check) -> None:
        from boxcar.backends.tensorrt.plans import provide_plan

        provide_plan(graph, manifest, gpu, check)
