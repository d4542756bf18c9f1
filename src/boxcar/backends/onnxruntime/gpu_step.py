"""ONNX Runtime's TensorRT provider, or else its CUDA one, in a step. Any Triton can run it."""

from __future__ import annotations

import logging
import platform
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from boxcar.backends.backend import GpuBackend
from boxcar.backends.child import ChildError, run_module
from boxcar.backends.engines.engine import HALF_GRAPH, Attempt, Check, Engine, engines_for
from boxcar.backends.gpus.gpu import Gpu
from boxcar.backends.onnxruntime.providers import WITH_CUDA, WITH_TENSORRT, tensorrt_profile
from boxcar.core.errors import ServerError
from boxcar.core.manifest import Manifest
from boxcar.steps.runtimes.onnxruntime import import_onnxruntime
from boxcar.steps.runtimes.onnxruntime_gpu import CUDA, TENSORRT, Placement, SessionPlan

log = logging.getLogger(__name__)

_GET_TENSORRT = "For TensorRT, which is faster, run: pip install 'tensorrt-cu12-libs<11'"
_FIXES = {
    r"libnv(infer|onnxparser)": _GET_TENSORRT,
    r"libcu\w+\.so": "To get CUDA's libraries, run: pip install 'onnxruntime-gpu[cuda,cudnn]'",
    r"CUDNN_STATUS_(ARCH|EXECUTION_FAILED|NOT_SUPP)|no kernel image": "The GPU may be too old.",
    r"driver version is insufficient": "Install NVIDIA's driver, 525 or later.",
}


class OnnxRuntimeInGpuStep(GpuBackend):
    """The GPU backend of the embedded Triton. `GpuDetector` is its half inside the step."""

    name = "onnxruntime-gpu"
    precisions = ("fp16", "fp32")
    runs_in_step = True

    def config(self, manifest: Manifest) -> dict[str, Any]:
        # The step does its own copying to the GPU, so Triton must treat it as a CPU model.
        instances = [{"kind": "KIND_CPU", "count": manifest.batching.instances}]
        own = {"backend": "python", "instance_group": instances}
        return super().config(manifest) | own

    def missing(self) -> str | None:
        try:
            onnxruntime = import_onnxruntime()
        except ImportError:
            pass
        else:
            if CUDA in onnxruntime.get_available_providers():
                return None
        installed = any(distributions(name="onnxruntime-gpu"))
        fault = "was overwritten by onnxruntime" if installed else "is not installed"
        return f"onnxruntime-gpu {fault}. {how_to_install()}"

    def libraries(self, gpu: Gpu) -> str:
        return _providers(gpu)[0]

    def prepare(self, graph: Path, manifest: Manifest, gpu: Gpu, check: Check) -> Engine:
        from boxcar.backends.engines.provide import provide_engine
        from boxcar.compiler.network import precision_of
        from boxcar.graph.model_file import read_built

        libraries, has_tensorrt = _providers(gpu)
        log.log(logging.INFO if has_tensorrt else logging.WARNING, "Found %s", libraries)
        asked, own = manifest.precision, precision_of(read_built(graph))
        engines = engines_for(WITH_TENSORRT, asked, own) if has_tensorrt else []
        engines += engines_for(WITH_CUDA, "fp32" if own == "int8" else asked, own)
        attempts = [Attempt(each, partial(_write_plan, graph, manifest, each)) for each in engines]
        return provide_engine(graph, manifest, gpu, libraries, attempts, check)

    def configure(
        self, config: Any, graph: Path, manifest: Manifest, engines: Mapping[Gpu, Engine]
    ) -> None:
        del config.instance_group[:]
        for number, gpu in enumerate(engines):
            name = Placement(number, gpu.kind).group_name(config.name)
            config.instance_group.add(name=name, kind="KIND_CPU", count=manifest.batching.instances)


def how_to_install() -> str:
    if platform.machine() != "x86_64":
        return "Install NVIDIA's own build of onnxruntime-gpu, in place of onnxruntime."
    # The two packages overwrite each other's files, so both must go first.
    command = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install '.[gpu]'"
    return f"In the boxcar checkout, run: {command}"


def _write_plan(graph: Path, manifest: Manifest, engine: Engine, folder: Path) -> None:
    from boxcar.backends.engines.graphs import write_in_half

    plan = SessionPlan(CUDA)
    if engine.library == WITH_TENSORRT:
        # TensorRT 10 takes its precision from these flags, and 11 only from the graph.
        flags = {
            "trt_fp16_enable": str(engine.half or engine.precision == "fp16"),
            "trt_int8_enable": str(engine.precision == "int8"),
        }
        plan = SessionPlan(TENSORRT, flags | tensorrt_profile(manifest))
    if engine.half:
        plan = replace(plan, graph=write_in_half(graph, folder / HALF_GRAPH).name)
    plan.write(folder)


def _providers(gpu: Gpu) -> tuple[str, bool]:
    """Describes the providers that start, and says whether TensorRT's does.

    Raises if the CUDA provider does not start.
    """
    try:
        with_cuda = _start(CUDA, gpu)
    except ChildError as error:
        raise ServerError(
            f"{WITH_CUDA} does not start: {_cause(error)} To serve on the CPU, pass --device cpu."
        ) from error
    try:
        return f"{_start(TENSORRT, gpu)}.", True
    except ChildError as error:
        return f"{with_cuda}. Its TensorRT provider does not start: {_cause(error)}", False


def _start(provider: str, gpu: Gpu) -> str:
    return run_module("boxcar.backends.onnxruntime.start_provider", [provider], gpu.environment)


def _cause(error: ChildError) -> str:
    """The cause of a failure, from ONNX Runtime's log. Its exception says too little."""
    found = re.search(
        r"with error: (.+)|((?:CUDA|CUDNN|CUBLAS) failure [^;]+)", "\n".join(error.lines)
    )
    cause = (found[1] or found[2] if found else str(error)).strip().rstrip(".")
    fixes = (fix for pattern, fix in _FIXES.items() if re.search(pattern, cause))
    return f"{cause}. {next(fixes, '')}".strip()
